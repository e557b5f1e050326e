package drain_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// freeze stops the lifecycle's goroutine at its next poll, and returns when that runs again.
func (w *world) freeze(d time.Duration) {
	w.set(func() { w.frozenUntil = time.Now().Add(d) })
	time.Sleep(d)
}

func TestOurOwnPauseIsNotTakenForQuiet(t *testing.T) {
	inWorld(t, drain.Settings{Grace: seconds(30), MinWait: seconds(1), Quiet: seconds(2)}, drain.Config{}, func(w *world) {
		w.Terminate(drain.TriggerSignal)
		w.traffic(busy, 2*second)
		w.freeze(3 * second)
		time.Sleep(second)
		w.expectNone("close")
		w.finish()
		w.expectOnce("close", 7*second)
	})
}

func TestAfterAPauseWhatCameInItIsReadBeforeAnIdlePodCloses(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.Terminate(drain.TriggerSignal)
		w.freeze(6 * second)
		time.Sleep(poll)
		w.request(second)
		w.finish()
		assert.Zero(t, w.refused)
	})
}

func TestAPauseCountsTowardsTheDeadlineAlone(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.stopTakes = never })
		w.Terminate(drain.TriggerSignal)
		w.freeze(20 * second)
		w.finish()
		w.expectOnce("kill", 29*second)
	})
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Undelivered = 1 })
		w.Terminate(drain.TriggerSignal)
		time.Sleep(6 * second)
		w.freeze(10 * second)
		w.finish()
		assert.InDelta(t, 20, w.times("exit")[0].Seconds(), 0.1)
	})
	inWorld(t, grace30, drain.Config{Watchdog: true}, func(w *world) {
		w.set(func() { w.load.LastResponse = time.Now() })
		w.freeze(time.Minute)
		time.Sleep(second)
		w.set(func() { assert.Less(t, time.Since(w.judgedSilentSince), 2*second) })
	})
}

func TestASlowClientThatStillAnswersKeepsThePodUpToTheDeadline(t *testing.T) {
	for _, settings := range []drain.Settings{grace30, {}} {
		inWorld(t, settings, drain.Config{}, func(w *world) {
			w.set(func() { w.load.Undelivered, w.load.Receiving = 100, true })
			w.Terminate(drain.TriggerSignal)
			w.finish()
			assert.InDelta(t, 31.5, w.times("exit")[0].Seconds(), 2.5)
		})
	}
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Undelivered, w.load.Receiving = 100, true; w.exit(1) })
		w.finish()
		w.expectOnce("exit", 5*second)
	})
}

func TestAStuckRelayDoesNotStopTheDeadline(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		stuck := make(chan struct{})
		defer close(stuck)
		w.set(func() { w.stopTakes, w.lenient = never, true })
		w.Terminate(drain.TriggerSignal)
		w.after(second, func() { w.stuck = stuck })
		report := w.finish()
		w.expectOnce("stop", 24*second)
		w.expectOnce("kill", 29*second)
		assert.Less(t, w.times("exit")[0], 30*second)
		assert.Equal(t, drain.ObservedNothing, report.Observed)
		assert.Contains(t, report.Advice, "stuck")
	})
}

func TestABrokenStreamIsNeverClean(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.streamsCut = 1 })
		w.Terminate(drain.TriggerSignal)
		report := w.finish()
		assert.Equal(t, []any{drain.OutcomeCut, uint64(1)}, []any{report.Outcome, report.StreamsCut})
	})
}

func TestTheRestartOfAFailingAppDoesNotWaitForItsTraffic(t *testing.T) {
	const normal = 24 * second
	for name, c := range map[string]struct {
		config     drain.Config
		triggers   []drain.Trigger
		failingFor time.Duration
		answered   bool
		request    time.Duration
		want       time.Duration
		// useful means that its answers to clients are good ones.
		useful bool
	}{
		"it answers with errors":      {failingFor: 3 * second, answered: true},
		"a request may finish":        {failingFor: 3 * second, answered: true, request: second, want: second},
		"but not for long":            {failingFor: 3 * second, answered: true, request: time.Hour, want: 2 * second},
		"it still serves its clients": {failingFor: 3 * second, answered: true, useful: true, want: 5 * second},
		"timeouts need to last":       {failingFor: 3 * second, want: 7 * second},
		"it fails only in the drain":  {failingFor: -second, answered: true, want: normal},
		"beside a sidecar":            {sidecar, []drain.Trigger{drain.TriggerAppHook}, 3 * second, true, 0, second, false},
		"a sidecar's pod is deleted":  {sidecar, []drain.Trigger{drain.TriggerAppHook, drain.TriggerHook}, 3 * second, true, 0, normal, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, grace30, c.config, func(w *world) {
				w.set(func() {
					w.failingSince, w.failsByAnswer, w.obeysKubelet = time.Now().Add(-c.failingFor), c.answered, true
				})
				w.set(func() { w.load.LastResponse, w.load.Erring = time.Now(), !c.useful })
				w.request(c.request)
				time.Sleep(time.Microsecond)
				if c.triggers == nil {
					c.triggers = []drain.Trigger{drain.TriggerSignal}
				}
				for _, trigger := range c.triggers {
					w.hook(trigger)
				}
				for range 300 {
					time.Sleep(second / 10)
					w.set(func() { w.arrive(); w.load.LastResponse = time.Now() })
				}
				w.expectOnce(string(c.triggers[0]), c.want)
				assert.True(t, c.config.Sidecar || c.want == normal || w.reports[0].Outcome != drain.OutcomeClean, "clients were left behind")
				assert.Equal(t, c.want != normal, strings.Contains(w.reports[0].Advice, "liveness"))
			})
		})
	}
}

func TestTheLineForProgramsEndsWithinWhatTheKubeletKeepsOfTwelveContainers(t *testing.T) {
	inWorld(t, grace30, drain.Config{Pod: strings.Repeat("p", 253)}, func(w *world) {
		w.request(time.Hour)
		w.Terminate(drain.TriggerSignal)
		w.after(23*second, func() { w.stopTakes = never })
		w.after(25*second, func() { w.stalled, w.watched.LateConnections = true, 1 })
		message := w.finish().String()
		line, found := strings.CutPrefix(strings.Split(message[:850], "\n")[1], "shutdownproxy-report: ")
		require.True(t, found, message)
		var fields map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &fields))
		assert.Equal(t, []any{"set_dump_signal", "late_connections"}, fields["advice"])
		assert.Equal(t, []any{"stalled", "requests", 1.0}, []any{fields["outcome"], fields["observed"], fields["requests_cut"]})
		assert.Len(t, fields["pod"], 253)
	})
}
