package drain

import (
	"context"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
)

const (
	// A call that is late by this much still leaves time to kill the app before the kubelet does.
	callTimeout = 500 * time.Millisecond
	// A report cannot be corrected by the next poll, so it waits longer.
	countersTimeout = 2 * time.Second
)

// timedTraffic keeps a source that is stuck, such as a relay whose event loop hangs, from stopping the lifecycle.
// While a call is unfinished the traffic counts as unreadable, and commands queue up behind it in their order.
type timedTraffic struct {
	source Traffic
	// pending is closed when the latest call has returned.
	pending chan struct{}
	last    Load
}

func (t *timedTraffic) stuck() bool {
	select {
	case <-t.pending:
		return false
	default:
		return t.pending != nil
	}
}

// call says whether the function returned in time. Time in which this process was paused does not count.
func (t *timedTraffic) call(timeout time.Duration, function func()) bool {
	wasStuck, previous, done := t.stuck(), t.pending, make(chan struct{})
	t.pending = done
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		function()
	}()
	if !wasStuck {
		pause.Wait(context.Background(), timeout, done)
	}
	return !t.stuck()
}

func (t *timedTraffic) Load() Load {
	var load Load
	if !t.stuck() && t.call(callTimeout, func() { load = t.source.Load() }) {
		t.last = load
		return load
	}
	stale := t.last
	stale.Unreadable = "shutdownproxy is stuck, or is short of CPU"
	return stale
}

func (t *timedTraffic) Counters() Counters {
	if t.stuck() {
		pause.Wait(context.Background(), callTimeout/2, t.pending)
	}
	var counters Counters
	if !t.stuck() && t.call(countersTimeout, func() { counters = t.source.Counters() }) {
		return counters
	}
	return Counters{Observed: ObservedNothing, Unsure: true}
}

func (t *timedTraffic) EndStreams(spread time.Duration) {
	t.call(callTimeout, func() { t.source.EndStreams(spread) })
}

func (t *timedTraffic) Retire()     { t.call(callTimeout, t.source.Retire) }
func (t *timedTraffic) Close()      { t.call(callTimeout, t.source.Close) }
func (t *timedTraffic) Hold()       { t.call(callTimeout, t.source.Hold) }
func (t *timedTraffic) Resume()     { t.call(callTimeout, t.source.Resume) }
func (t *timedTraffic) CutEndless() { t.call(callTimeout, t.source.CutEndless) }
func (t *timedTraffic) Cut()        { t.call(callTimeout, t.source.Cut) }
