package watch

import (
	"cmp"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// Beside is a source of traffic and a watch, drained as one.
type Beside struct {
	First drain.Traffic
	Watch *Watch
}

var _ drain.Traffic = Beside{}

// Load implements [drain.Traffic].
func (b Beside) Load() drain.Load {
	load, watched := b.First.Load(), b.Watch.Load()
	load.Open = load.Open || watched.Open
	if !b.Watch.config.behindRelay() {
		// A relay drains as well as ever without its watch.
		load.Unreadable = cmp.Or(load.Unreadable, watched.Unreadable)
	}
	if watched.Arrivals > 0 && (load.AsOf.IsZero() || watched.AsOf.Before(load.AsOf)) {
		load.AsOf = watched.AsOf
	}
	load.Peers = cmp.Or(watched.Peers, load.Peers)
	load.Arrivals += watched.Arrivals
	load.LastArrival = latest(load.LastArrival, watched.LastArrival)
	load.LastConnection = latest(load.LastConnection, watched.LastConnection)
	load.LastCompletion = latest(load.LastCompletion, watched.LastCompletion)
	load.LastResponse = latest(load.LastResponse, watched.LastResponse)
	load.InFlight += watched.InFlight
	load.Streams += watched.Streams
	load.Closing += watched.Closing
	load.Undelivered += watched.Undelivered
	load.Receiving = load.Receiving || watched.Receiving
	return load
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Counters implements [drain.Traffic].
func (b Beside) Counters() drain.Counters {
	counters, watched := b.First.Counters(), b.Watch.Counters()
	if watched.Observed != "" && counters.Observed != drain.ObservedNothing {
		counters.Observed = watched.Observed
	}
	counters.Served += watched.Served
	counters.Cut += watched.Cut
	counters.Total += watched.Total
	counters.BypassConnections += watched.BypassConnections
	counters.PersistentClients += watched.PersistentClients
	// Both read the namespace's one count of resets.
	counters.LateConnections = max(counters.LateConnections, watched.LateConnections)
	counters.Unsure = counters.Unsure || watched.Unsure
	counters.Unwatchable, counters.Unlistened = cmp.Or(watched.Unwatchable, counters.Unwatchable), cmp.Or(watched.Unlistened, counters.Unlistened)
	return counters
}

// Retire implements [drain.Traffic].
func (b Beside) Retire() { b.each(drain.Traffic.Retire) }

// EndStreams implements [drain.Traffic].
func (b Beside) EndStreams(spread time.Duration) {
	b.each(func(traffic drain.Traffic) { traffic.EndStreams(spread) })
}

// Close implements [drain.Traffic]. The watch comes first, so that it is counting by the time that a relay refuses.
func (b Beside) Close() {
	b.Watch.Close()
	b.First.Close()
}

// Hold implements [drain.Traffic].
func (b Beside) Hold() { b.each(drain.Traffic.Hold) }

// Resume implements [drain.Traffic].
func (b Beside) Resume() { b.each(drain.Traffic.Resume) }

// Cut implements [drain.Traffic].
func (b Beside) Cut() { b.each(drain.Traffic.Cut) }

// CutEndless implements [drain.Traffic].
func (b Beside) CutEndless() { b.each(drain.Traffic.CutEndless) }

func (b Beside) each(call func(drain.Traffic)) {
	call(b.First)
	call(b.Watch)
}
