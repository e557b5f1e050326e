package watch

import (
	"cmp"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// Beside drains another source of traffic and the watch as one. What a watch never sets or does is left to that source.
func (w *Watch) Beside(source drain.Traffic) drain.Traffic { return beside{source, w} }

type beside struct {
	drain.Traffic
	watch *Watch
}

func (b beside) Load() drain.Load {
	load, watched := b.Traffic.Load(), b.watch.Load()
	if !b.watch.config.Secondary {
		// A relay drains as well as ever without its watch.
		load.Open, load.Unreadable = true, cmp.Or(load.Unreadable, watched.Unreadable)
	}
	load.Peers = cmp.Or(watched.Peers, load.Peers)
	load.Arriving, load.Receiving = load.Arriving || watched.Arriving, load.Receiving || watched.Receiving
	load.LastOpaqueArrival = drain.Later(load.LastOpaqueArrival, watched.LastOpaqueArrival)
	load.LastConnection = drain.Later(load.LastConnection, watched.LastConnection)
	load.LastCompletion = drain.Later(load.LastCompletion, watched.LastCompletion)
	load.LastResponse = drain.Later(load.LastResponse, watched.LastResponse)
	load.InFlight += watched.InFlight
	load.Streams += watched.Streams
	load.Unclear += watched.Unclear
	load.Undelivered += watched.Undelivered
	return load
}

func (b beside) Counters() drain.Counters {
	counters, watched := b.Traffic.Counters(), b.watch.Counters()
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

// These go to the watch first, so that it is counting by the time that a relay refuses.
func (b beside) Retire()                    { b.watch.Retire(); b.Traffic.Retire() }
func (b beside) EndStreams(d time.Duration) { b.watch.EndStreams(d); b.Traffic.EndStreams(d) }
func (b beside) Close()                     { b.watch.Close(); b.Traffic.Close() }
func (b beside) Hold()                      { b.watch.Hold(); b.Traffic.Hold() }
func (b beside) Resume()                    { b.watch.Resume(); b.Traffic.Resume() }
