package proxy

import (
	"slices"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
)

// Load implements [drain.Traffic]. It adds the links up each time, which spares every request the upkeep of totals.
func (r *Relay) Load() (load drain.Load) {
	r.loop.Inspect(func() {
		counts := &r.shared.Ledger
		load = drain.Load{
			Open:              slices.ContainsFunc(r.listeners, (*listener).listening),
			Arrivals:          counts.Arrivals,
			LastArrival:       r.loop.TimeOf(counts.LastArrival),
			Arriving:          r.shared.OpaqueMeter.Arriving(r.loop.Running()),
			LastOpaqueArrival: r.loop.TimeOf(counts.LastOpaqueArrival),
			Erring:            counts.Erring,
			LastConnection:    r.loop.TimeOf(counts.LastConnection),
			LastCompletion:    r.loop.TimeOf(counts.LastCompletion),
			LastResponse:      r.loop.TimeOf(counts.LastResponse),
		}
		for _, port := range r.listeners {
			if r.shared.Draining() && !r.shared.Mode.Holding {
				load.InFlight += port.backlog()
			}
		}
		for _, l := range r.links {
			if l.WaitsForNextApp() {
				continue
			}
			work := l.Protocol.Work()
			load.InFlight += work.Requests
			load.Streams += work.Streams
			open := work.Requests + work.Streams
			if work.Opaque {
				load.Opaque, open = load.Opaque+1, open+1
			}
			if !l.app.Open || l.client.Queued() > 0 {
				load.WithClients += open
			}
			if work.Unclear {
				load.Unclear++
			}
			if work.Closing && l.Finishing() {
				load.Closing++
			}
			if l.Mode.Closed {
				l.addDelivery(&load)
			}
		}
		r.loadRead, r.hadWork = r.loop.Wall, load.InFlight+load.Streams+load.Opaque > 0
	})
	return load
}

// loadMayHaveChanged spares an idle pod a poll after each probe, which costs more than relaying it.
func (r *Relay) loadMayHaveChanged() bool {
	return r.hadWork || max(r.shared.Ledger.LastArrival, r.shared.Ledger.LastOpaqueArrival) >= r.loadRead
}

func (l *link) addDelivery(load *drain.Load) {
	if undelivered := l.client.Undelivered() - int(l.client.Expendable); undelivered > 0 {
		load.Undelivered += undelivered
		load.Receiving = load.Receiving || l.client.FD.Answers()
	} else if l.mayBeCrossed() {
		load.Undelivered++
	}
}

// Counters implements [drain.Traffic].
func (r *Relay) Counters() (counters drain.Counters) {
	r.loop.Control(func() {
		r.eachLink(func(l *link) {
			// The loop may not have come to a request that is lost.
			if l.lingering != nil && l.wantsRead(&l.client) {
				l.read(&l.client, false)
			}
			l.confirm()
		})
	})
	r.loop.Inspect(func() {
		draft := r.shared.Ledger.Clone()
		for _, l := range r.links {
			l.countAsEnded(draft)
		}
		if counters = draft.Counters(); r.capture != nil {
			counters.Overloads = r.capture.overloads
		}
		if slices.ContainsFunc(r.listeners, func(port *listener) bool { return port.route.TCP }) {
			counters.Observed = drain.ObservedConnections
		}
	})
	return counters
}

// countAsEnded takes what is on its way for delivered until the ports have closed, since the relay stays to deliver it.
func (l *link) countAsEnded(draft *ledger.Ledger) {
	if !l.WaitsForNextApp() {
		l.CountAsEnded(draft)
	}
	if l.Mode.Closed {
		draft.Forfeit(l.PendingACKs.Clone(), false)
		draft.Unsure = draft.Unsure || l.client.DeliveryUnknown()
	} else {
		draft.Confirm(l.PendingACKs.Clone(), l.client.Position())
	}
}

// Stats are a relay's counters since it started. Probes count only among the connections.
type Stats struct {
	// Served requests got a whole response. Cut ones were broken off by the app, the relay or a shutdown;
	// Abandoned ones, by their client.
	Served, Cut, Abandoned uint64
	// StreamsClosed counts the streams that the relay ended, and StreamsCut those that had no orderly end.
	StreamsClosed, StreamsCut uint64
	// Accepted counts connections; Connections are the ones open now.
	Accepted    uint64
	Connections int
	// BufferedBytes is the memory that holds unfinished heads, and data for slow peers.
	BufferedBytes int
	// Overloaded means that new connections to captured ports are left to the app. Overloads counts the times that this began.
	Overloaded bool
	Overloads  uint64
	// Problems counts faults by kind. It always has the same few keys.
	Problems map[string]uint64
}

// Stats returns the relay's counters.
func (r *Relay) Stats() (stats Stats) {
	r.loop.Inspect(func() {
		for _, l := range r.links {
			l.confirm()
		}
		ended := &r.shared.Ledger.Ended
		stats = Stats{
			Served: ended[ledger.Served], Cut: ended[ledger.Cut], Abandoned: ended[ledger.Abandoned],
			StreamsClosed: ended[ledger.StreamClosed], StreamsCut: ended[ledger.StreamCut],
			Accepted: r.shared.Ledger.Connections, Connections: len(r.links),
			BufferedBytes: r.loop.Memory.Total(), Problems: map[string]uint64{},
		}
		if g := r.capture; g != nil {
			stats.Overloaded, stats.Overloads = g.overloaded, g.overloads
		}
		for kind, problem := range problems {
			stats.Problems[problem.name] = r.warnings[kind].count
		}
	})
	return stats
}
