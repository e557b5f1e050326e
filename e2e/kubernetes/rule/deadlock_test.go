package rule_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestTheAgentKillsOnlyADeadlockedApp(t *testing.T) {
	tier.FullOnly(t)
	chart.Install(t)
	t.Run("a deadlocked app serves again within 15 s of the verdict", func(t *testing.T) {
		t.Parallel()
		took := newTrial(t, withLabel).start(sampleApp(t).alone().withGrace(300)).deadlock()
		assert.Positive(t, took.sinceVerdict)
		assert.Less(t, took.sinceVerdict, 15*time.Second)
	})
	t.Run("a healthy app may sleep in its clean-up", func(t *testing.T) {
		t.Parallel()
		r := newTrial(t, withLabel).start(gracefulApp(t, "-clean-up=40s").alone().withGrace(300))
		r.Delete(r.pod.Name())
		assert.Contains(t, r.AwaitGone(r.pod.Name()).Container("app").State.Terminated.Message, "finished")
	})
	t.Run("so may one whose image is being changed", func(t *testing.T) {
		t.Parallel()
		r := newTrial(t, withLabel).start(gracefulApp(t, "-clean-up=40s").alone().withGrace(300))
		r.Kubectl("set", "image", "pod/"+r.pod.Name(), "app=e2e.test/another")
		assert.Contains(t, r.awaitEndOfRun("app").Message, "finished")
	})
	t.Run("an app that fails liveness may go on working", func(t *testing.T) {
		t.Parallel()
		r := newTrial(t, withLabel).start(gracefulApp(t, "-clean-up=40s", "-works").alone().withGrace(300))
		r.AwaitOK("http://" + r.address + "/fail")
		assert.Contains(t, r.awaitEndOfRun("app").Message, "finished")
	})
}

func (r *trial) awaitEndOfRun(container string) (end *cluster.Termination) {
	r.AwaitPod("restarted", r.pod.Name(), func(p cluster.Pod) bool {
		end = p.Container(container).LastState.Terminated
		return end != nil
	})
	return end
}

func TestInjectAloneHandlesRestarts(t *testing.T) {
	tier.FullOnly(t)
	chart.Exclude(t)
	t.Run("--supervise kills a deadlocked app soon after its probe allows", func(t *testing.T) {
		t.Parallel()
		const allowed = 3 * 10 * time.Second
		took := newTrial(t, supervised).start(sampleApp(t).alone().withGrace(300)).deadlock()
		assert.Less(t, took.sinceDeadlock, allowed+10*time.Second)
	})
	t.Run("one container's restart does not disturb the other", func(t *testing.T) {
		t.Parallel()
		front, back := sampleApp(t), nginxAndBackend(t).Containers[1]
		front.Name = "front"
		r := newTrial(t, withInit).start(workload{Containers: []container{front, back}})
		r.awaitService("http")
		stop := r.StartLoad(wire.Load{Address: r.pod.Status.PodIP + ":8080", KeepAlive: 4, WebSocket: 2})
		require.Equal(t, http.StatusOK, r.Do(wire.Request{Method: http.MethodPost, URL: "http://" + r.pod.Status.PodIP + ":3000/fail"}).Status)

		pod := r.AwaitPod("ready again", r.pod.Name(), func(p cluster.Pod) bool { return p.Container("app").RestartCount == 1 && p.Ready() })

		result := stop()
		assert.Zero(t, result.Lost(), result)
		assert.Empty(t, result.Ends)
		assert.Zero(t, pod.Container("front").RestartCount+pod.Container("shutdownproxy").RestartCount)
		assert.NotContains(t, r.Kubectl("logs", pod.Name(), "-c", "shutdownproxy"), "draining")
	})
}
