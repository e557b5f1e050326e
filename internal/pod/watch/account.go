package watch

import (
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const (
	// An app's crash ends its connections up to this long before it is noticed.
	crashNotice = time.Second
	// The kernel announces an end from a work queue, which on a busy node can take a few ticks.
	endDelay, endPoll = 50 * time.Millisecond, 2 * time.Millisecond
)

// account is the record of one drain.
type account struct {
	began, streamsEnd, released time.Time

	served, cut uint64
	unsure      bool
	// active counts the connections that brought traffic; persistent, those that still did at the release.
	active, persistent uint64
	// waiting is how many clients' connections were not yet open or accepted at the last look.
	waiting int
	// givenUp has the cookies of the connections whose ends are no longer waited for.
	givenUp map[uint64]bool

	refusals refusals
}

func (w *Watch) released() bool { return w.drain != nil && !w.drain.released.IsZero() }

// ignores says whether a connection is no client's. Behind a relay, one that has sent nothing is
// most likely a check of ours that the port is open, or a dial that we have yet to note.
func (w *Watch) ignores(c *connection) bool {
	return c.probe || w.config.behindRelay() && c.turn == silent
}

// count adds what a look showed of a connection to the load.
func (w *Watch) count(c *connection, n news) {
	later := func(at *time.Time, t time.Time) {
		if t.After(*at) {
			*at = t
		}
	}
	if n.arrival {
		w.load.Arrivals++
		later(&w.load.LastArrival, c.heard)
		if c.requests == 1 {
			later(&w.load.LastConnection, c.heard)
		}
	}
	if n.completion {
		w.total++
		later(&w.load.LastCompletion, c.spoke)
	}
	if n.response {
		w.usualPause = min(max(w.usualPause, 2*c.longestPause), longestPatience)
	}
	// What the app pushes long after it was asked is a stream, and no sign that it can still answer.
	if n.response && (c.longestPause == 0 || c.spoke.Sub(c.heard) < longestPatience) {
		later(&w.load.LastResponse, c.spoke)
	}
	if w.drain == nil {
		return
	}
	if n.completion {
		w.drain.served++
	}
	if n.arrival {
		w.holds(c, inFlight)
		// A few bytes after the app's are a client's farewell.
		c.release.askedAgain = c.release.askedAgain || !w.drain.released.IsZero() &&
			(c.requests == 1 || n.completion || c.unanswered >= chatter || !c.closedByApp())
	}
}

// holds notes a connection that keeps the drain going.
func (w *Watch) holds(c *connection, as activity) {
	if c.turn == silent {
		// It may yet turn out to be one of ours.
		return
	}
	w.peers.note(c.peer, w.now)
	if !c.counted && as != settling {
		c.counted = true
		w.drain.active++
	}
}

// finish accounts for a connection that has gone.
func (w *Watch) finish(c *connection, first leaver) {
	switch {
	case w.ignores(c):
	case w.released() && !c.release.gone:
		w.drain.refusals.ended++
		w.drain.add(c.fateAfterRelease(w.drain.released, first))
	default:
		verdict := c.fateBeforeRelease(first)
		if w.drain != nil {
			w.drain.add(verdict)
		}
		if verdict == unsure || verdict == lost && w.drain == nil {
			w.dropped = append(w.recentlyDropped(), w.now)
		}
	}
}

func (w *Watch) recentlyDropped() []time.Time {
	recent, _ := slices.BinarySearchFunc(w.dropped, w.now.Add(-crashNotice), time.Time.Compare)
	return w.dropped[recent:]
}

func (a *account) add(verdict fate) {
	a.unsure = a.unsure || verdict == unsure
	if verdict == lost {
		a.cut++
	}
}

// release notes how everything stands as the app is let go.
func (w *Watch) release() {
	a := w.drain
	a.released = w.now
	if w.table == nil {
		return
	}
	for _, c := range w.connections {
		c.noteRelease(c.activity(w.now, w.patience, w.usualPause))
		if c.requests > 1 && c.counted && !c.closedByApp() && w.now.Sub(c.heard) < longestPatience {
			a.persistent++
		}
	}
	if w.Presence() == drain.Refusing {
		// The app went by itself, and took these with it.
		a.cut += uint64(len(w.recentlyDropped()))
	}
	a.unsure = a.unsure || w.load.Unreadable != "" || a.waiting > 0
	a.unsure = a.unsure || slices.ContainsFunc(w.ports, w.overflowing)
	w.startCountingRefusals()
}

// Counters implements [drain.Traffic]. Its counts of requests are the least that there were.
func (w *Watch) Counters() drain.Counters {
	if w.table == nil {
		if w.config.behindRelay() {
			return drain.Counters{}
		}
		return drain.Counters{Observed: drain.ObservedNothing, Unwatchable: w.blind}
	}
	if w.drain == nil {
		return drain.Counters{Observed: drain.ObservedConnections, Total: w.total}
	}
	w.lookUntilSettled()
	a := *w.drain
	for _, c := range w.connections {
		if !w.ignores(c) && !a.released.IsZero() {
			a.add(c.fateAfterRelease(a.released, c.leaver()))
		}
	}
	counters := drain.Counters{
		Observed: drain.ObservedConnections, Served: a.served, Cut: a.cut, Total: w.total, PersistentClients: a.persistent,
		Unsure: a.unsure, LateConnections: a.refusals.count(),
	}
	switch {
	case !w.config.behindRelay():
		// A reset that met a closed connection may have been for a request, or for a farewell.
		counters.Unsure = counters.Unsure || a.refusals.resets > 0
		if counters.Unlistened = w.unlistened(); w.Presence() == drain.Unseen {
			counters.Observed = drain.ObservedNothing
		}
	case a.active == 0 && (!counters.Unsure || w.load.Arrivals == 0):
		// Only a stranger's bytes can change a relay's report.
		return drain.Counters{LateConnections: counters.LateConnections}
	default:
		counters.BypassConnections = a.active
	}
	return counters
}

// lookUntilSettled gives the ends of connections that have left the table a moment to be announced.
func (w *Watch) lookUntilSettled() {
	for began := time.Now(); ; time.Sleep(endPoll) {
		w.look()
		settled := true
		for _, c := range w.connections {
			settled = settled && c.seen.Equal(w.now)
		}
		if settled || time.Since(began) >= endDelay {
			return
		}
	}
}
