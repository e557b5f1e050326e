package loop

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
)

// Instant is monotonic time since the clock's epoch. Zero means never.
type Instant = time.Duration

// Clock is the time of the present step.
type Clock struct {
	// Now stands still while the process does not run, so that no timeout runs out during a pause. Wall goes on.
	Now, Wall Instant
	Epoch     time.Time
	// MoreComing means that, in this round, the app answered on a connection with several more requests open.
	MoreComing bool
}

// advance moves the clock. A timer that is long overdue shows a pause; without a timer, a pause does not matter.
func (l *Loop) advance() {
	passed := time.Since(l.Epoch) - l.Wall
	if l.Wall += passed; len(l.timers) == 0 || !pause.Detected(passed, max(0, l.timers[0].at-l.Now)) {
		l.Now += passed
	}
}

// Running is Now as a time, for code that takes times. It has no meaning beyond its distance from others like it.
func (c *Clock) Running() time.Time { return time.Unix(0, int64(c.Now)) }

// TimeOf converts an instant of Wall.
func (c *Clock) TimeOf(at Instant) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return c.Epoch.Add(at)
}
