package kubernetes_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

var withSleep = withAppField("lifecycle: {preStop: {sleep: {seconds: 5}}}")

// rollWith returns what the clients saw and, for a watch, the old pods' reports.
func rollWith(t *testing.T, e example, clients wire.Load, edits ...[2]string) (result wire.LoadResult, reports []cluster.Record) {
	ns := cluster.NewNamespace(t)
	ns.Apply(e.manifest(t, edits...))
	var logs []*cluster.Log
	for _, pod := range ns.AwaitReady("web", 2) {
		if e == asWatch {
			logs = append(logs, ns.Follow(pod.Name(), e.proxyContainer()))
		}
	}
	clients.Address = ns.Service("web")
	stop := ns.StartLoad(clients)
	rollout := ns.Roll("web")
	result = stop()
	t.Logf("old pods gone after %.1f s\n%s", rollout.Done.Seconds(), result)
	assert.Positive(t, servedByAny(result.HTTP, rollout.Old))
	for _, log := range logs {
		reports = append(reports, log.Await(reportMessage))
		t.Log(reports[len(reports)-1].Text)
	}
	return result, reports
}

func TestAWatchedRolloutLosesNothingOfClientsThatDial(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	clients := wire.Load{Dialling: 8, Lengthy: 24}
	t.Run("watch", func(t *testing.T) {
		t.Parallel()
		result, reports := rollWith(t, asWatch, clients)
		assert.Zero(t, result.Lost())
		for _, report := range reports {
			assert.Equal(t, "clean", report.Fields["outcome"], report.Text)
		}
	})
	t.Run("sleep 5", func(t *testing.T) {
		t.Parallel()
		result, _ := rollWith(t, asPlainApp, clients, withSleep)
		assert.Positive(t, result.Lost())
	})
}

// A kept connection loses a request if it has one when its app stops. Clients that are always in a request
// make the comparison with a sleep certain. For those that pause, it is luck, so only the bound is checked.
func TestAWatchedRolloutLosesNoMoreOfPersistentClientsThanASleep(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	t.Run("always in a request", func(t *testing.T) {
		t.Parallel()
		clients := wire.Load{Slow: 4}
		slept, _ := rollWith(t, asPlainApp, clients, withSleep)
		watched, reports := rollWith(t, asWatch, clients)
		t.Logf("the sleep lost %d, and the watch %d", slept.Lost(), watched.Lost())
		assert.GreaterOrEqual(t, slept.Lost(), clients.Slow)
		assert.LessOrEqual(t, watched.Lost(), clients.Slow, "it breaks each connection once")
		assert.True(t, slices.ContainsFunc(reports, func(report cluster.Record) bool { return report.Fields["outcome"] != "clean" }))
	})
	t.Run("in bursts", func(t *testing.T) {
		t.Parallel()
		clients := wire.Load{Bursting: 12}
		watched, reports := rollWith(t, asWatch, clients)
		assert.LessOrEqual(t, watched.Lost(), clients.Bursting, "it breaks each connection once")
		assert.True(t, slices.ContainsFunc(reports, func(report cluster.Record) bool { return report.Fields["outcome"] != "clean" }))
	})
}

func TestAWatchedPodOutlastsLaggingRoutingAndThenLeaves(t *testing.T) {
	t.Parallel()
	for name, edits := range map[string][][2]string{
		"as it stands": nil,
		// The kubelet goes on with this probe through the drain.
		"readiness on the app": {{"{path: /readyz, port: 9740}", "{path: /healthz, port: 8080}"}},
	} {
		t.Run(name, func(t *testing.T) {
			if edits == nil {
				tier.FullOnly(t)
			}
			t.Parallel()
			const lag = 15 * time.Second
			p := startUncalledPod(t, asWatch, edits...)
			// The clients go straight to the pod, as those of a router that has not heard.
			stop := p.StartLoad(wire.Load{Address: strings.TrimPrefix(p.traffic, "http://"), Dialling: 4})
			p.deleteAndSeeDrain()
			time.Sleep(lag)
			assert.Zero(t, stop().Lost())

			assertCleanReport(t, p.proxyLog, 1)
			report := p.proxyLog.Await(reportMessage)
			t.Log(report.Text)
			last, drained := report.Fields["last_arrival_seconds"].(float64), report.Fields["drain_seconds"].(float64)
			assert.Greater(t, last, lag.Seconds()-1)
			assert.Less(t, drained, 23.5, "it did not wait for its limit")
			t.Logf("the app had gone %.2f s after its last request", drained+report.Fields["stop_seconds"].(float64)-last)
			assertAllExitedWell(t, asWatch, p.AwaitGone(p.name))
		})
	}
}

func TestASidecarsCrashesDoNotRestartAHealthyApp(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	// The kubelet waits 0, 10 and 20 s before these restarts, which is longer than a liveness probe allows.
	const crashes = 3
	forEachExample(t, []example{asWatch, asNativeSidecar}, func(t *testing.T, e example) {
		killer := cluster.Image(t, "app-and-kill", cluster.AppProgram(t), cluster.Program(t, "kill", "e2e/internal/cluster/kill"))
		p := startLonePod(t, e, [2]string{cluster.AppImage(t), killer})
		for crash := range crashes {
			var wait func() wire.Reply
			if e == asWatch {
				wait = p.Start(wire.Request{Method: http.MethodPost, URL: p.traffic + "/echo?delay=8s", Body: "payload"})
			}
			p.Kubectl("exec", p.name, "-c", "app", "--", "/kill", "shutdownproxy")
			if wait != nil {
				assertEchoed(t, wait())
			}
			pod := p.AwaitPod("ready with a new sidecar", p.name, func(pod cluster.Pod) bool {
				return pod.Container("shutdownproxy").RestartCount == crash+1 && pod.Ready()
			})
			require.Zero(t, pod.Container("app").RestartCount)
		}
		assert.Empty(t, p.appLog.SoFar(signalledMessage))
	})
}
