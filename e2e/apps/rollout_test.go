package apps_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	// More than --quiet auto needs to learn the traffic's rhythm.
	warmUpRequests = 40
	// The default --min-wait, and time for a busy machine to notice its end.
	minWaitSeconds = 5 + 0.5
	// Of the 40 requests a second that are asked for. It is more than the 16 by which --quiet auto knows a busy pod.
	busyRate = 20
)

func forEachRollout(t *testing.T, test func(*testing.T, server, time.Duration)) {
	t.Parallel()
	for _, s := range servers() {
		// One lag is within the default --min-wait; only the traffic itself can reveal the other.
		for _, lag := range []time.Duration{3 * time.Second, 15 * time.Second} {
			t.Run(fmt.Sprintf("%s, routing lags %v", s.name, lag), func(t *testing.T) {
				if lag > 5*time.Second && s.recipe != "nginx" {
					tier.FullOnly(t)
				}
				t.Parallel()
				test(t, s, lag)
			})
		}
	}
}

// replace stops old under load, and moves the routing to its successor only after lag.
func replace(t *testing.T, s server, old, successor pod, lag time.Duration) load.Audit {
	traffic := startTraffic(t, old.address)
	old.Await("the load to start", func() bool { return traffic.answered.Load() >= warmUpRequests })
	require.Equal(t, s.keepsAlive, traffic.kept.Load() > 0, "connections are reused")

	old.Signal(s.stopSignal)
	time.Sleep(lag)
	// Starved clients may have thinned out just now, and a pod rightly waits long for thin traffic.
	successor.Await("a busy second", func() bool { return traffic.begunSince(time.Now().Add(-time.Second)) >= busyRate })
	traffic.Route(successor.address)
	old.Wait()
	// Each client then uses any connection that it still had to the old pod.
	goal := traffic.answered.Load() + warmUpRequests
	successor.Await("the load to move", func() bool { return traffic.answered.Load() >= goal })
	traffic.Stop()

	// nginx records a request after answering it, so a record is complete only once its server has gone.
	successor.Signal(s.stopSignal)
	successor.Wait()
	require.NotEmpty(t, old.record(t))
	require.NotEmpty(t, successor.record(t))
	audit := load.NewAudit(traffic.Events(), append(old.record(t), successor.record(t)...))
	t.Log(audit)
	return audit
}

func TestAWrappedServerLosesNoRequestAndLeavesSoonAfterItsTraffic(t *testing.T) {
	forEachRollout(t, func(t *testing.T, s server, lag time.Duration) {
		// The wait for a busy second prolongs the lag, and must not take it past the drain's limit.
		successor, old := s.startBare(t), s.startWrapped(t, local.Config{Flags: []string{"--grace", (2 * testproc.Timeout).String()}})
		audit := replace(t, s, old, successor, lag)
		assert.Zero(t, audit.Failed, audit.Causes)
		assert.Zero(t, audit.RunTwice)
		assert.Empty(t, old.Leftovers(), "processes that outlived shutdownproxy")

		report := old.proxy.Report()
		assert.Equal(t, "clean", report.Outcome)
		assert.Zero(t, report.RequestsCut)
		assert.Len(t, old.record(t), report.RequestsTotal, "the report counts what the app ran")
		assert.Equal(t, new(old.Wait()), report.ExitCode)
		require.NotNil(t, report.LastArrivalSeconds)
		last := *report.LastArrivalSeconds
		assert.Greater(t, last, lag.Seconds()-1, "requests came throughout the lag")
		assert.LessOrEqual(t, report.DrainSeconds, max(last+2, minWaitSeconds))
		t.Logf("last request at %.2fs, drained at %.2fs, app gone %.2fs later with code %d", last, report.DrainSeconds, report.StopSeconds, old.Wait())
	})
}

func TestABareServerLosesRequests(t *testing.T) {
	forEachRollout(t, func(t *testing.T, s server, lag time.Duration) {
		successor, old := s.startBare(t), s.startBare(t)
		assert.Positive(t, replace(t, s, old, successor, lag).Failed)
	})
}
