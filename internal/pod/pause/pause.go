// Package pause finds the times in which this process did not run, because of CPU throttling, a frozen cgroup,
// SIGSTOP or a paused machine. Such time must not count towards a timeout or a silence: the app may have been
// paused too, and if it was not, nobody was listening to it.
package pause

import (
	"slices"
	"time"
)

const (
	// A shorter delay is ordinary scheduling, and is small beside the shortest silence that is timed.
	tolerance = 150 * time.Millisecond
	// What arrived during a pause needs this long to be read.
	catchUp = 100 * time.Millisecond
	// Older pauses are merged, which can only make a silence seem shorter.
	pausesKept = 64
)

// Detected says whether a wait took so much longer than planned that the process must have been paused.
func Detected(took, planned time.Duration) bool { return took > planned+tolerance }

// History records the pauses of a loop that polls. The zero History is ready for use.
type History struct {
	polled time.Time
	pauses []span
}

type span struct {
	end    time.Time
	length time.Duration
}

// Poll notes that the loop runs now, having planned to wait for at most the given time since its last poll.
func (h *History) Poll(now time.Time, planned time.Duration) {
	if took := now.Sub(h.polled); !h.polled.IsZero() && Detected(took, planned) {
		h.pauses = append(h.pauses, span{now, took})
	}
	if len(h.pauses) > pausesKept {
		h.pauses[1].length += h.pauses[0].length
		h.pauses = slices.Delete(h.pauses, 0, 1)
	}
	h.polled = now
}

// Discount moves the start of a silence forward by the pauses that it contains. The zero time stays zero.
func (h *History) Discount(start time.Time) time.Time {
	if start.IsZero() {
		return start
	}
	var paused time.Duration
	for _, each := range h.pauses {
		paused += max(0, min(each.length, each.end.Sub(start)))
	}
	return start.Add(min(paused, max(0, h.polled.Sub(start))))
}

// Since returns how long the process has run between a time and the last poll.
func (h *History) Since(start time.Time) time.Duration { return h.polled.Sub(h.Discount(start)) }

// JustEnded says whether a pause ended so recently that what arrived during it may still be unread.
func (h *History) JustEnded() bool {
	return len(h.pauses) > 0 && h.polled.Sub(h.pauses[len(h.pauses)-1].end) < catchUp
}
