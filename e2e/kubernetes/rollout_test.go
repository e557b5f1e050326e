package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestARolloutUnderLoadLosesNothing(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	forEachExample(t, relayExamples, func(t *testing.T, e example) { assertLosslessRollout(t, e) })
}

func TestARolloutThatEndsStreamsEarlyLosesNothing(t *testing.T) {
	t.Parallel()
	assertLosslessRollout(t, asNativeSidecar, withProxyFlag("--stream-grace=1s"), withProxyFlag("--stream-spread=1s"))
}

func TestARolloutWithoutShutdownproxyLosesRequests(t *testing.T) {
	t.Parallel()
	for name, edits := range map[string][][2]string{
		"no hook": nil,
		"sleep 5": {withAppField("lifecycle: {preStop: {sleep: {seconds: 5}}}")},
	} {
		t.Run(name, func(t *testing.T) {
			if edits != nil {
				tier.FullOnly(t)
			}
			t.Parallel()
			ns := cluster.NewNamespace(t)
			ns.Apply(asPlainApp.manifest(t, edits...))
			ns.AwaitReady("web", 2)
			_, result := rollUnderLoad(t, ns)
			assert.Positive(t, result.HTTP.Lost())
			assert.Positive(t, result.WebSocket.Lost())
			// A gRPC client escapes if it was between calls, so four of them now and then all do.
		})
	}
}

func assertLosslessRollout(t *testing.T, e example, edits ...[2]string) {
	manifest := e.manifest(t, edits...)
	ns := cluster.NewNamespace(t)
	ns.Apply(manifest)
	var logs []*cluster.Log
	for _, pod := range ns.AwaitReady("web", 2) {
		logs = append(logs, ns.Follow(pod.Name(), e.proxyContainer()))
	}

	rollout, result := rollUnderLoad(t, ns)

	assert.Zero(t, result.Lost())
	for protocol, counters := range map[string]wire.Counters{"HTTP": result.HTTP, "gRPC": result.GRPC, "WebSocket": result.WebSocket} {
		assert.Positive(t, servedByAny(counters, rollout.Old), "%s served by the old pods", protocol)
		assert.Positive(t, servedByAny(counters, rollout.New), "%s served by the new pods", protocol)
	}
	for i, old := range rollout.Old {
		assertCleanReport(t, logs[i], 1)
		assertAllExitedWell(t, e, old)
	}
	assert.Empty(t, ns.Events("FailedPreStopHook"))
}

func rollUnderLoad(t *testing.T, ns *cluster.Namespace) (cluster.Rollout, wire.LoadResult) {
	t.Helper()
	stop := ns.StartLoad(cluster.MixedLoad(ns.Service("web")))
	rollout := ns.Roll("web")
	result := stop()
	t.Logf("new pods ready after %.1f s, old pods gone after %.1f s\n%s", rollout.Ready.Seconds(), rollout.Done.Seconds(), result)
	return rollout, result
}

func servedByAny(counters wire.Counters, pods []cluster.Pod) (count int) {
	for _, pod := range pods {
		count += counters.ServedBy[pod.Name()]
	}
	return count
}
