package controller_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
)

const workloads, podsOfEach = 250, 20

// A Service stands for each workload too, since Kubernetes makes a Deployment's pods at only 20 a second. No node runs the pods.
const (
	scaleService = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app-%[1]d"},
"spec": {"clusterIP": "None", "selector": {"team": "one", "workload": "app-%[1]d"}, "ports": [{"port": 80, "targetPort": 8080}]}}`
	scalePod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "%[1]s-", "labels": {"team": "one", "workload": "%[1]s"},
"ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": "%[1]s", "uid": "%[2]s", "controller": true}]},
"spec": {"schedulerName": "none", "containers": [{"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 8080}], "env": [%[3]s],
"readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}}, "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
"resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}, "securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false,
"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}]}}`
)

// BenchmarkFiveThousandPods creates them one after another in one namespace, and then restarts the controller among them.
func BenchmarkFiveThousandPods(b *testing.B) {
	c := install(b)
	ns := protectedNamespace(b)
	var manifests, variables []string
	for i := range workloads {
		manifests = append(manifests, fmt.Sprintf(scaleService, i))
	}
	for i := range 30 {
		variables = append(variables, fmt.Sprintf(`{"name": "SETTING_%d", "value": "%040d"}`, i, i))
	}
	create := func(manifests []string) string {
		made, err := ns.Try(strings.Join(manifests, "\n"), "create", "--validate=false", "-o", `jsonpath={.metadata.name} {.metadata.uid}{"\n"}`, "-f", "-")
		require.NoError(b, err)
		return made
	}
	var pods []string
	for service := range strings.Lines(create(manifests)) {
		words := strings.Fields(service)
		for range podsOfEach {
			pods = append(pods, fmt.Sprintf(scalePod, words[0], words[1], strings.Join(variables, ", ")))
		}
	}
	create(pods)

	scrapes, err := c.scrapes()
	require.NoError(b, err)
	var injected float64
	for _, scrape := range scrapes {
		injected += sample(scrape, `shutdownproxy_controller_admissions_total{result="capture"}`)
	}
	require.InDelta(b, workloads*podsOfEach, injected, 0)
	b.ReportMetric(p99(strings.Join(scrapes, ""), `shutdownproxy_controller_admission_seconds_bucket{`), "p99-bucket-ms")
	server, err := cluster.Kubectl(b, "", "get", "--raw", "/metrics")
	require.NoError(b, err)
	b.ReportMetric(p99(server, `apiserver_admission_webhook_admission_duration_seconds_bucket{name="pods.shutdownproxy.github.io",`), "apiserver-p99-bucket-ms")
	b.ReportMetric(c.peakMemory(), "peak-MB")

	c.Kubectl("delete", "pods", "--selector", "app="+name)
	c.AwaitServing()
	assert.Len(b, strings.Fields(ns.Kubectl("get", "drainreports", "-o", "name")), workloads)
	b.ReportMetric(c.peakMemory(), "restart-peak-MB")
}

// p99 is the upper bound, in milliseconds, of the first bucket that holds 99% of a histogram's samples.
func p99(scrape, prefix string) float64 {
	counts, total := map[float64]float64{}, 0.0
	for _, match := range regexp.MustCompile(regexp.QuoteMeta(prefix)+`.*le="(.+)"} (\S+)`).FindAllStringSubmatch(scrape, -1) {
		bound, _ := strconv.ParseFloat(match[1], 64) // Prometheus wrote both.
		count, _ := strconv.ParseFloat(match[2], 64)
		counts[bound] += count
		total = max(total, counts[bound])
	}
	least := -1.0
	for bound, count := range counts {
		if count >= .99*total && (least < 0 || bound < least) {
			least = bound
		}
	}
	return least * 1000
}

// peakMemory is the most that any replica has had resident, which only the node knows.
func (c *controller) peakMemory() (megabytes float64) {
	status, err := cluster.OnNode(c.t, "sh", "-c", `for pid in $(pgrep -f '^/`+name+` --name'); do grep VmHWM /proc/$pid/status; done`).Output()
	require.NoError(c.t, err)
	for line := range strings.Lines(string(status)) {
		kibibytes, err := strconv.ParseFloat(strings.Fields(line)[1], 64)
		require.NoError(c.t, err)
		megabytes = max(megabytes, kibibytes*1024/1e6)
	}
	require.Positive(c.t, megabytes)
	return megabytes
}
