package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func TestStreams_HoldTheDrainAndAreOpenWhenTheAppIsSignalled(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Streams, w.load.Closing, w.stopTakes = 3, 1, second })
		w.Terminate(drain.TriggerSignal)
		w.after(25*second, func() { w.load.Closing = 0 })
		report := w.finish()
		w.expectOnce("stop", 24*second)
		w.expectNone("end streams", "cut endless")
		assert.Equal(t, drain.OutcomeClean, report.Outcome)
		assert.Contains(t, report.Advice, "--stream-grace")
	})
}

func TestStreams_ThatTheAppLeavesOpenAreEndedShortlyBeforeTheKill(t *testing.T) {
	for _, c := range []struct {
		settings drain.Settings
		at       time.Duration
	}{
		{grace30, 26500 * time.Millisecond},
		{drain.Settings{Grace: seconds(30), MaxWait: seconds(10)}, 26500 * time.Millisecond},
		{drain.Settings{Grace: seconds(90), StopTimeout: seconds(60)}, 84 * second},
	} {
		inWorld(t, c.settings, drain.Config{}, func(w *world) {
			w.set(func() { w.load.Streams, w.stopTakes = 1, never })
			w.Terminate(drain.TriggerSignal)
			w.finish()
			w.expectOnce("end streams", c.at)
			w.expectOnce("cut endless", c.at+second/4)
		})
	}
}

func TestStreams_UnderAnAssumedGraceAreLeftToTheApp(t *testing.T) {
	inWorld(t, drain.Settings{}, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Streams, w.stopTakes = 1, time.Minute })
		w.Terminate(drain.TriggerSignal)
		w.finish()
		w.expectNone("end streams", "cut endless")
	})
}

func TestStreams_AreEndedEarlyAndGraduallyForAUserWhoAsks(t *testing.T) {
	for _, c := range []struct {
		settings         drain.Settings
		at, spread, stop time.Duration
	}{
		{drain.Settings{StreamGrace: seconds(0), StreamSpread: seconds(2)}, 5 * second, 2 * second, 7 * second},
		{drain.Settings{StreamGrace: seconds(10)}, 10 * second, 5 * second, 15 * second},
		{drain.Settings{StreamSpread: seconds(8)}, 16 * second, 7750 * time.Millisecond, 23750 * time.Millisecond},
	} {
		inWorld(t, c.settings, drain.Config{}, func(w *world) {
			w.set(func() { w.load.Streams = 3 })
			w.Terminate(drain.TriggerSignal)
			assert.NotContains(t, w.finish().Advice, "stream")
			w.expectOnce("end streams", c.at)
			assert.InDelta(t, c.spread, w.spread, float64(poll))
			w.expectOnce("stop", c.stop)
		})
	}
}

func TestStreams_DoNotProlongTheRestartOfAFailingApp(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() {
			w.failingSince, w.failsByAnswer, w.load.Streams, w.stopTakes = time.Now().Add(-3*second), true, 1, 3*second
		})
		w.Terminate(drain.TriggerSignal)
		w.finish()
		w.expectOnce("stop", 0)
		w.expectOnce("end streams", second)
	})
}

func TestStreams_AnAppThatOnlyWaitsForThemIsNotKilledAsStalled(t *testing.T) {
	for wakes, want := range map[bool]drain.Outcome{true: drain.OutcomeClean, false: drain.OutcomeStalled} {
		inWorld(t, drain.Settings{Grace: seconds(300), MaxWait: seconds(6)}, drain.Config{}, func(w *world) {
			w.set(func() { w.load.Streams, w.stopTakes = 1, 20*second })
			w.Terminate(drain.TriggerSignal)
			w.after(16*second, func() { w.stalled = true })
			w.after(16*second+second/2, func() { w.stalled = !wakes })
			assert.Equal(t, want, w.finish().Outcome)
			w.expectOnce("end streams", 16*second)
		})
	}
}

func TestStreams_AreEndedWhenOnlyTheSidecarStops(t *testing.T) {
	inWorld(t, drain.Settings{Grace: seconds(300), MaxWait: seconds(6)}, sidecar, func(w *world) {
		w.set(func() { w.load.Streams, w.load.Opaque = 1, 1 })
		w.hook(drain.TriggerHook)
		w.finish()
		w.expectOnce("end streams", 6*second)
		assert.Less(t, w.times("exit")[0], 7*second)
	})
}

func TestStreams_KeepASidecarWhoseAppHasClosedOnlyItsPort(t *testing.T) {
	for name, open := range map[string]drain.Load{"a stream": {Streams: 1}, "a TLS connection": {Opaque: 1}} {
		for _, triggers := range [][]drain.Trigger{{drain.TriggerAppHook}, {drain.TriggerAppHook, drain.TriggerHook}} {
			inWorld(t, drain.Settings{Grace: seconds(30), MaxWait: seconds(6)}, sidecar, func(w *world) {
				w.set(func() { w.load.Streams, w.load.Opaque = open.Streams, open.Opaque })
				for _, trigger := range triggers {
					w.hook(trigger)
				}
				w.after(7*second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
				w.after(20*second, func() { w.load.Streams, w.load.Opaque = 0, 0 })
				time.Sleep(time.Minute)
				w.expectOnce("report", 20*second)
				assert.Equal(t, drain.OutcomeClean, w.reports[0].Outcome, name)
			})
		}
	}
}
