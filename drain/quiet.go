package drain

import "time"

const (
	minQuiet = time.Second
	maxQuiet = 10 * time.Second
	// Gaps older than this say little about today's clients.
	gapMemory = 60
	// With random arrivals, a silence as long as 16 of them took has a chance of 1 in 30,000.
	sampleSize = 16
	// By now the busy keep-alive clients have been retired, and no longer hide the sparse ones.
	recountAfter = 2 * time.Second
)

// arrivalHistory learns from past arrivals how long a silence must last to mean that traffic has stopped.
// It sees arrivals in batches, each at the time of its last, so it can overrate a gap by one poll.
type arrivalHistory struct {
	seen uint64
	last time.Time

	// recent is a ring of the times of the last arrivals, by their numbers from zero.
	recent [sampleSize]time.Time
	// gaps is a ring of the longest gap that began in each second since epoch.
	gaps  [gapMemory + 1]gap
	epoch time.Time

	// These describe the present drain.
	began      time.Time
	longestGap time.Duration
	recounted  uint64
}

type gap struct {
	from   time.Time
	length time.Duration
}

// observe takes the number of arrivals so far, and the time of the last.
func (h *arrivalHistory) observe(total uint64, at time.Time) {
	if total <= h.seen {
		return
	}
	count := total - h.seen
	if h.seen == 0 {
		h.epoch = at
	} else {
		h.addGap(gap{from: h.last, length: at.Sub(h.last)})
	}
	h.seen, h.last = total, at
	for number := total - min(count, sampleSize); number < total; number++ {
		h.recent[number%sampleSize] = at
	}
	if !h.began.IsZero() && at.Sub(h.began) > recountAfter {
		h.recounted += count
	}
}

func (h *arrivalHistory) addGap(g gap) {
	second := func(t time.Time) int { return max(0, int(t.Sub(h.epoch)/time.Second)) }
	slot := &h.gaps[second(g.from)%len(h.gaps)]
	if slot.from.IsZero() || second(slot.from) != second(g.from) || g.length > slot.length {
		*slot = g
	}
	h.noteGap(g)
}

func (h *arrivalHistory) noteGap(g gap) {
	if !h.began.IsZero() && h.began.Sub(g.from) <= gapMemory*time.Second {
		h.longestGap = max(h.longestGap, g.length)
	}
}

// begin starts a drain at the given time.
func (h *arrivalHistory) begin(at time.Time) {
	h.began, h.longestGap, h.recounted = at, 0, 0
	for _, g := range h.gaps {
		h.noteGap(g)
	}
}

// quietPeriod is the silence to wait for after the last arrival.
func (h *arrivalHistory) quietPeriod() time.Duration {
	if h.seen < sampleSize || (h.recounted > 0 && h.recounted < sampleSize) {
		return maxQuiet
	}
	sample := h.last.Sub(h.recent[h.seen%sampleSize])
	return min(max(2*h.longestGap, sample, minQuiet), maxQuiet)
}
