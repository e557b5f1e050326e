package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// adviceIs checks a report's advice codes.
func adviceIs(t *testing.T, report drain.Report, codes string) {
	t.Helper()
	if codes == "" {
		assert.Empty(t, report.Advice)
	} else {
		assert.Contains(t, report.String(), `"advice":["`+codes+`"]`)
	}
}

func TestOpaqueTrafficHoldsTheDrainOnlyWhileItIsFastOrUnclear(t *testing.T) {
	for name, c := range map[string]struct {
		load drain.Load
		stop time.Duration
	}{
		"thin arrivals":         {drain.Load{}, 5 * second},
		"fast arrivals":         {drain.Load{Arriving: true}, 12 * second},
		"an unclear connection": {drain.Load{Unclear: 1, Opaque: 1}, 12 * second},
		"an idle connection":    {drain.Load{Opaque: 1}, 5 * second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, grace30, drain.Config{}, func(w *world) {
				w.set(func() { w.load = c.load })
				w.Terminate(drain.TriggerSignal)
				w.after(4*second, func() { w.load.LastOpaqueArrival = time.Now() })
				w.after(12*second, func() { w.load.Arriving, w.load.Unclear = false, 0 })
				report := w.finish()
				w.expectOnce("stop", c.stop)
				assert.InDelta(t, 4, *report.LastArrivalSeconds, 0.01)
				assert.Empty(t, report.Advice)
			})
		})
	}
}

func TestClientsThatAreStillBusyAtTheLimitGetAdviceOnlyIfItWouldHelp(t *testing.T) {
	for name, c := range map[string]struct {
		opaque   int
		counters drain.Counters
		outcome  drain.Outcome
		code     string
	}{
		"new connections":                 {0, drain.Counters{}, drain.OutcomeUnknown, "raise_grace"},
		"kept ones, and a graceful app":   {0, drain.Counters{PersistentClients: 3}, drain.OutcomeUnknown, ""},
		"kept ones, which lost requests":  {0, drain.Counters{PersistentClients: 3, Cut: 2}, drain.OutcomeCut, "use_relay"},
		"kept ones, and no capture rules": {0, drain.Counters{PersistentClients: 3, Capture: drain.CaptureMissing}, drain.OutcomeUnknown, "use_relay"},
		"relayed TLS":                     {3, drain.Counters{}, drain.OutcomeUnknown, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, grace30, drain.Config{}, func(w *world) {
				c.counters.Observed = drain.ObservedConnections
				w.set(func() { w.watched, w.load.Arriving, w.load.Opaque = c.counters, true, c.opaque })
				w.Terminate(drain.TriggerSignal)
				report := w.finish()
				w.expectOnce("stop", 24*second)
				assert.Equal(t, c.outcome, report.Outcome)
				assert.Equal(t, c.counters.PersistentClients, report.PersistentClients)
				adviceIs(t, report, c.code)
			})
		})
	}
}

func TestTheCountersDecideTheOutcomeAndAdviceOfAQuietDrain(t *testing.T) {
	for _, c := range []struct {
		counters drain.Counters
		outcome  drain.Outcome
		code     string
	}{
		{drain.Counters{Unsure: true}, drain.OutcomeUnknown, ""},
		{drain.Counters{LateConnections: 1}, drain.OutcomeUnknown, "late_connections"},
		{drain.Counters{LateConnections: 1, Probed: true}, drain.OutcomeClean, ""},
		{drain.Counters{LateConnections: 5, Probed: true}, drain.OutcomeUnknown, "late_connections"},
		{drain.Counters{BypassConnections: 7}, drain.OutcomeClean, "relay_bypassed"},
		{drain.Counters{Unlistened: "8080"}, drain.OutcomeClean, "check_watch_port"},
		{drain.Counters{Unwatchable: "no netlink"}, drain.OutcomeClean, "watch_unavailable"},
		{drain.Counters{ServerErrors: 4}, drain.OutcomeClean, ""},
		{drain.Counters{ServerErrors: 4, NewServerErrors: true}, drain.OutcomeCut, "hold_backend"},
	} {
		inWorld(t, drain.Settings{}, drain.Config{}, func(w *world) {
			c.counters.Observed = drain.ObservedConnections
			w.set(func() { w.watched = c.counters })
			w.Terminate(drain.TriggerSignal)
			report := w.finish()
			w.expectOnce("stop", 5*second)
			assert.Equal(t, c.outcome, report.Outcome)
			assert.Equal(t, []uint64{c.counters.BypassConnections, c.counters.ServerErrors}, []uint64{report.BypassConnections, report.ServerErrors})
			adviceIs(t, report, c.code)
		})
	}
}

func TestADeadlockedAppIsNotGivenTheAdviceToRaiseTheGrace(t *testing.T) {
	for name, evidence := range map[string]func(*world){
		"its probes time out":           func(w *world) { w.failingSince = time.Now().Add(-20 * second) },
		"later requests are not served": func(w *world) { w.load.InFlight, w.load.LastOpaqueArrival = 5, time.Now() },
	} {
		for _, stopTakes := range []time.Duration{0, never} {
			t.Run(name, func(t *testing.T) {
				inWorld(t, grace30, drain.Config{}, func(w *world) {
					w.set(func() { w.load.InFlight, w.stopTakes = 1, stopTakes })
					w.Terminate(drain.TriggerSignal)
					w.after(second, func() { evidence(w) })
					adviceIs(t, w.finish(), "check_deadlock")
				})
			})
		}
	}
}
