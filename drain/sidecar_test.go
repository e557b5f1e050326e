package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

var sidecar = drain.Config{Sidecar: true}

const appHook, ownHook = string(drain.TriggerAppHook), string(drain.TriggerHook)

func TestWithBothHooksASidecarStaysUntilTheAppHasGone(t *testing.T) {
	for _, order := range [][]drain.Trigger{{drain.TriggerSignal, drain.TriggerAppHook}, {drain.TriggerAppHook, drain.TriggerHook}} {
		inWorld(t, grace30, sidecar, func(w *world) {
			w.hook(order[0])
			time.Sleep(second)
			w.hook(order[1])
			w.after(7*second, func() { w.exit(0) })
			assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
			w.expectOnce(appHook, 5*second)
			w.expectOnce("close", 5*second)
			w.expectOnce("exit", 8*second)
			w.expectNone("stop", "kill")
		})
	}
}

func TestAfterTheAppsHookAloneASidecarServesTheNextAppWithAFreshBudget(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerAppHook)
		w.after(6*second, func() { w.exit(0) })
		w.after(7*second, w.replaceApp)
		w.after(9*second, func() { w.ready = true })
		time.Sleep(8 * second)
		w.expectOnce(appHook, 5*second)
		w.expectOnce("report", 6*second)
		assert.Equal(t, drain.Status{Phase: drain.Starting}, w.Status())
		time.Sleep(time.Minute)
		assert.Equal(t, drain.Status{Phase: drain.Serving}, w.Status())
		resumes := w.times("resume")
		assert.InDelta(t, 9, resumes[len(resumes)-1].Seconds(), 0.1)
		w.expectNone("close", "stop", "kill", "exit")

		w.hook(drain.TriggerAppHook)
		w.hook(drain.TriggerHook)
		w.finish()
		w.expectOnce(ownHook, 5*second)
		w.expectOnce("kill", 29*second)
	})
}

func TestACrashOfTheAppEndsTheSameWay(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.exit(1) })
		w.after(2*second, w.replaceApp)
		time.Sleep(11 * second)
		assert.Equal(t, drain.Starting, w.Status().Phase)
		assert.Len(t, w.times("hold"), 1)
		w.expectNone("resume")
		time.Sleep(2 * second)
		assert.Len(t, w.times("resume"), 1, "an app that is up but never ready gets its requests in the end")
		w.expectNone("report", "exit")
	})
}

func TestASidecarThatStopsAloneNeverSignalsTheApp(t *testing.T) {
	for _, stalled := range []bool{false, true} {
		inWorld(t, grace30, sidecar, func(w *world) {
			w.set(func() { w.stalled, w.dumps = stalled, true })
			w.hook(drain.TriggerHook)
			assert.Contains(t, w.finish().Advice, "/prestop/app")
			w.expectNone("dump", "stop", "kill")
		})
	}
}

func TestASidecarToldToStopAfterItsAppHasGoneExitsAtOnce(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.exit(0) })
		time.Sleep(second)
		w.hook(drain.TriggerSignal)
		assert.NotContains(t, w.finish().Advice, "hook")
		assert.Less(t, w.times("exit")[0], second/4)
	})
}

func TestAStalledAppContainerIsKilledAndItsReplacementLeftAlone(t *testing.T) {
	inWorld(t, drain.Settings{Grace: seconds(300)}, sidecar, func(w *world) {
		w.set(func() { w.stalled = true })
		w.hook(drain.TriggerAppHook)
		w.after(3*second, w.replaceApp)
		time.Sleep(10 * time.Minute)
		w.expectOnce(appHook, 0)
		w.expectOnce("kill", 2*second)
		w.expectNone("stop", "exit")
		require.Len(t, w.reports, 1)
		assert.Equal(t, drain.OutcomeStalled, w.reports[0].Outcome)
	})
}

func TestASidecarsWatchdogStopsTheAppItself(t *testing.T) {
	inWorld(t, grace30, drain.Config{Sidecar: true, Watchdog: true}, func(w *world) {
		w.set(func() { w.stalled, w.stopTakes = true, never })
		time.Sleep(time.Minute)
		w.expectOnce("stop", 0)
		w.expectOnce("kill", 2*second)
		w.expectNone("exit", "close")
	})
}

func TestAnAppThatNobodyStopsAfterItsHookIsServedAgain(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.app.Killable = false })
		w.hook(drain.TriggerAppHook)
		time.Sleep(34 * second)
		assert.Equal(t, drain.Serving, w.Status().Phase)
		w.expectNone("kill")
	})
}

func TestAnAppThatHasClosedItsPortMayStillFinishItsRequests(t *testing.T) {
	inWorld(t, drain.Settings{Knative: true}, sidecar, func(w *world) {
		w.request(20 * second)
		w.hook(drain.TriggerSignal)
		w.after(second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		report := w.finish()
		w.expectOnce("exit", 20*second)
		assert.Equal(t, drain.OutcomeClean, report.Outcome)
		assert.Empty(t, report.Advice)
	})
}

func TestAnAppThatClosesItsPortIsNotReleasedBeforeItsRequestsAreDone(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.request(10 * second)
		w.hook(drain.TriggerAppHook)
		w.after(second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		time.Sleep(time.Minute)
		w.expectOnce(appHook, 10*second)
		assert.Equal(t, drain.OutcomeClean, w.reports[0].Outcome)
	})
}

func TestAnAppWithoutAHookThatDiesAtOnceIsStillWarnedOf(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.request(0)
		w.set(func() { w.exit(143) })
		w.hook(drain.TriggerHook)
		assert.Contains(t, w.finish().Advice, "/prestop/app")
	})
}

func TestTheDumpKeepsItsHeadStartWhenTheSidecarsHookComesFirst(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.stalled, w.dumps = true, true })
		w.hook(drain.TriggerHook)
		w.hook(drain.TriggerAppHook)
		w.finish()
		w.expectOnce("dump", 0)
		w.expectOnce(appHook, second/2)
	})
}

func TestASidecarWithoutAHookOfItsOwnReportsADeletionOnce(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerAppHook)
		w.after(6*second, func() { w.exit(0) })
		time.Sleep(7 * second)
		w.hook(drain.TriggerSignal)
		w.finish()
		w.expectOnce("begin", 0)
		w.expectOnce("report", 6*second)
	})
}

func TestAnotherContainersRestartLeavesTheAppAlone(t *testing.T) {
	inWorld(t, drain.Settings{Grace: seconds(300)}, drain.Config{Sidecar: true, SharedHook: true}, func(w *world) {
		w.hook(drain.TriggerAppHook)
		// Past its supposed stop signal, a healthy app with no traffic looks idle.
		w.after(6*second, func() { w.stalled = true })
		time.Sleep(11 * second)
		assert.Empty(t, w.times(string(drain.Starting)), "the evidence on the same app is kept")
		assert.Equal(t, drain.Serving, w.Status().Phase)
		time.Sleep(10 * time.Minute)
		w.expectNone("stop", "kill")
	})
}

func TestUnreadableTrafficIsNeitherAStallNorAReasonToOutstayTheApp(t *testing.T) {
	inWorld(t, grace30, drain.Config{Sidecar: true, Watchdog: true}, func(w *world) {
		w.set(func() { w.load.Unreadable, w.stalled = "Envoy does not answer", true })
		time.Sleep(time.Minute)
		w.hook(drain.TriggerSignal)
		w.after(2*second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		assert.NotContains(t, w.finish().Advice, "bypass")
		w.expectNone("stop", "kill")
		w.expectOnce("exit", 2*second)
	})
}

func TestACrashDuringTheDrainIsReportedThoughRequestsWaitToDial(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerAppHook)
		w.hook(drain.TriggerHook)
		w.after(second, func() { w.app, w.load.InFlight = drain.AppState{Presence: drain.Refusing}, 1 })
		w.after(2*second, func() { w.load.InFlight = 0 })
		assert.Equal(t, drain.OutcomeAppExited, w.finish().Outcome)
	})
}

func TestAnAppThatClosesItsPortKeepsItsStreams(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerSignal)
		w.set(func() { w.app, w.load.Streams = drain.AppState{Presence: drain.Refusing}, 1 })
		w.finish()
		w.expectOnce("end streams", 26500*time.Millisecond)
	})
}

func TestADeletionWhileTheReplacementStartsHasItsOwnReport(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerAppHook)
		w.after(6*second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		time.Sleep(time.Minute)
		w.hook(drain.TriggerHook)
		w.hook(drain.TriggerAppHook)
		w.finish()
		assert.Len(t, w.reports, 2)
		assert.Len(t, w.times("begin"), 2)
	})
}

func TestAnAppThatHasClosedItsPortIsNotJudgedByItsProbes(t *testing.T) {
	inWorld(t, drain.Settings{Knative: true}, sidecar, func(w *world) {
		w.request(10 * second)
		w.hook(drain.TriggerSignal)
		w.after(second, func() { w.app, w.stalled = drain.AppState{Presence: drain.Refusing}, true })
		assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
	})
}

func TestARequestThatOutlastsTheDrainIsAwaitedWhileItsAppLives(t *testing.T) {
	settings := drain.Settings{Grace: seconds(30), MaxWait: seconds(6)}
	inWorld(t, settings, sidecar, func(w *world) {
		w.request(20 * second)
		w.hook(drain.TriggerHook)
		assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
		w.expectOnce("exit", 20*second)
	})
	inWorld(t, settings, sidecar, func(w *world) {
		w.request(20 * second)
		w.hook(drain.TriggerAppHook)
		w.after(7*second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		time.Sleep(time.Minute)
		w.expectOnce("report", 20*second)
		assert.Equal(t, drain.OutcomeClean, w.reports[0].Outcome)
	})
}

func TestADrainThatBeginsWhileRequestsAreHeldGivesThemToTheNewApp(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.exit(1) })
		time.Sleep(second)
		w.request(second)
		w.set(w.replaceApp)
		w.hook(drain.TriggerAppHook)
		time.Sleep(4 * second)
		w.expectNone(appHook)
		assert.EqualValues(t, 1, w.served)
	})
}

func TestAWatchdogThatCannotKillBeginsNoShutdown(t *testing.T) {
	inWorld(t, drain.Settings{}, drain.Config{Sidecar: true, Watchdog: true}, func(w *world) {
		w.set(func() { w.stalled, w.app.Killable = true, false })
		time.Sleep(time.Minute)
		w.expectNone("begin")
	})
}

func TestAnAppWithoutAHookThatCutARequestAsItWentIsWarnedOf(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.request(time.Hour)
		time.Sleep(time.Minute)
		w.set(func() { w.exit(143) })
		w.hook(drain.TriggerHook)
		assert.Contains(t, w.finish().Advice, "/prestop/app")
	})
}

func TestAnAppThatHasClosedItsPortButStillHoldsARequestAtTheDeadlineHasNotGone(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.app.Killable, w.load.InFlight = false, 1 })
		w.hook(drain.TriggerHook)
		w.hook(drain.TriggerAppHook)
		w.after(25*second, func() { w.app.Presence = drain.Refusing })
		assert.Equal(t, drain.OutcomeDeadline, w.finish().Outcome)
	})
}

func TestAnAnswerThatAClientNeverReadsIsCutAndTheAppIsNotBlamed(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.set(func() { w.app.Killable, w.load.WithClients = false, 1 })
		w.request(time.Hour)
		w.hook(drain.TriggerHook)
		w.hook(drain.TriggerAppHook)
		w.after(25*second, func() { w.app.Presence = drain.Refusing })
		assert.Equal(t, drain.OutcomeCut, w.finish().Outcome)
	})
}

func TestAnAppThatReloadsOnItsSignalHasNotGone(t *testing.T) {
	for name, c := range map[string]struct {
		// signalAt is when the sidecar gets its own stop signal.
		signalAt, closedFor time.Duration
	}{
		"beside an ordinary sidecar": {5*second + poll, second},
		"beside a native one":        {never, 10 * second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, grace30, sidecar, func(w *world) {
				w.set(func() { w.app.Killable = false })
				w.hook(drain.TriggerHook)
				w.ExpectSignal()
				w.hook(drain.TriggerAppHook)
				w.after(6*second, func() { w.app.Presence = drain.Refusing })
				w.after(6*second+c.closedFor, func() { w.app.Presence = drain.Running })
				if c.signalAt != never {
					time.Sleep(c.signalAt)
					w.hook(drain.TriggerSignal)
				}
				time.Sleep(time.Minute)
				w.expectOnce("report", 29*second)
				assert.Equal(t, drain.OutcomeDeadline, w.reports[0].Outcome)
				assert.Contains(t, w.reports[0].Advice, "STOPSIGNAL")
			})
		})
	}
}

func TestANativeSidecarLeavesAsSoonAsItsSignalShowsThatTheAppHasExited(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerHook)
		w.ExpectSignal()
		w.hook(drain.TriggerAppHook)
		w.after(6*second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		time.Sleep(6*second + second/10)
		w.hook(drain.TriggerSignal)
		assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
		w.expectOnce("exit", 6*second+second/10)
	})
}

func TestAnUnheldAppIsWaitedForAndMayLeaveWhenItLikes(t *testing.T) {
	for _, leavesAt := range []time.Duration{second, 20 * second} {
		inWorld(t, grace30, drain.Config{Sidecar: true, AppUnheld: true}, func(w *world) {
			w.request(0)
			w.hook(drain.TriggerHook)
			w.after(leavesAt, func() { w.exit(0) })
			report := w.finish()
			w.expectOnce("exit", leavesAt)
			w.expectNone("stop", "kill")
			assert.Equal(t, drain.OutcomeClean, report.Outcome)
			assert.Empty(t, report.Advice)
		})
	}
}

func TestAnAppThatClosesItsPortJustBeforeTheDeadlineHasNotOverrun(t *testing.T) {
	inWorld(t, grace30, sidecar, func(w *world) {
		w.hook(drain.TriggerSignal)
		w.hook(drain.TriggerAppHook)
		w.after(28*second, func() { w.app = drain.AppState{Presence: drain.Refusing} })
		assert.Equal(t, drain.OutcomeClean, w.finish().Outcome)
		w.expectOnce("report", 29*second)
	})
}
