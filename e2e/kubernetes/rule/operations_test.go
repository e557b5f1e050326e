package rule_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

const waitTimeout, pollPeriod = 2 * time.Minute, 500 * time.Millisecond

func (r *trial) awaitReport(fields, want string) {
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		got, _ := r.Try("", "get", "drainreport", "deployment-web", "-o", "jsonpath="+fields)
		assert.Equal(t, want, got)
	}, waitTimeout, pollPeriod)
}

// kill ends a container's first process, as the kernel would for want of memory.
func kill(t *testing.T, pod cluster.Pod, container string) {
	_, id, _ := strings.Cut(pod.Container(container).ContainerID, "://")
	require.Len(t, id, 64)
	output, err := cluster.OnNode(t, "runc", "--root", "/run/containerd/runc/k8s.io", "kill", id, "KILL").CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// releasedChart returns the folder of the last release's chart, and the arguments that give it that release's images.
func releasedChart(t *testing.T) (folder string, images []string) {
	const release = "f451273"
	checkout := t.TempDir()
	run := func(dir, script string) {
		cmd := exec.Command("sh", "-ec", script, checkout)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	run(product.Root(t), `git archive `+release+` | tar -x -C "$0"`)
	run(checkout, `export CGO_ENABLED=0; go build -trimpath -o shutdownproxy ./cmd/shutdownproxy; go -C controller build -trimpath -o ../shutdownproxy-controller .`)
	image := func(name string) string { return cluster.Image(t, "released-"+name, filepath.Join(checkout, name)) }
	return filepath.Join(checkout, chart.Folder), []string{"--set", "image=" + image("shutdownproxy") + ",controller.image=" + image(chart.Controller)}
}

func TestOperatingTheChartLosesNothing(t *testing.T) {
	tier.FullOnly(t)
	folder, images := releasedChart(t)
	release := chart.New(t)
	require.NoError(t, release.TryUpgrade(folder, append(images, "--install")...))
	release.AwaitServing()
	r := newTrial(t, withLabel)
	// That release injects only a pod whose Service is there already.
	_, service, _ := strings.Cut(sampleApp(t).alone().manifest(t), "---")
	r.Apply(service)
	r.Apply(sampleApp(t).alone().manifest(t))
	r.AwaitReady("web", 1)
	r.address = r.Service("web")
	r.Roll("web")
	r.awaitReport("{.status.shutdowns}", "1")
	losesNothing := func(what string, load wire.Load, change func()) {
		load.Address = r.address
		stop := r.StartLoad(load)
		change()
		result := stop()
		t.Logf("%s: lost %d of %d", what, result.Lost(), result.Lost()+result.Served())
		assert.Zero(t, result.Lost(), "%s: %v", what, result)
	}

	losesNothing("upgrading", keepAlive, func() {
		_, err := cluster.Kubectl(t, "", "apply", "--server-side", "--force-conflicts", "-f", filepath.Join(product.Root(t), chart.Folder, "crds"))
		require.NoError(t, err)
		release.Upgrade(chart.Images(t)...)
		release.AwaitServing()
	})
	losesNothing("replacing the pod that the old release injected", wire.Load{Dialling: 4}, func() { r.pod = r.Roll("web").New[0] })
	r.awaitReport("{.status.shutdowns} {.status.pods.injected} {.status.pods.rulesMissing}", "2 1 0")

	losesNothing("killing the agent", keepAlive, func() {
		agent := release.AwaitReady(chart.Agent, 1)[0]
		kill(t, agent, "agent")
		release.AwaitPod("restarted", agent.Name(), func(p cluster.Pod) bool { return p.Container("agent").RestartCount == 1 && p.Ready() })
		r.pod = r.Roll("web").New[0]
	})

	// These go to the pod itself, since it is the Service's only one, and is unready until its sidecar is back.
	stop := r.StartLoad(wire.Load{Address: r.pod.Status.PodIP + ":8080", KeepAlive: 8, Dialling: 4})
	kill(t, r.pod, "shutdownproxy")
	r.AwaitPod("ready again", r.pod.Name(), func(p cluster.Pod) bool { return p.Container("shutdownproxy").RestartCount == 1 && p.Ready() })
	result := stop()
	t.Logf("killing the sidecar: %v", result)
	assert.LessOrEqual(t, result.Lost(), 8+4, "each client had one connection at most")
	r.awaitService("http")

	losesNothing("uninstalling", keepAlive, func() {
		release.Uninstall()
		release.AwaitPods("there", chart.Agent, 0, func(p cluster.Pod) bool { return !p.Gone })
		assert.Empty(t, r.Roll("web").New[0].Status.InitContainerStatuses)
	})
}

func TestEveryFreshPodIsCapturedBeforeItIsReady(t *testing.T) {
	tier.FullOnly(t)
	release := chart.Install(t)
	agent := release.AwaitReady(chart.Agent, 1)[0].Name()
	const lanes, appliesInEach = 5, 10
	for lane := range lanes {
		t.Run(strconv.Itoa(lane), func(t *testing.T) {
			t.Parallel()
			r := newTrial(t, withLabel)
			log := release.For(t).Follow(agent, "agent")
			for i := range appliesInEach {
				// The manifest has its Deployment before its Service.
				name := fmt.Sprint("web", i)
				r.Apply(strings.ReplaceAll(sampleApp(t).alone().manifest(t), ": web}", ": "+name+"}"))
				pod := r.AwaitReady(name, 1)[0]
				ready := r.FirstSeen("ready", pod.Name(), cluster.Pod.Ready).SeenAt
				assert.Positive(t, ready.Sub(log.AwaitText(`rules","namespace":"`+r.Name+`","pod":"`+pod.Name()).Time), pod.Name())
				r.Kubectl("delete", "deployment", name, "--wait=false")
			}
		})
	}
}

// BenchmarkAgent measures the agent for a minute, on a node with 110 injected pods.
func BenchmarkAgent(b *testing.B) {
	const pods, window = 110, time.Minute
	chart.Install(b, "--set", "controller.replicas=1")
	ns := cluster.NewNamespace(b)
	chart.Label(ns, "enabled")
	ns.Apply(sampleApp(b).alone().manifest(b))
	for replicas := 22; replicas <= pods; replicas += 22 {
		ns.Kubectl("scale", "deployment", "web", fmt.Sprint("--replicas=", replicas))
		ns.AwaitReady("web", replicas)
	}
	number := func(script string) float64 {
		text, err := cluster.OnNode(b, "sh", "-c", "cd /proc/$(pgrep -f '^/"+chart.Controller+" --node-agent') && "+script).Output()
		require.NoError(b, err)
		n, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		require.NoError(b, err)
		return n
	}
	require.InDelta(b, pods, number(`ls -l fd | grep -c 'net:\['`), 0, "the networks that it holds")
	const cpuNanoseconds = `cat task/*/schedstat | awk '{sum += $1} END {printf "%.0f", sum}'`
	before := number(cpuNanoseconds)
	time.Sleep(window)
	b.ReportMetric((number(cpuNanoseconds)-before)/float64(window)*1000, "millicores")
	for field, unit := range map[string]string{"RssAnon": "private-MB", "VmRSS": "resident-MB"} {
		b.ReportMetric(number(`awk '/^`+field+`/ {print $2}' status`)*1024/1e6, unit)
	}
}
