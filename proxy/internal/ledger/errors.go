package ledger

import (
	"math"
	"math/bits"
	"net/http"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

const (
	// Errors are told apart by status, from 500 to 504. All higher ones are one more kind.
	errorKinds = 6
	// An app that has not given a kind of error for this long is no longer failing like that.
	errorMemory = time.Minute
	// Counts are halved at this many responses, so that they describe recent traffic.
	responseMemory = 1 << 14
)

// serverErrors tells the errors that a shutdown has caused from those that the app gives anyway.
type serverErrors struct {
	// usual is frozen during a drain, when inDrain counts instead.
	usual, inDrain errorCounts
	// For each kind, recent has a bit for each of the last 16 responses, and last is the time of its latest error.
	recent [errorKinds]uint16
	last   [errorKinds]loop.Instant
	// recentLength is how many responses recent describes so far.
	recentLength int
}

type errorCounts struct {
	responses uint64
	errors    [errorKinds]uint64
}

// Responding notes the start of a response.
func (l *Ledger) Responding(q *Request, status int) {
	if q.Uncounted {
		return
	}
	if e := &l.serverErrors; l.DrainBegan != 0 {
		e.inDrain.responses++
	} else {
		e.noteUsualResponse()
	}
	if l.Erring = false; status >= http.StatusInternalServerError {
		l.ServerError(q, status)
	}
}

func (e *serverErrors) noteUsualResponse() {
	e.recentLength = min(e.recentLength+1, 16)
	for kind := range e.recent {
		e.recent[kind] <<= 1
	}
	if e.usual.responses++; e.usual.responses >= responseMemory {
		e.usual.responses /= 2
		for kind := range e.usual.errors {
			e.usual.errors[kind] /= 2
		}
	}
}

// ServerError notes that a response is an error. For gRPC that shows only at its end.
func (l *Ledger) ServerError(q *Request, status int) {
	if q.Uncounted {
		return
	}
	e, kind, now := &l.serverErrors, min(status-http.StatusInternalServerError, errorKinds-1), l.Clock.Now
	if l.Erring = true; l.DrainBegan != 0 {
		e.inDrain.errors[kind]++
		return
	}
	if e.last[kind] == 0 || now-e.last[kind] > errorMemory {
		e.usual.errors[kind] = 0
	}
	e.usual.errors[kind]++
	e.recent[kind], e.last[kind] = e.recent[kind]|1, now
}

// judge counts the errors of a drain. They are new if some kind is clearly more frequent than it was. They are doubtful
// if only the last few responses were as bad, since another container can be stopped before our own trigger comes.
func (e *serverErrors) judge(drainBegan loop.Instant) (count uint64, isNew, doubtful bool) {
	for kind, errors := range e.inDrain.errors {
		count += errors
		var usualRate, recentRate float64
		if e.last[kind] != 0 && drainBegan-e.last[kind] <= errorMemory {
			usualRate = float64(e.usual.errors[kind]) / float64(max(1, e.usual.responses))
			recentRate = float64(bits.OnesCount16(e.recent[kind])) / float64(max(1, e.recentLength))
		}
		exceeds := func(rate float64) bool {
			// Chance adds up to three standard deviations to what is expected.
			expected := rate * float64(e.inDrain.responses)
			return float64(errors) > expected+3*math.Sqrt(expected)
		}
		isNew = isNew || exceeds(max(usualRate, recentRate))
		// Too few responses exceed no rate, so a drain of nothing but errors is doubted unless that was usual.
		doubtful = doubtful || exceeds(usualRate) || errors > 0 && errors >= e.inDrain.responses && usualRate < 1
	}
	return count, isNew, doubtful && !isNew
}
