// Package ledger keeps all of the relay's counts. It takes each request from its arrival to exactly one end.
package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

const (
	// Enough to see a pattern, and few enough for the 4 KiB of a termination message.
	reportedCuts = 5
	// An app's exit is noticed within this long of the cuts that it causes.
	burstLength = time.Second
	maxSpare    = 1024
)

// Result is how a request ended.
type Result uint8

const (
	// Served means that the client has its whole response.
	Served Result = iota
	// Cut means that the client wanted it, and the app, the relay or the shutdown broke it off.
	Cut
	// Abandoned means that the client left first.
	Abandoned
	// StreamClosed means that the relay ended a stream in good order.
	StreamClosed
	// StreamCut means that a stream had no orderly end.
	StreamCut
	// StreamEnded means that the app ended a stream in good order.
	StreamEnded
	// Unseen is the end of a stream by its client, and of a request whose reply cannot be followed.
	Unseen
	results
)

// Ledger is the relay's accounts.
type Ledger struct {
	// Probed is set by the first probe.
	Probed bool
	Clock  *loop.Clock
	// Ended counts requests by their end, without probes.
	Ended                 [results]uint64
	Arrivals, Connections uint64
	// These are by the clock's Wall.
	LastArrival, LastOpaqueArrival, LastConnection, LastCompletion, LastResponse loop.Instant
	// Opaque means that the drain has had traffic whose requests cannot be seen.
	// Unsure means that the kernel could not say whether some of its answers arrived.
	Opaque, Unsure bool
	// Erring means that the latest response was a server error.
	Erring       bool
	serverErrors serverErrors
	// DrainBegan is zero unless there is a drain. atDrain is what had ended when the latest began.
	DrainBegan loop.Instant
	atDrain    [results]uint64

	// oldestCut lists the cuts of the drain, and of the burst that came just before it.
	oldestCut  []drain.Request
	burst      [results]uint64
	burstBegan loop.Instant
	// spare lets a request cost no allocation, and an idle connection hold none.
	spare []*Request
}

// Open enters a request or a stream. One that is uncounted is a probe or a server push.
func (l *Ledger) Open(uncounted bool) (q *Request) {
	if last := len(l.spare) - 1; last >= 0 {
		q, l.spare = l.spare[last], l.spare[:last]
	} else {
		q = new(Request)
	}
	*q = Request{began: l.Clock.Wall, Uncounted: uncounted}
	return q
}

// Arrive counts an arrival.
func (l *Ledger) Arrive() { l.Arrivals, l.LastArrival = l.Arrivals+1, l.Clock.Wall }

// Heard notes that the app has sent part of a response, which shows that it is not deadlocked.
func (l *Ledger) Heard(q *Request) {
	if !q.Uncounted && !q.IsStream(l.Clock.Now) {
		l.LastResponse = l.Clock.Wall
	}
}

// Close ends a request, which must not be used again.
func (l *Ledger) Close(q *Request, result Result) {
	l.Count(q, result)
	l.recycle(q)
}

func (l *Ledger) recycle(q *Request) {
	if len(l.spare) < maxSpare {
		l.spare = append(l.spare, q)
	}
}

// Count is Close for a [Ledger.Clone], whose requests go on.
func (l *Ledger) Count(q *Request, result Result) {
	result = l.resultOf(q, result)
	if l.Add(result, 1); result == Cut {
		l.oldestCut = append(l.oldestCut, q.describe(l.Clock.Wall))
		slices.SortStableFunc(l.oldestCut, func(a, b drain.Request) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
		l.oldestCut = l.oldestCut[:min(len(l.oldestCut), reportedCuts)]
	}
}

// resultOf says what a result means for this request, and notes a completion.
func (l *Ledger) resultOf(q *Request, result Result) Result {
	switch stream := q.IsStream(l.Clock.Now); {
	case q.Uncounted, stream && result == Abandoned:
		return Unseen
	case stream && result == Cut:
		return StreamCut
	case result == Served || result == Abandoned:
		l.LastCompletion = l.Clock.Wall
	}
	return result
}

// Add counts requests that have no entry, or none any more.
func (l *Ledger) Add(result Result, n int) {
	if l.Ended[result] += uint64(n); l.DrainBegan == 0 && (result == Cut || result == StreamCut) {
		l.expireBurst()
		l.burst[result] += uint64(n)
	}
}

// expireBurst forgets cuts that are too old to have a part in a drain that began now.
func (l *Ledger) expireBurst() {
	if l.burst[Cut]+l.burst[StreamCut] == 0 || l.Clock.Now-l.burstBegan > burstLength {
		l.burst, l.burstBegan, l.oldestCut = [results]uint64{}, l.Clock.Now, nil
	}
}

// BeginDrain starts the counts of a report.
func (l *Ledger) BeginDrain() {
	l.expireBurst()
	l.atDrain, l.DrainBegan, l.Opaque, l.Unsure = l.Ended, l.Clock.Now, false, false
	l.serverErrors.inDrain = errorCounts{}
}

// EndDrain undoes BeginDrain.
func (l *Ledger) EndDrain() {
	if l.DrainBegan != 0 {
		l.DrainBegan, l.burst = 0, [results]uint64{}
	}
}

// Clone returns a copy, to take the losses that an exit now would bring.
func (l Ledger) Clone() *Ledger {
	l.oldestCut, l.spare = slices.Clone(l.oldestCut), nil
	return &l
}

// Counters counts what has ended since the latest drain began.
func (l *Ledger) Counters() drain.Counters {
	since := func(result Result) uint64 { return l.Ended[result] - l.atDrain[result] }
	counters := drain.Counters{
		Served: since(Served), Cut: since(Cut), StreamsClosed: since(StreamClosed), StreamsCut: since(StreamCut),
		CutJustBefore: l.burst[Cut], StreamsCutJustBefore: l.burst[StreamCut], Total: l.Ended[Served], OldestCut: l.oldestCut,
		StreamsEnded: since(StreamEnded),
	}
	var doubtful bool
	counters.ServerErrors, counters.NewServerErrors, doubtful = l.serverErrors.judge(l.DrainBegan)
	counters.Probed = l.Probed
	counters.Unsure = doubtful || l.Opaque || l.Unsure
	if l.Opaque {
		counters.Observed = drain.ObservedConnections
	}
	return counters
}
