package envoy

import "time"

// history turns successive readings into arrivals and the times of the latest events.
//
// A health check looks like a request until it has finished, and Envoy's statistics are not read in one
// instant. So a change in the total is believed for good only when two readings in a row show it.
type history struct {
	latest counts
	// at is the time of the latest reading.
	at time.Time

	// earlier is what was confirmed before, in case the last rise turns out to be a slow health check.
	confirmed, earlier level
	arrivals           uint64

	lastCompletion, lastResponse time.Time
	// These are when a client was last sent, and a cluster last gave, something other than a server error.
	sent, given time.Time
}

// level is a total of arrivals, and the time and the number of finished health checks at which it was seen.
type level struct {
	total        int64
	at           time.Time
	healthChecks int64
}

func (c counts) arrived() int64  { return c.requests + c.opaque }
func (c counts) finished() int64 { return c.requests - c.active - c.upgraded }
func (c counts) streams() int64  { return c.upgraded + c.opaqueActive }

// inFlight takes unsent bytes for one request, since Envoy does not say whose they are.
func (c counts) inFlight() int64 { return max(c.active, min(1, c.buffered+c.pending)) }

// answered leaves out server errors, which Envoy itself gives for an app that has hung.
func (c counts) answered() int64 { return c.responses - c.errors }

func (h *history) add(c counts, at time.Time) {
	previous := h.latest
	low, high := min(previous.arrived(), c.arrived()), max(previous.arrived(), c.arrived())
	switch {
	case h.at.IsZero():
		// What came before the first reading has no rhythm to learn from: it stands as one arrival, just now.
		if c.arrived() > 0 {
			h.arrivals, h.confirmed = 1, level{c.arrived(), at, c.healthChecks}
		}
	case low > h.confirmed.total:
		h.arrivals += uint64(low - h.confirmed.total)
		h.earlier, h.confirmed = h.confirmed, level{low, h.at, previous.healthChecks}
	case high >= h.confirmed.total:
	case high == h.earlier.total && c.healthChecks > h.confirmed.healthChecks:
		h.confirmed = h.earlier
	default:
		// Envoy has restarted or dropped a listener, and the fall may hide arrivals.
		h.confirmed = level{high, h.at, previous.healthChecks}
		h.earlier = h.confirmed
	}
	if c.finished() > previous.finished() {
		h.lastCompletion = at
	}
	if c.answered() > previous.answered() {
		h.sent = at
	}
	if c.clusters.answered > previous.clusters.answered {
		h.given = at
	}
	// An answer of the app's shows on both sides, though not always in one reading.
	if h.lastResponse = h.sent; c.clusters.known && h.given.Before(h.sent) {
		h.lastResponse = h.given
	}
	h.latest, h.at = c, at
}

// lastArrival takes a change that is not yet confirmed for an arrival.
func (h *history) lastArrival() time.Time {
	if h.latest.arrived() != h.confirmed.total {
		return h.at
	}
	return h.confirmed.at
}
