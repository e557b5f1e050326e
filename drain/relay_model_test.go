package drain_test

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// relay models what the real one does with each call, so that a missing call loses a request.
type relay struct {
	load                                 drain.Load
	retired, held, closed, endingStreams bool
	spread                               time.Duration

	// backlog are the requests in the kernel's queue, which Close takes; waiting, those that Hold keeps for the next app.
	backlog, waiting []time.Duration
	// generation rises when what is in flight is broken off.
	generation                       int
	served, cut, refused, streamsCut uint64
	// watched is what a watch adds to the counters.
	watched drain.Counters
	// stuck, if set, blocks the relay until it is closed.
	stuck chan struct{}
}

func (w *world) arrive() {
	w.load.Arrivals++
	w.load.LastArrival = time.Now()
}

// traffic sends a request every gap, for a while.
func (w *world) traffic(gap, length time.Duration) {
	for end := time.Now().Add(length); time.Now().Before(end); {
		time.Sleep(gap)
		w.locked(w.arrive)
	}
}

// request starts one that takes this long.
func (w *world) request(takes time.Duration) {
	w.set(func() {
		switch {
		case w.closed:
			w.refused++
		case w.held:
			w.arrive()
			w.waiting = append(w.waiting, takes)
		default:
			w.arrive()
			w.forward(takes)
		}
	})
}

func (w *world) forward(takes time.Duration) {
	if w.app.Presence == drain.Exited {
		w.cut++
		return
	}
	generation := w.generation
	w.load.InFlight++
	w.after(takes, func() {
		if generation == w.generation {
			w.load.InFlight, w.load.LastCompletion = w.load.InFlight-1, time.Now()
			w.served++
		}
	})
}

func (w *world) stream() {
	w.set(func() {
		if w.closed || w.held {
			return
		}
		if w.load.Streams++; w.endingStreams {
			w.after(second, func() { w.load.Streams = 0 })
		}
	})
}

func (w *world) breakOff() {
	w.cut += uint64(w.load.InFlight)
	w.generation, w.load.InFlight = w.generation+1, 0
}

// awaitLoop blocks while the relay's loop is stuck.
func (w *world) awaitLoop() {
	var stuck chan struct{}
	if w.locked(func() { stuck = w.stuck }); stuck != nil {
		<-stuck
	}
}

func (w *world) Load() (load drain.Load) {
	w.awaitLoop()
	w.locked(func() {
		if load = w.load; !w.closed {
			load.Undelivered = 0
		}
		if !w.closed && !w.held {
			load.Closing = 0
		}
	})
	return load
}

func (w *world) Counters() (counters drain.Counters) {
	w.locked(func() {
		counters = w.watched
		counters.Cut, counters.StreamsCut = counters.Cut+w.cut+uint64(w.load.InFlight), w.streamsCut
	})
	return counters
}

func (w *world) Retire() { w.record("retire", func() { w.retired = true }) }
func (w *world) Hold()   { w.record("hold", func() { w.held = true }) }

func (w *world) EndStreams(spread time.Duration) {
	w.locked(func() { w.endingStreams = true })
	if w.Load().Streams > 0 {
		w.record("end streams", func() { w.spread = spread })
		w.after(spread, func() { w.load.Streams = 0 })
	}
}

func (w *world) Close() {
	w.record("close", func() {
		w.closed = true
		for _, takes := range w.backlog {
			w.arrive()
			w.forward(takes)
		}
		w.backlog = nil
		w.forwardWaiting()
	})
}

// Resume lets waiting requests go a moment later, as the real one does, so that a Hold in the same step keeps them.
func (w *world) Resume() {
	w.record("resume", func() {
		w.forbid(w.closed, "closed traffic was resumed")
		w.retired, w.held, w.endingStreams = false, false, false
		w.after(0, func() {
			if !w.held {
				w.forwardWaiting()
			}
		})
	})
}

func (w *world) forwardWaiting() {
	for _, takes := range w.waiting {
		w.forward(takes)
	}
	w.waiting = nil
}

func (w *world) Cut() {
	if w.Load().InFlight > 0 {
		w.record("cut", w.breakOff)
	}
}

func (w *world) CutEndless() { w.record("cut endless", nil) }
