// Package load is the one load generator: paced clients that never send anything twice, and the account of what they saw.
//
// It is linked into the pod's program, so its gRPC is plain HTTP/2, and it builds nothing at start-up.
package load

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Kind tells apart the things that a shutdown report counts differently.
type Kind int

// The kinds.
const (
	// Request is an HTTP request or a unary gRPC call.
	Request Kind = iota
	// Handshake is a WebSocket's opening, which a report counts as a request. It has no id.
	Handshake
	// Message is a WebSocket's, which a report does not count. It has no pod if the socket ended in place of the echo.
	Message
	// StreamEnd is the end of a WebSocket or another stream. It has no id, and no error if it was the orderly one.
	// A WebSocket's began with its handshake.
	StreamEnd
)

// Event is something that a client saw.
type Event struct {
	Kind Kind
	// Client is the name under which the client was added, and Pod names whoever answered.
	Client, ID, Pod string
	Began, Ended    time.Time
	Err             error
}

// Caller makes one call, once, and names the pod that answered it.
type Caller func(ctx context.Context, id string) (pod string, err error)

// Load is a set of paced clients, and what they have seen.
type Load struct {
	// The end of aborted breaks calls off. That of stopped only keeps more from starting, so that each has a verdict.
	aborted, stopped context.Context
	stop             context.CancelFunc
	timeout          time.Duration
	workers, untried sync.WaitGroup
	lastID           atomic.Int64
	// gate is held for reading by each request and handshake.
	gate sync.RWMutex

	mu     sync.Mutex
	events []Event
}

// New returns a load with no clients. Each call may take the timeout, or until ctx ends.
func New(ctx context.Context, timeout time.Duration) *Load {
	l := &Load{aborted: ctx, timeout: timeout}
	l.stopped, l.stop = context.WithCancel(ctx)
	return l
}

// Add starts a client that makes one call a period, or fewer if calls take longer.
func (l *Load) Add(client string, period time.Duration, call Caller) {
	l.repeat(client, period, func(record func(Event)) {
		id := l.newID()
		l.attempt(record, Event{Kind: Request, ID: id}, func(ctx context.Context) (string, error) { return call(ctx, id) })
	})
}

// AddStream starts a client that holds a stream, and opens another when it ends. hold returns nil for an orderly end.
func (l *Load) AddStream(client string, period time.Duration, hold func(context.Context) (pod string, err error)) {
	l.repeat(client, period, func(record func(Event)) {
		if pod, err := hold(l.stopped); err == nil || l.stopped.Err() == nil {
			record(Event{Kind: StreamEnd, Pod: pod, Err: err})
		}
	})
}

func (l *Load) attempt(record func(Event), event Event, do func(context.Context) (pod string, err error)) (began time.Time) {
	l.gate.RLock()
	defer l.gate.RUnlock()
	ctx, cancel := context.WithTimeout(l.aborted, l.timeout)
	defer cancel()
	event.Began = time.Now()
	event.Pod, event.Err = do(ctx)
	record(event)
	return event.Began
}

// repeat starts each client at a random point of its period, so that they do not move in step.
func (l *Load) repeat(client string, period time.Duration, step func(record func(Event))) {
	l.untried.Add(1)
	tried := sync.OnceFunc(l.untried.Done)
	record := func(event Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		event.Client, event.Ended = client, time.Now()
		l.events = append(l.events, event)
		if event.Kind != Handshake || event.Err != nil {
			tried()
		}
	}
	l.workers.Go(func() {
		defer tried()
		for pause := rand.N(period); l.sleep(pause); {
			began := time.Now()
			step(record)
			pause = period - time.Since(began)
		}
	})
}

func (l *Load) sleep(d time.Duration) (goOn bool) {
	select {
	case <-time.After(d):
	case <-l.stopped.Done():
	}
	return l.stopped.Err() == nil
}

func (l *Load) newID() string { return strconv.FormatInt(l.lastID.Add(1), 10) }

// Events returns what the clients have seen so far, in the order in which it ended.
func (l *Load) Events() []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.events[:len(l.events):len(l.events)]
}

// AwaitFirst waits until each client has a verdict on a request or a message.
func (l *Load) AwaitFirst() { l.untried.Wait() }

// Pause runs a step while no request is in flight.
func (l *Load) Pause(step func()) {
	l.gate.Lock()
	defer l.gate.Unlock()
	step()
}

// Stop waits for the calls in flight, and starts no more.
func (l *Load) Stop() {
	l.stop()
	l.workers.Wait()
}
