package drain_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

var grace30 = drain.Settings{Grace: seconds(30)}

func TestTheListenersStayOpenAndTheAppUnsignalledUntilTheLastRequestIsDone(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.stopTakes = 2 * second })
		w.request(20 * second)
		w.Terminate(drain.TriggerSignal)
		time.Sleep(15 * second)
		status := w.Status()
		assert.Equal(t, drain.Status{Phase: drain.Draining, Deadline: status.Deadline, InFlight: 1, WaitingFor: "requests"}, status)
		assert.Equal(t, 14*second, time.Until(*status.Deadline))

		assert.Equal(t, drain.Report{
			Outcome: drain.OutcomeClean, Trigger: drain.TriggerSignal, Observed: drain.ObservedRequests, LastArrivalSeconds: new(0.0),
			DrainSeconds: 20, StopSeconds: 2, ExitCode: new(0),
		}, rounded(w.finish()))
		w.expectOnce("retire", 0)
		w.expectOnce("close", 20*second)
		w.expectOnce("stop", 20*second)
		w.expectNone("kill")
	})
}

func rounded(r drain.Report) drain.Report {
	r.DrainSeconds, r.StopSeconds = float64(int(r.DrainSeconds)), float64(int(r.StopSeconds))
	return r
}

func TestARequestThatOutlastsTheDrainIsReportedWithAdvice(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.request(time.Hour)
		w.Terminate(drain.TriggerSignal)
		report := w.finish()
		w.expectOnce("stop", 24*second)
		assert.Equal(t, drain.OutcomeCut, report.Outcome)
		assert.Contains(t, report.Advice, "raise --grace")
	})
}

func TestAdviceTellsALongRequestFromLateTraffic(t *testing.T) {
	inWorld(t, drain.Settings{Grace: seconds(8)}, drain.Config{}, func(w *world) {
		w.set(func() { w.stopTakes = never })
		w.request(time.Hour)
		time.Sleep(second)
		w.Terminate(drain.TriggerSignal)
		assert.Equal(t, "Requests were still in flight at the drain limit of 5.25s: in an injected pod, set a longer --max-wait; otherwise raise --grace and the pod's grace period.", w.finish().Advice)
	})
}

func TestTheAppIsKilledAtTheDeadlineOnlyIfTheGraceIsKnown(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.stopTakes = never })
		w.Terminate(drain.TriggerSignal)
		report := w.finish()
		w.expectOnce("kill", 29*second)
		assert.Equal(t, drain.OutcomeDeadline, report.Outcome)
		assert.Equal(t, new(137), report.ExitCode)
		assert.Contains(t, report.Advice, "--stop-signal")
	})
	inWorld(t, drain.Settings{}, drain.Config{}, func(w *world) {
		w.set(func() { w.stopTakes = time.Minute })
		w.Terminate(drain.TriggerSignal)
		last := w.finish()
		w.expectNone("kill")
		require.Len(t, w.reports, 2)
		assert.Equal(t, 29*second, w.times("report")[0])
		assert.Equal(t, drain.OutcomeDeadline, w.reports[0].Outcome)
		assert.Contains(t, w.reports[0].Advice, "set --grace")
		assert.True(t, last.AfterDeadline && last.Outcome == drain.OutcomeClean)
	})
}

func TestAStallSkipsTheDrainButOnlyOnceTerminationHasBegun(t *testing.T) {
	inWorld(t, drain.Settings{Grace: seconds(300)}, drain.Config{}, func(w *world) {
		w.set(func() { w.stalled, w.dumps, w.stopTakes = true, true, never })
		w.request(time.Hour)
		time.Sleep(time.Minute)
		w.expectNone("dump", "stop", "kill")
		w.Terminate(drain.TriggerSignal)
		report := w.finish()
		w.expectOnce("dump", 0)
		w.expectOnce("stop", second/2)
		w.expectOnce("cut", 2500*time.Millisecond)
		w.expectOnce("kill", 2500*time.Millisecond)
		assert.Equal(t, drain.OutcomeStalled, report.Outcome)
		assert.Contains(t, report.String(), "stall: it is stuck")
	})
}

func TestAStallAfterTheStopSignalGetsADumpAndAKill(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.dumps, w.stopTakes = true, never })
		w.Terminate(drain.TriggerSignal)
		w.after(10*second, func() { w.stalled = true })
		assert.Equal(t, drain.OutcomeStalled, w.finish().Outcome)
		w.expectOnce("stop", 5*second)
		w.expectOnce("dump", 10*second)
		w.expectOnce("kill", 12*second)
	})
}

func TestTheWatchdogActsOnAStallAtAnyTime(t *testing.T) {
	inWorld(t, grace30, drain.Config{Watchdog: true}, func(w *world) {
		w.set(func() { w.stalled, w.stopTakes = true, never })
		report := w.finish()
		w.expectOnce("stop", 0)
		w.expectOnce("kill", 2*second)
		assert.Equal(t, drain.TriggerWatchdog, report.Trigger)
		assert.Contains(t, report.Advice, "--dump-signal")
	})
}

func TestExitWaitsForDeliveryWhileItMakesProgress(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Undelivered = 100 })
		w.Terminate(drain.TriggerSignal)
		w.after(9*second, func() { w.load.Undelivered = 50 })
		w.finish()
		w.expectOnce("stop", 5*second)
		w.expectOnce("exit", 14*second)
	})
}

func TestAnAppThatExitsByItselfEndsTheProcessAtOnce(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.exit(3) })
		report := w.finish()
		w.expectOnce("exit", 0)
		w.expectNone("stop", "kill")
		assert.Equal(t, []any{drain.OutcomeAppExited, drain.TriggerAppExit, 3}, []any{report.Outcome, report.Trigger, *report.ExitCode})
	})
}

func TestThereIsNoDrainForAPodThatNeverServedOrWhenHurried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, grace30, drain.Config{}, false)
		w.Terminate(drain.TriggerSignal)
		assert.Empty(t, w.finish().Advice)
		w.expectOnce("stop", 0)
	})
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.request(time.Hour)
		w.Terminate(drain.TriggerSignal)
		time.Sleep(second)
		w.Hurry()
		w.finish()
		w.expectOnce("stop", second)
	})
}

func TestAPodThatHasServedIsDrainedThoughItCannotServeNow(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Open, w.ready = false, false })
		w.Terminate(drain.TriggerSignal)
		w.finish()
		w.expectOnce("stop", w.budget.MinWait)
	})
}

func TestUnreadableTrafficIsNeverTakenForNone(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Unreadable = "Envoy does not answer" })
		w.Terminate(drain.TriggerSignal)
		assert.Contains(t, w.finish().Advice, "Envoy does not answer")
		w.expectOnce("stop", 24*second)
	})
}

func TestAdviceNamesABypassedRelayAndLateRouting(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.Terminate(drain.TriggerSignal)
		assert.Contains(t, w.finish().Advice, "may bypass")
	})
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.Terminate(drain.TriggerSignal)
		w.traffic(busy, 12*second)
		assert.Contains(t, w.finish().Advice, "--min-wait 13s")
	})
}

func TestTheAppStaysForAConnectionThatMayYetBringARequest(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.load.Closing = 1 })
		w.Terminate(drain.TriggerSignal)
		w.after(7*second, func() { w.load.Closing = 0 })
		w.finish()
		w.expectOnce("close", 5*second)
		w.expectOnce("stop", 7*second)
	})
}

func TestWhatACrashedAppHadWrittenIsStillDelivered(t *testing.T) {
	inWorld(t, grace30, drain.Config{}, func(w *world) {
		w.set(func() { w.exit(1); w.load.Undelivered = 100 })
		w.Terminate(drain.TriggerAppExit)
		w.after(2*second, func() { w.load.Undelivered = 0 })
		w.finish()
		w.expectOnce("exit", 2*second)
	})
}

func TestADrainIsNotCleanIfNewConnectionsStillCameAtItsLimit(t *testing.T) {
	for newConnections, want := range map[bool]drain.Outcome{true: drain.OutcomeUnknown, false: drain.OutcomeClean} {
		inWorld(t, grace30, drain.Config{}, func(w *world) {
			w.Terminate(drain.TriggerSignal)
			w.traffic(busy, 23900*time.Millisecond)
			if newConnections {
				w.set(func() { w.load.LastConnection = time.Now() })
			}
			assert.Equal(t, want, w.finish().Outcome)
		})
	}
}
