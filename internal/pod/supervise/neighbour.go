package supervise

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/localaddr"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// The app's port is tried this often while it is open and wanted, and as often as a restart needs otherwise.
	calmPoll, keenPoll = time.Second, 50 * time.Millisecond
	// While its process is held, there is only a change of its user to notice.
	heldPoll = 250 * time.Millisecond
	// By now a container that has started can be found, if it ever can.
	searchPatience = 3 * time.Second
	// By now the runtime has given a container that was found its own user.
	setUpPatience = time.Second
)

// NeighbourConfig says how to see an app in another container.
type NeighbourConfig struct {
	// Container is its name. Without one, or without a shared process namespace, it cannot be signalled.
	Container string
	// Address is a port whose refusals mean that the app has gone, for when its process cannot be seen. It may be empty,
	// and so may its host.
	Address string
	// Listening, if set, is asked in place of Address. It must not block.
	Listening func() drain.Presence
	// FromPod makes connections to it come from the pod's address.
	FromPod bool
	Signals Signals
	// Phase gives the lifecycle's, which says how closely to watch.
	Phase func() drain.Phase
	// OnChange is called when the app has come or gone. It must not block.
	OnChange func()
	Log      *zap.Logger
}

// Neighbour is an app in another container of the pod. It is a [drain.App].
type Neighbour struct {
	config NeighbourConfig
	dialer localaddr.Dialer
	// asked is signalled by State. A serving app is looked at no more often than it is asked after.
	asked chan struct{}

	mu sync.Mutex
	// current is let go only by State, so that an exit is reported before any replacement can be signalled.
	current  *container
	endedRun string
	byPort   drain.Presence
	// refusalUnreported keeps a refusal until State has shown it.
	refusalUnreported bool
}

// NewNeighbour takes a first look at the app, and logs what it will not be able to do.
func NewNeighbour(ctx context.Context, config NeighbourConfig) *Neighbour {
	switch {
	case config.Container == "":
		config.Log.Info("this sidecar drains but cannot kill a stalled app; for that, set --app-container and the pod's shareProcessNamespace")
	case os.Getpid() == 1:
		config.Log.Warn("--app-container needs shareProcessNamespace: true in the pod; this sidecar drains but cannot kill a stalled app")
		config.Container = ""
	}
	n := &Neighbour{config: config, dialer: localaddr.Dialer{FromPod: config.FromPod}, asked: make(chan struct{}, 1)}
	n.look(ctx)
	return n
}

// Run watches for the app's coming and going until ctx ends.
func (n *Neighbour) Run(ctx context.Context) {
	var looked, fineAt, reachedAt time.Time
	var phase drain.Phase
	for warned := false; ctx.Err() == nil; {
		before := phase
		phase = n.config.Phase()
		n.mu.Lock()
		found, byPort := n.current != nil, n.byPort
		unreachable := found && !n.current.reachable() && !n.current.refusalLogged
		if !unreachable || reachedAt.IsZero() {
			reachedAt = time.Now()
		} else if time.Since(reachedAt) > setUpPatience {
			n.noteRefusal(n.current.pid)
		}
		yetToListen := byPort == drain.Unseen && n.config.Listening != nil
		missing := !found && n.config.Container != "" && byPort != drain.Refusing && !yetToListen
		n.mu.Unlock()
		keen := byPort == drain.Refusing || n.config.Listening != nil && n.config.Container == "" || missing && !warned || phase != before || phase == drain.Stopping
		if !found && (keen || time.Since(looked) >= calmPoll) {
			looked = time.Now()
			n.look(ctx)
		}
		if !missing || fineAt.IsZero() {
			fineAt, warned = time.Now(), false
		} else if !warned && time.Since(fineAt) > searchPatience {
			warned = true
			n.config.Log.Warn("a stalled app could not be killed: no process of --app-container is in sight; check its name, and the pod's shareProcessNamespace",
				zap.String("container", n.config.Container))
		}
		switch {
		case phase == drain.Serving && !unreachable && (!missing || warned):
			n.awaitReason(ctx, !found && n.config.Listening == nil && n.config.Address != "")
		case found:
			sleep(ctx, heldPoll)
		default:
			sleep(ctx, keenPoll)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// awaitReason returns when the app is asked after or, if its port is all that shows a restart, when that needs a knock.
func (n *Neighbour) awaitReason(ctx context.Context, byKnock bool) {
	var due <-chan time.Time
	if byKnock {
		due = time.After(calmPoll)
	}
	select {
	case <-ctx.Done():
		return
	case <-n.asked:
		return
	case <-due:
	}
	// Nobody is asking, so the pod is idle, and the kernel can be left to say when the port closes.
	ctx, cancel := context.WithCancel(ctx)
	var asker sync.WaitGroup
	defer asker.Wait()
	defer cancel()
	asker.Go(func() {
		select {
		case <-ctx.Done():
		case <-n.asked:
			cancel()
		}
	})
	_, text, _ := net.SplitHostPort(n.config.Address)
	port, _ := strconv.ParseUint(text, 10, 16)
	_ = sockdiag.AwaitClosing(ctx, uint16(port))
}

// noteRefusal takes the PID of a process of the present container that refused a signal, or 0.
func (n *Neighbour) noteRefusal(pid int) {
	if pid != 0 && !n.current.refusalLogged {
		n.current.refusalLogged = true
		logRefusal(n.config.Log.With(zap.String("container", n.current.name)), pid,
			"a stalled app could not be killed, so run this sidecar as the app's user and group")
	}
}

func (n *Neighbour) look(ctx context.Context) {
	n.mu.Lock()
	endedRun := n.endedRun
	n.mu.Unlock()
	var found *container
	if n.config.Container != "" {
		var err error
		if found, err = findContainer(n.config.Container, endedRun); err != nil {
			n.config.Log.Warn("cannot hold the app's process, which needs Linux 5.3; this sidecar drains but cannot kill a stalled app", zap.Error(err))
			n.config.Container = ""
		}
	}
	byPort := drain.Unseen
	switch {
	case found != nil:
		n.config.Log.Info("supervising the app", zap.String("container", found.name), zap.Int("pid", found.pid))
		found.main.afterExit(ctx, n.config.OnChange)
	case n.config.Listening != nil:
		byPort = n.config.Listening()
	case n.config.Address != "":
		byPort = n.knock(ctx)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.refusalUnreported = n.refusalUnreported || byPort == drain.Refusing && n.byPort == drain.Running
	if found != nil || byPort != n.byPort {
		n.config.OnChange()
	}
	n.current, n.byPort = found, byPort
}

// knock takes only a refusal for absence: an app that does not answer may be busy.
func (n *Neighbour) knock(ctx context.Context) drain.Presence {
	ctx, cancel := context.WithTimeout(ctx, calmPoll/4)
	defer cancel()
	conn, err := n.dialer.Dial(ctx, n.config.Address)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		return drain.Refusing
	}
	return drain.Running
}

// State implements [drain.App].
func (n *Neighbour) State() drain.AppState {
	n.mu.Lock()
	defer n.mu.Unlock()
	select {
	case n.asked <- struct{}{}:
	default:
	}
	switch c := n.current; {
	case c != nil && !c.main.exited():
		n.refusalUnreported = false
		return drain.AppState{Presence: drain.Running, Killable: c.reachable()}
	case c != nil:
		c.main.close()
		n.current, n.endedRun = nil, c.run
		return drain.AppState{Presence: drain.Exited}
	case n.endedRun != "" && n.byPort != drain.Running:
		return drain.AppState{Presence: drain.Exited}
	case n.refusalUnreported:
		n.refusalUnreported = false
		return drain.AppState{Presence: drain.Refusing}
	default:
		return drain.AppState{Presence: n.byPort}
	}
}

// withCurrent acts on the app, if it is held.
func (n *Neighbour) withCurrent(act func(*container)) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.current != nil {
		act(n.current)
	}
	return n.current != nil
}

// Stop implements [drain.App]. It is used only by the watchdog: otherwise the kubelet sends the stop signal.
func (n *Neighbour) Stop() {
	n.withCurrent(func(c *container) {
		if errors.Is(c.main.signal(n.config.Signals.stop()), syscall.EPERM) {
			n.noteRefusal(c.pid)
		}
	})
}

// Dump implements [drain.App].
func (n *Neighbour) Dump() bool {
	return n.config.Signals.Dump != 0 && n.withCurrent(func(c *container) {
		processes := c.processes()
		n.noteRefusal(c.signalAll(surveyPlumbing(processes).exceptReaders(processes, c.pid), n.config.Signals.Dump))
	})
}

// Kill implements [drain.App].
func (n *Neighbour) Kill() {
	n.withCurrent(func(c *container) { n.noteRefusal(c.signalAll(c.processes(), syscall.SIGKILL)) })
}

// Activity measures the app's processes.
func (n *Neighbour) Activity() (health.Activity, bool) {
	var current *container
	if !n.withCurrent(func(c *container) { current = c }) {
		return health.Activity{}, false
	}
	return activityOf(current.processes())
}
