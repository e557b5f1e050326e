package pause

import (
	"context"
	"time"
)

// A CPU limit stops a process for up to 100 ms at a time, which steps this short can tell from running.
const step = 20 * time.Millisecond

// Wait blocks until this process has run for d, or until ctx or cut ends, and returns how long it ran.
func Wait(ctx context.Context, d time.Duration, cut <-chan struct{}) (ran time.Duration) {
	timer := time.NewTimer(step)
	defer timer.Stop()
	for excused := false; ran < d; {
		planned, began := min(step, d-ran), time.Now()
		timer.Reset(planned)
		select {
		case <-timer.C:
		case <-cut:
			return ran + min(time.Since(began), planned)
		case <-ctx.Done():
			return ran
		}
		took := time.Since(began)
		if took <= planned+step {
			ran += took
			continue
		}
		// What came during a pause at the very end has yet to be read.
		if ran += planned; ran >= d && !excused {
			d, excused = ran+2*step, true
		}
	}
	return ran
}
