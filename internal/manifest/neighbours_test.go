package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

const chartTestPod = `---
apiVersion: v1
kind: Pod
metadata: {name: web-test, labels: {app: web}}
spec:
  restartPolicy: Never
  containers:
    - {name: wget, image: busybox}
`

func TestAPodThatOnlySharesTheLabelsIsNotBehindTheService(t *testing.T) {
	byNumber := web(t, "targetPort: http", "targetPort: 8080")
	for name, c := range map[string]struct {
		text    string
		options options
	}{
		"a test pod, by name":   {web(t) + chartTestPod, options{}},
		"a worker, by name":     {web(t) + edit(t, chartTestPod, "Never", "Always"), options{}},
		"a test pod, by number": {byNumber + chartTestPod, options{AppPortEnv: "PORT"}},
	} {
		t.Run(name, func(t *testing.T) {
			findings := check(t, c.text)
			require.Len(t, findings, 1)
			assert.Equal(t, "Deployment/web", findings[0].Object)
			got, _ := inject(t, c.text, c.options)
			assert.Equal(t, 1, strings.Count(got, "--listen=none"))
		})
	}
	assert.Len(t, check(t, byNumber+edit(t, chartTestPod, "Never", "Always")), 2, "a server need not declare a port that is found by number")
}

func TestInjectWarnsOfAContainerThatStopsBeforeTheApp(t *testing.T) {
	_, notes := inject(t, web(t, podField, podField+"        - {name: php, image: php}\n"), options{})
	assert.Contains(t, notes, "container php is not held back")

	_, notes = inject(t, web(t, podField, inPod("initContainers: [{name: php, image: php, restartPolicy: Always}]")), options{})
	assert.Empty(t, notes)
}

// crowded is a pod of several containers, each given by its name and further fields, behind a Service.
func crowded(annotations, servicePorts string, containers ...string) string {
	text := "kind: Deployment\napiVersion: apps/v1\nmetadata: {name: web}\nspec:\n  template:\n    metadata:\n" + annotated(annotations) + "    spec:\n" + podField
	for _, c := range containers {
		text += "        - image: i\n          name: " + strings.ReplaceAll(c, " | ", "\n          ") + "\n"
	}
	return text + object("v1", "Service", "spec: {selector: {app: web}, ports: ["+servicePorts+"]}")
}

// holds says what delays each container's stop signal: the drain, a sleep's length, or nothing.
func holds(t *testing.T, text string) string {
	t.Helper()
	_, set, err := load(text)
	require.NoError(t, err)
	var all []string
	for _, c := range set.Workloads[0].RegularContainers() {
		hold := c.PreStopSleep().String()
		if hook, _ := c.PreStop(); hook.IsHook() || strings.Contains(asJSON(c.Get("command")), "shutdownproxy") {
			hold = "drain"
		}
		all = append(all, hold)
	}
	return strings.Join(all, " ")
}

const (
	servesHTTP    = " | ports: [{name: http, containerPort: 8080}]"
	servesMetrics = " | ports: [{name: metrics, containerPort: 9100}]"
)

func sleeps(seconds int) string {
	return fmt.Sprintf(" | lifecycle: |   preStop: |     exec: |       command: [/bin/sleep, '%d']", seconds)
}

func TestWhateverMayServeTheTrafficIsHeld(t *testing.T) {
	const both, byDefault = "{port: 8080}, {port: 9100}", "kubectl.kubernetes.io/default-container: a"
	for name, c := range map[string]struct{ text, want string }{
		"no ports, beside an exporter":   {crowded("", both, "exporter"+servesMetrics, "b"), "0s drain"},
		"an exporter's unnamed port":     {crowded("", both, "exporter | ports: [{containerPort: 9100}]", "b"), "0s drain"},
		"an exporter, with no Service":   {strings.Split(crowded("", "", "exporter"+servesMetrics, "b"), "---")[0], "0s drain"},
		"a default that is only scraped": {crowded(byDefault, both, "a"+servesMetrics, "b"+servesHTTP), "0s drain"},
		"a probe shows the port":         {crowded("", both, "a"+servesMetrics, "b | readinessProbe: {tcpSocket: {port: 8080}}"), "0s drain"},
		"either may have the port":       {crowded("", both, "a"+servesMetrics, "b"), "30s drain"},
		"a default among the possible":   {crowded(byDefault, "{port: 8080}", "b", "a"), "30s drain"},
		"two that serve":                 {crowded("", both, "a"+servesHTTP, "b | ports: [{containerPort: 9100}]"), "drain 30s"},
		"metrics are all there is":       {crowded("", "{port: 9100}", "a", "exporter"+servesMetrics), "0s drain"},
		"the user has said which":        {crowded("shutdownproxy/container: b", "{port: 8080}", "a", "b"), "0s drain"},
	} {
		t.Run(name, func(t *testing.T) {
			got, _ := inject(t, c.text, options{})
			assert.Equal(t, c.want, holds(t, got))
		})
	}
}

func TestCheckFindsAServerWhoseProtectionIsOnAnotherContainer(t *testing.T) {
	for _, server := range []string{"b", "b" + servesHTTP} {
		bare := crowded("", "{port: 9100}", "exporter"+servesMetrics+sleeps(5), server)
		wired, _ := inject(t, bare, options{})
		for rule, text := range map[string]string{"no-drain": bare, "hook-missing": wired} {
			findings := check(t, edit(t, text, "{port: 9100}", "{port: 9100}, {port: 8080}"))
			require.Len(t, findings, 1)
			assert.Equal(t, rule, findings[0].Rule)
			assert.Contains(t, findings[0].Cause, "container b serves a Service")
		}
	}
}

func TestANeighboursSleepOutlastsTheLongestDrain(t *testing.T) {
	front := "a | command: [/a]" + servesHTTP + sleeps(15)
	for name, c := range map[string]struct {
		back, want, flag string
		options          options
	}{
		"the same":        {sleeps(15), "drain 40s", "--grace=55s", options{}},
		"longer":          {sleeps(20), "drain 45s", "--grace=55s", options{}},
		"shorter":         {sleeps(5), "drain 40s", "--stop-timeout=25s", options{}},
		"the kubelet's":   {" | lifecycle: {preStop: {sleep: {seconds: 15}}}", "drain 40s", "--grace=55s", options{}},
		"a shell's":       {` | lifecycle: {preStop: {exec: {command: ["sh", -ec, 'sleep 15']}}}`, "drain 40s", "--grace=55s", options{}},
		"a wrapper":       {sleeps(15), "drain 40s", "--grace=55s", options{Form: injector.FormWrapper}},
		"a balancer":      {sleeps(15), "drain 1m35s", "--min-wait=70s", options{Balancer: "alb"}},
		"a quick app":     {sleeps(15), "drain 50s", "--grace=55s", options{Flags: []string{"--stop-timeout=5s"}}},
		"amid other work": {" | lifecycle: {preStop: {exec: {command: [sh, -c, 'sleep 20; kill 1']}}}", "drain 20s", "--max-wait=20s", options{}},
		"work, as long":   {" | lifecycle: {preStop: {exec: {command: [sh, -c, 'sleep 15; kill 1']}}}", "drain 15s", "--max-wait=15s", options{}},
	} {
		t.Run(name, func(t *testing.T) {
			got, notes := inject(t, crowded("", "{port: 8080}", front, "b"+c.back), c.options)
			assert.Equal(t, c.want, holds(t, got))
			assert.Contains(t, got, c.flag)
			assert.Regexp(t, "container b (now sleeps|stops after)", notes)
		})
	}
	got, _ := inject(t, crowded("", "{port: 8080}", edit(t, front, "lifecycle:", "lifecycle: &stop"), "b | lifecycle: *stop"), options{})
	assert.Equal(t, "drain 40s", holds(t, got))
}
