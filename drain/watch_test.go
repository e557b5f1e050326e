package drain_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const peer = "10.0.0.7"

// untilTheLimit drains watched traffic that never stops, with the limit at 24 s. It is busy until calmAt.
func untilTheLimit(t *testing.T, peers string, persistent uint64, calmAt time.Duration, check func(*world, drain.Report)) {
	inWorld(t, drain.Settings{Grace: new(30 * second)}, drain.Config{}, func(w *world) {
		w.set(func() {
			w.watched = drain.Counters{Observed: drain.ObservedConnections, PersistentClients: persistent}
			w.load.Peers = peers
		})
		w.Terminate(drain.TriggerSignal)
		w.request(calmAt)
		w.traffic(100*time.Millisecond, 23*second)
		assert.Equal(t, peers, w.Status().Peers)
		w.traffic(100*time.Millisecond, 3*second)
		check(w, w.finish())
	})
}

func TestPersistentClientsAreLeftInACalmMomentIfOneComesSoon(t *testing.T) {
	for _, c := range []struct {
		calmAt, stopAt time.Duration
		outcome        drain.Outcome
	}{
		{second, 24 * second, drain.OutcomeUnknown},
		{24*second + 400*time.Millisecond, 24*second + 400*time.Millisecond, drain.OutcomeUnknown},
		{time.Minute, 25 * second, drain.OutcomeCut},
	} {
		untilTheLimit(t, peer, 3, c.calmAt, func(w *world, report drain.Report) {
			w.expectOnce("stop", c.stopAt)
			assert.Equal(t, c.outcome, report.Outcome)
			assert.EqualValues(t, 3, report.PersistentClients)
			assert.Contains(t, report.Advice, "3 persistent connections from "+peer)
			assert.Contains(t, report.String(), `"advice":["use_relay"]`)
		})
	}
}

// releases returns, for requests in a rhythm from many first moments, when the app's hook was released, and how far into a period that was.
func releases(t *testing.T, period, takes time.Duration) (times, intoPeriod []time.Duration) {
	for first := time.Millisecond; first < period; first += period / 25 {
		inWorld(t, grace30, drain.Config{Sidecar: true}, func(w *world) {
			w.set(func() { w.load.Peers = peer })
			w.hook(drain.TriggerAppHook)
			for time.Sleep(first); len(w.times(string(drain.TriggerAppHook))) == 0; time.Sleep(period) {
				w.request(takes)
			}
			at := w.times(string(drain.TriggerAppHook))[0]
			times, intoPeriod = append(times, at), append(intoPeriod, (at-first)%period)
		})
	}
	return times, intoPeriod
}

func TestClientsThatComeInBurstsAreNotLeftJustBeforeTheNext(t *testing.T) {
	const period, takes, kubeletTakes = 1200 * time.Millisecond, 500 * time.Millisecond, 250 * time.Millisecond
	_, intoPeriod := releases(t, period, takes)
	assert.GreaterOrEqual(t, slices.Min(intoPeriod), takes)
	assert.Less(t, slices.Max(intoPeriod), period-kubeletTakes)
}

func TestACalmTooBriefForTheKubeletsSignalIsNotAimedAt(t *testing.T) {
	times, _ := releases(t, 125*time.Millisecond, 50*time.Millisecond)
	assert.Equal(t, 24*second, slices.Max(times))
}

func TestACalmIsNotPassedUpForOneThatWouldComeTooLate(t *testing.T) {
	const period, takes = 4 * second, 2 * second
	times, intoPeriod := releases(t, period, takes)
	for i, at := range times {
		atLimit := (intoPeriod[i] - (at - 24*second) + period) % period
		assert.True(t, atLimit < takes || at == 24*second, "the limit came %v into a period, and the release at %v", atLimit, at)
	}
}

func TestRelayedTrafficWaitsForNoCalm(t *testing.T) {
	untilTheLimit(t, "", 0, time.Minute, func(w *world, _ drain.Report) { w.expectOnce("stop", 24*second) })
}

func TestPeersThatHeldADrainToItsLimitAreNamed(t *testing.T) {
	untilTheLimit(t, peer, 0, second, func(_ *world, report drain.Report) {
		assert.Equal(t, drain.OutcomeUnknown, report.Outcome)
		assert.Contains(t, report.Advice, "They came from "+peer)
	})
}

func TestAWatchsCountersDecideTheOutcomeAndAdviceOfAQuietDrain(t *testing.T) {
	for _, c := range []struct {
		counters drain.Counters
		outcome  drain.Outcome
		code     string
	}{
		{drain.Counters{PersistentClients: 2}, drain.OutcomeClean, ""},
		{drain.Counters{Unsure: true}, drain.OutcomeUnknown, "requests_unseen"},
		{drain.Counters{LateConnections: 1}, drain.OutcomeUnknown, "late_connections"},
		{drain.Counters{BypassConnections: 7}, drain.OutcomeClean, "relay_bypassed"},
		{drain.Counters{Unlistened: "8080"}, drain.OutcomeClean, "check_watch_port"},
		{drain.Counters{Unwatchable: "no netlink"}, drain.OutcomeClean, "watch_unavailable"},
	} {
		inWorld(t, drain.Settings{}, drain.Config{}, func(w *world) {
			c.counters.Observed = drain.ObservedConnections
			w.set(func() { w.watched, w.load.Peers = c.counters, peer })
			w.Terminate(drain.TriggerSignal)
			w.traffic(50*time.Millisecond, second)
			report := w.finish()
			w.expectOnce("stop", 5*second)
			assert.Equal(t, c.outcome, report.Outcome)
			assert.Zero(t, report.PersistentClients, "they had stopped")
			assert.Equal(t, c.counters.BypassConnections, report.BypassConnections)
			if c.code == "" {
				assert.Empty(t, report.Advice)
			} else {
				assert.Contains(t, report.String(), `"advice":["`+c.code+`"]`)
			}
		})
	}
}

func TestSilenceCountsOnlyUpToTheLastLook(t *testing.T) {
	inWorld(t, drain.Settings{MinWait: new(second), Quiet: new(second)}, drain.Config{}, func(w *world) {
		w.set(func() { w.arrive(); w.load.AsOf = time.Now() })
		w.Terminate(drain.TriggerSignal)
		w.after(3*second, func() { w.load.AsOf = time.Now() })
		w.finish()
		w.expectOnce("stop", 3*second)
	})
}

func TestRareLooksAtABusyPodAreNotTakenForGapsInItsTraffic(t *testing.T) {
	// Traffic comes in every look, or in every third.
	for every, quiet := range map[int]time.Duration{1: second, 3: 8 * second} {
		inWorld(t, drain.Settings{MinWait: new(time.Duration(0))}, drain.Config{}, func(w *world) {
			for look := range 10 {
				time.Sleep(2 * second)
				w.set(func() {
					if w.load.AsOf = time.Now(); look%every == 0 {
						w.load.Arrivals, w.load.LastArrival = w.load.Arrivals+100, time.Now()
					}
				})
			}
			w.Terminate(drain.TriggerSignal)
			w.set(func() { w.load.AsOf = time.Time{} })
			w.finish()
			w.expectOnce("stop", quiet)
		})
	}
}
