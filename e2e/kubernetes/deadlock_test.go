package kubernetes_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

// This test has the node to itself: its 20 s include the kubelet's restart of the container, which the others' pods would slow.
func TestADeadlockedAppIsServingAgainLongBeforeItsGracePeriodEnds(t *testing.T) {
	forEachExample(t, []example{asSidecar, asNativeSidecar, asWrapper, asWatch, asPreStopTarget}, func(t *testing.T, e example) {
		if e != asNativeSidecar {
			tier.FullOnly(t)
		}
		p := startLonePod(t, e, withGrace("300")...)
		assert.Less(t, p.deadlockAndRecover(), 20*time.Second)
		if e == asWrapper {
			assert.Regexp(t, `(?s)Last State:.*Message:.*stalled.*Exit Code: +137`, p.Kubectl("describe", "pod", p.name))
		}
		p.assertOneRestartThenACleanDeletion()
	})
}

func TestASlowStartingReplacementIsLeftAlone(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	forEachExample(t, []example{asSidecar, asWrapper}, func(t *testing.T, e example) {
		// Longer than the stall timeout and the liveness probe's failure threshold.
		p := startLonePod(t, e, withGrace("300", withAppField("args: [-start-delay=12s]"))...)
		assert.Greater(t, p.deadlockAndRecover(), 12*time.Second)
		p.assertOneRestartThenACleanDeletion()
	})
}

func TestADeadlockedAppWithoutShutdownproxySitsOutItsGracePeriod(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	assert.Greater(t, startLonePod(t, asPlainApp).deadlockAndRecover(), 30*time.Second)
}

// deadlockAndRecover returns how long the Service gave no answer.
func (p *lonePod) deadlockAndRecover() time.Duration {
	p.t.Helper()
	deadlocked := p.Do(wire.Request{Method: http.MethodPost, URL: p.service + "/deadlock"})
	require.Equal(p.t, http.StatusOK, deadlocked.Status, deadlocked.Error)
	recovered := p.AwaitOK(p.service + "/")
	require.Equal(p.t, p.name, recovered.ServedBy)
	outage := recovered.Ended.Sub(deadlocked.Ended)
	p.t.Logf("serving again after %.1f s", outage.Seconds())
	return outage
}

func (p *lonePod) assertOneRestartThenACleanDeletion() {
	t := p.t
	stalled := p.proxyLog.Await(reportMessage)
	assert.Equal(t, "stalled", stalled.Fields["outcome"], stalled.Text)
	p.AwaitPod("ready again", p.name, func(pod cluster.Pod) bool { return pod.Container("app").RestartCount > 0 && pod.Ready() })
	p.followLogs()
	assert.Empty(t, p.appLog.SoFar(signalledMessage))

	if p.example == asPreStopTarget { // It has no promise for requests.
		p.Delete(p.name)
	} else {
		wait := p.startSlowRequest("8s")
		p.Delete(p.name)
		assertEchoed(t, wait())
	}

	assert.Len(t, p.appLog.All(signalledMessage), 1)
	gone := p.AwaitGone(p.name)
	assertAllExitedWell(t, p.example, gone)
	assert.Equal(t, 1, gone.Container("app").RestartCount)
	if p.example == asWrapper {
		assertCleanReport(t, p.proxyLog, 1)
	} else {
		assertCleanReport(t, p.proxyLog, 2)
		assert.Zero(t, gone.Container("shutdownproxy").RestartCount)
	}
	assert.Empty(t, p.Events("FailedPreStopHook"))
}
