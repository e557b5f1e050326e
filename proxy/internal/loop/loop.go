// Package loop is the relay's event loop: its sockets, their buffers, its clock and its timers. It knows no protocol.
package loop

import (
	"context"
	"sync"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

// When an app answers many streams of one connection in quick succession, the loop would wake, read and write
// for each. Pausing this long lets several share those system calls. Slower traffic never pauses.
const gatherTime = 50 * time.Microsecond

// Owner is told when one of its sockets is ready, and when its timer is due.
type Owner interface {
	Ready(*Socket, socket.Events)
	Due()
}

// Loop runs on one goroutine, which holds its mutex except while it waits. So whatever another
// goroutine does through Control or Inspect is one atomic step between two events.
type Loop struct {
	Clock
	Memory Memory
	// Batch is the number of events in this round.
	Batch int

	mu     sync.Mutex
	poller *socket.Poller
	round  uint32
	closed bool
	// sockets maps descriptors to the open sockets.
	sockets []*Socket
	timers  timers
	// scratch takes every read.
	scratch []byte
}

// New returns a loop with no socket in it.
func New() (*Loop, error) {
	poller, err := socket.NewPoller()
	return &Loop{Clock: Clock{Epoch: time.Now().Add(-time.Nanosecond)}, poller: poller, scratch: make([]byte, fullRead)}, err
}

// Run dispatches events until ctx ends. afterEvents is the last step of each round.
func (l *Loop) Run(ctx context.Context, afterEvents func()) {
	defer context.AfterFunc(ctx, func() { l.Control(func() {}) })()
	for timeout := time.Duration(0); ctx.Err() == nil; {
		events := l.poller.Wait(timeout)
		// A wait that a signal ended, as SIGCONT does, has not looked. A timer must not take that for silence.
		if len(events) == 0 && timeout > 0 {
			events = l.poller.Wait(0)
		}
		l.mu.Lock()
		previous := l.Now
		l.advance()
		l.MoreComing, l.Batch = false, len(events)
		for _, event := range events {
			// A descriptor opened in this round may be a reused one, and the event its predecessor's.
			if e := l.sockets[event.FD]; e != nil && e.round != l.round {
				e.home.owner.Ready(e, event.Events)
			}
		}
		afterEvents()
		l.round++
		timeout = l.fireTimers()
		gather := l.MoreComing && l.Now-previous < gatherTime
		l.mu.Unlock()
		if gather {
			socket.Nap(gatherTime)
		}
	}
}

// Control makes a change from outside the loop, and has the loop look at its timers again.
func (l *Loop) Control(change func()) {
	l.Inspect(func() {
		if !l.closed {
			l.poller.Wake()
			change()
		}
	})
}

// Inspect reads state from outside the loop.
func (l *Loop) Inspect(read func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advance()
	read()
}

// Close releases the poller, and makes Control do nothing.
func (l *Loop) Close() {
	l.poller.Close()
	l.closed = true
}
