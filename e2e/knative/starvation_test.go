package knative_test

import (
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
)

// The columns are the mean, the deviation and the most.
var longestLatency = regexp.MustCompile(`Latency\s+\S+\s+\S+\s+(\S+)`)

// startWrk runs on the node, as the kubelet's probes do. A client in a pod would itself be starved.
func startWrk(t *testing.T, all *sync.WaitGroup, connections int, args ...string) (longest func() time.Duration) {
	cmd := cluster.OnNode(t, append([]string{"wrk", "--threads=1", "--duration=15s", "--timeout=15s", "--connections=" + strconv.Itoa(connections)}, args...)...)
	var printed []byte
	var err error
	all.Go(func() { printed, err = cmd.CombinedOutput() })
	return func() time.Duration {
		require.NoError(t, err, "%s", printed)
		latency, err := time.ParseDuration(string(longestLatency.FindSubmatch(printed)[1]))
		require.NoError(t, err)
		return latency
	}
}

// With no CPU request a container has the least weight that there is, which the relay and the app then share.
func TestOnASaturatedNodeTheExamplesCPURequestKeepsLivenessPassing(t *testing.T) {
	ns := newNamespace(t)
	start := func(name string, f form, cpu string, edits ...string) *service {
		s := &service{form: f, ns: ns, name: name, port: http1}
		s.apply(t, append(edits, "cpu: 10m", "cpu: "+cpu, "  template:\n", "  template:\n    metadata: {annotations: {autoscaling.knative.dev/min-scale: '1', autoscaling.knative.dev/max-scale: '1'}}\n")...)
		return s
	}
	// These must not be restarted while they are measured.
	lenient := []string{"failureThreshold: 3", "failureThreshold: 100"}
	services := []*service{start("alone-unstated", alone, "0", lenient...), start("wrapper-unstated", wrapper, "0", lenient...), start("wrapper-100m", wrapper, "100m")}
	for _, s := range services {
		s.awaitServing(1)
	}
	var running sync.WaitGroup
	var probes []func() time.Duration
	for _, s := range services {
		startWrk(t, &running, 200, "--header=Host: "+s.host(), "http://"+cluster.NodeIP+"/")
		probes = append(probes, startWrk(t, &running, 1, "--header=Connection: close", "http://"+s.pods[0].Status.PodIP+":8080/healthz"))
	}
	running.Wait()
	for i, s := range services {
		t.Logf("%s: the slowest probe took %v", s.name, probes[i]())
	}
	assert.Less(t, 2*probes[2](), probes[1]())
	assert.Zero(t, ns.AwaitPod("ready", services[2].pods[0].Name(), cluster.Pod.Ready).Container("app").RestartCount)
}
