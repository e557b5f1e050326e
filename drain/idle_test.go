package drain_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const idlePoll = 10 * second

// inIdleWorld also gives the test the means to wake the lifecycle.
func inIdleWorld(t *testing.T, config drain.Config, test func(w *world, wake func())) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		wakeUps := make(chan struct{}, 1)
		config.IdlePoll, config.Wake = idlePoll, wakeUps
		w := newWorld(t, drain.Settings{}, config, true)
		time.Sleep(2*time.Minute + second)
		test(w, func() {
			select {
			case wakeUps <- struct{}{}:
			default:
			}
			synctest.Wait()
		})
	})
}

// pollsIn counts the lifecycle's polls during something that takes time.
func (w *world) pollsIn(pass func()) (polls int) {
	w.set(func() { polls = -w.polls })
	pass()
	w.set(func() { polls += w.polls })
	return polls
}

func (w *world) pollsOver(span time.Duration) int { return w.pollsIn(func() { time.Sleep(span) }) }

func TestAnIdlePodIsPolledLessOften(t *testing.T) {
	inIdleWorld(t, drain.Config{}, func(w *world, _ func()) { assert.Equal(t, 6, w.pollsOver(6*idlePoll)) })
	inWorld(t, drain.Settings{}, drain.Config{}, func(w *world) { assert.InDelta(t, 240, w.pollsOver(6*idlePoll), 1, "with no IdlePoll") })
}

func TestAfterARequestThePodIsPolledOftenUntilItsSilenceHasBeenTimed(t *testing.T) {
	inIdleWorld(t, drain.Config{}, func(w *world, wake func()) {
		w.set(func() { w.load.Arrivals, w.load.LastArrival, w.load.InFlight = 1, time.Now(), 1 })
		wake()
		assert.Equal(t, 1, w.Status().InFlight)
		assert.InDelta(t, 120, w.pollsOver(30*second), 1, "while it is in flight")
		w.set(func() { w.load.LastCompletion, w.load.InFlight = time.Now(), 0 })
		assert.InDelta(t, 40, w.pollsOver(10*second), 1, "for the longest quiet period")
		assert.LessOrEqual(t, w.pollsOver(3*idlePoll), 4)
	})
}

func TestWakeUpsCannotMakeTheLifecycleSpin(t *testing.T) {
	inIdleWorld(t, drain.Config{}, func(w *world, wake func()) {
		assert.InDelta(t, 4, w.pollsIn(func() {
			for range 1000 {
				wake()
				time.Sleep(time.Millisecond)
			}
		}), 1)
	})
}

func TestAWatchdogIsNotIdleWhileLivenessFails(t *testing.T) {
	inIdleWorld(t, drain.Config{Watchdog: true}, func(w *world, wake func()) {
		w.set(func() { w.failingSince = time.Now() })
		wake()
		time.Sleep(3 * second)
		require.Equal(t, drain.Serving, w.Status().Phase)
		w.set(func() { w.stalled = true })
		time.Sleep(second / 2)
		assert.Len(t, w.times("begin"), 1)
	})
}
