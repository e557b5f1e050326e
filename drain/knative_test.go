package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

var (
	knative   = drain.Settings{Knative: true}
	restarted = drain.Config{PodStays: func() bool { return true }}
	deleted   = drain.Config{PodStays: func() bool { return false }}
)

func TestOnKnativeStreamsAreEndedBeforeQueueProxyLeavesThoughItsQueueGoesOn(t *testing.T) {
	inWorld(t, knative, deleted, func(w *world) {
		w.stream()
		w.request(second)
		w.Terminate(drain.TriggerSignal)
		w.traffic(second/2, 70*second)
		w.set(func() { w.watched.Served, w.watched.StreamsClosed = w.load.Arrivals, 1 })
		assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
		w.expectOnce("end streams", 50*second)
	})
}

func TestOnKnativeTheAppMayCloseItsOwnStreamsBeforeQueueProxyLeaves(t *testing.T) {
	inWorld(t, knative, deleted, func(w *world) {
		w.stream()
		w.set(func() { w.stopTakes = 2 * second })
		w.Terminate(drain.TriggerSignal)
		assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
		w.expectOnce("stop", 45*second)
		w.expectNone("end streams")
	})
}

func TestWhatQueueProxyMayHaveCutOffIsNotClean(t *testing.T) {
	for name, c := range map[string]struct {
		endsAt   time.Duration
		answered uint64
		want     drain.Outcome
	}{
		"a client leaves early":  {30 * second, 0, drain.OutcomeClean},
		"queue-proxy leaves":     {60 * second, 0, drain.OutcomeUnknown},
		"our signal was late":    {57 * second, 0, drain.OutcomeUnknown},
		"it waits for an answer": {90 * second, 1, drain.OutcomeClean},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, knative, deleted, func(w *world) {
				w.request(c.endsAt)
				w.after(c.endsAt, func() { w.watched.Served = c.answered })
				w.Terminate(drain.TriggerSignal)
				report := w.finish()
				assert.Equal(t, c.want, report.Outcome)
				assert.Equal(t, c.want == drain.OutcomeClean, report.Advice == "", report.Advice)
			})
		})
	}
}

func TestACallThatWasServedDoesNotHideALaterOneThatWasCutOff(t *testing.T) {
	inWorld(t, knative, deleted, func(w *world) {
		w.request(59 * second)
		w.after(59*second, func() { w.watched.Served = 1 })
		w.Terminate(drain.TriggerSignal)
		time.Sleep(59*second + second/2)
		w.request(second)
		assert.Equal(t, drain.OutcomeUnknown, w.finish().Outcome)
	})
}

func TestADeletedPodsAppMaySleepInItsCleanUp(t *testing.T) {
	for want, config := range map[drain.Outcome]drain.Config{drain.OutcomeClean: deleted, drain.OutcomeStalled: restarted} {
		inWorld(t, knative, config, func(w *world) {
			w.set(func() { w.stopTakes = 15 * second })
			w.Terminate(drain.TriggerSignal)
			w.after(10*second, func() { w.stalled = true })
			assert.Equal(t, want, w.finish().Outcome)
		})
	}
}

func TestARestartThatIsCertainNeedsNoProbeOfOurs(t *testing.T) {
	inWorld(t, knative, restarted, func(w *world) {
		w.request(time.Minute)
		w.Terminate(drain.TriggerSignal)
		assert.Contains(t, w.finish().Advice, "liveness")
		w.expectOnce("close", 0)
		w.expectOnce("stop", second/10)
	})
}

func TestAHungAppIsSignalledAtOnceAndStillJudgedByItsProbe(t *testing.T) {
	hang := func(w *world, stopTakes time.Duration) {
		w.set(func() { w.failingSince, w.stopTakes = time.Now().Add(-20*second), stopTakes })
		w.Terminate(drain.TriggerSignal)
	}
	t.Run("it dies of the signal", func(t *testing.T) {
		inWorld(t, knative, restarted, func(w *world) {
			w.request(time.Hour)
			hang(w, 0)
			assert.Equal(t, drain.OutcomeCut, w.finish().Outcome)
			w.expectOnce("stop", 0)
			assert.Less(t, w.times("exit")[0], second)
		})
	})
	t.Run("it is asked for its stacks first", func(t *testing.T) {
		inWorld(t, knative, restarted, func(w *world) {
			w.set(func() { w.dumps = true })
			hang(w, 0)
			w.finish()
			w.expectOnce("dump", 0)
			w.expectOnce("stop", second/2)
		})
	})
	t.Run("it ignores it", func(t *testing.T) {
		inWorld(t, knative, restarted, func(w *world) {
			hang(w, never)
			w.after(10*second, func() { w.stalled = true })
			assert.Equal(t, drain.OutcomeStalled, w.finish().Outcome)
			w.expectOnce("stop", 0)
			// The phase is what would start the stall rule afresh.
			w.expectOnce(string(drain.Stopping), 10*second)
			assert.InDelta(t, 12, w.times("kill")[0].Seconds(), 0.1)
		})
	})
	t.Run("but a deleted pod's request is waited for", func(t *testing.T) {
		inWorld(t, knative, deleted, func(w *world) {
			w.request(20 * second)
			hang(w, 0)
			assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
			w.expectOnce("stop", 21*second)
		})
	})
}

func TestOnKnativeNoAdviceIsAboutAServiceOrItsRouting(t *testing.T) {
	for name, counters := range map[string]drain.Counters{"unused": {}, "scraped": {BypassConnections: 1}, "late": {LateConnections: 1}} {
		for _, settings := range []drain.Settings{knative, {}} {
			inWorld(t, settings, drain.Config{}, func(w *world) {
				w.set(func() { w.watched = counters })
				w.Terminate(drain.TriggerSignal)
				assert.Equal(t, settings.Knative, w.finish().Advice == "", name)
			})
		}
	}
}
