package admin

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	// The kubelet calls all of a pod's hooks at once, so the sidecar's own comes within this time if it comes at all.
	// The kubelet takes whole seconds of a hook off the grace period, so this wait does not delay a deadlocked app's kill.
	ownHookTimeout = time.Second
	// More names than any pod has containers.
	mostRestarts = 64
)

// Holds keeps the containers whose hooks call [config.HoldPath]. The kubelet calls such a hook both when the pod
// is going and when it restarts that container alone. Only in the first case does it call the sidecar's own hook too.
type Holds struct {
	podIsGoing     chan struct{}
	notePodIsGoing func()

	mu       sync.Mutex
	released *sync.Cond
	held     int
	restarts map[string]time.Time
	// next is the restart that has yet to be announced.
	next *announcement
}

// announcement is a link in the chain that each listener follows. Its fields are set before made is closed.
type announcement struct {
	made chan struct{}
	line string
	next *announcement
}

// NewHolds returns a Holds that has seen no hook.
func NewHolds() *Holds {
	h := &Holds{podIsGoing: make(chan struct{}), restarts: map[string]time.Time{}, next: &announcement{made: make(chan struct{})}}
	h.notePodIsGoing, h.released = sync.OnceFunc(func() { close(h.podIsGoing) }), sync.NewCond(&h.mu)
	return h
}

// hold returns when the container may have its stop signal, or when ctx ends. It reports whether the container is restarting alone.
func (h *Holds) hold(ctx context.Context, hold config.Hold, terminate func(drain.Trigger) <-chan struct{}) (alone bool) {
	h.count(1)
	defer h.count(-1)
	called := time.Now()
	select {
	case <-h.podIsGoing:
	case <-time.After(max(hold.Sleep, ownHookTimeout)):
		h.noteRestart(hold.Container)
		return true
	case <-ctx.Done():
		return false
	}
	select {
	case <-terminate(drain.TriggerAppHook):
	case <-ctx.Done():
	}
	select {
	case <-time.After(max(hold.Gap, hold.Sleep-time.Since(called))):
	case <-ctx.Done():
	}
	return false
}

func (h *Holds) count(change int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held += change
	h.released.Broadcast()
}

func (h *Holds) noteRestart(container string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, known := h.restarts[container]; known || len(h.restarts) < mostRestarts {
		h.restarts[container] = time.Now()
	}
}

// announce tells the listeners that the kubelet is about to signal a container that restarts alone.
func (h *Holds) announce(line string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.next
	h.next = &announcement{made: make(chan struct{})}
	a.line, a.next = line, h.next
	close(a.made)
}

func (h *Holds) nextAnnouncement() *announcement {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.next
}

// Restarts returns when each container was last released to restart alone.
func (h *Holds) Restarts() map[string]time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.restarts)
}

// Wait returns when no container is held. The process must not exit before, since that would release them all.
func (h *Holds) Wait() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.held > 0 {
		h.released.Wait()
	}
}
