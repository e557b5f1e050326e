package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

const podLabels = "      labels: {app: web}\n"

func annotated(pairs string) string { return podLabels + "      annotations: {" + pairs + "}\n" }

func hooked(t testing.TB, handler string) string {
	return web(t, appField, inApp("lifecycle: {preStop: {"+handler+"}}"))
}

func object(apiVersion, kind, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: web}, %s}\n", apiVersion, kind, rest)
}

func networkPolicy(spec string) string {
	return object("networking.k8s.io/v1", "NetworkPolicy", "spec: {"+spec+"}")
}

func cilium(app, ports string) string {
	return object("cilium.io/v2", "CiliumNetworkPolicy", "spec: {endpointSelector: {matchLabels: {app: "+app+"}}, ingress: [{toPorts: [{ports: ["+ports+"]}]}]}")
}

func TestTwoWorkloadsOnTheHostsNetworkGetDifferentAdminPorts(t *testing.T) {
	for port, admin := range map[string]string{"8080": "28080", "9100": "29100", "18080": "28107"} {
		got, _ := inject(t, strings.ReplaceAll(web(t, podField, inPod("hostNetwork: true")), "8080", port), options{})
		assert.Contains(t, podOf(t, got).args(), "--admin=:"+admin)
	}
}

func TestAPodOnTheHostsNetworkWithNoPortGetsNoneUnlessItIsChosen(t *testing.T) {
	pod := object("v1", "Pod", "spec: {hostNetwork: true, containers: [{name: a, image: a}]}")
	assert.Equal(t, pair("skip"), plan(t, pod, injector.Request{}))
	assert.Equal(t, pair("watch"), plan(t, pod, injector.Request{Options: options{Flags: pair("--admin=20001")}}))
}

func plan(t *testing.T, text string, request injector.Request) (actions []string) {
	t.Helper()
	file, set, err := load(text)
	require.NoError(t, err)
	request.Image = "proxy:1"
	done, err := request.Rewrite([]*yamldoc.File{file}, set)
	require.NoError(t, err)
	for _, d := range done.Decisions {
		actions = append(actions, string(d.Action))
	}
	return actions
}

func TestOneWorkloadNeverBlocksTheRest(t *testing.T) {
	pod := func(name, annotations, container string) string {
		return fmt.Sprintf("---\n{kind: Pod, metadata: {name: %s, annotations: {%s}}, spec: {containers: [{name: c, image: c, %s}]}}\n", name, annotations, container)
	}
	chart := web(t) + pod("busy", "", "lifecycle: {preStop: {exec: {command: [/flush]}}}") + pod("test", "helm.sh/hook: test", "") +
		pod("worker", "", "") + pod("wanted", "helm.sh/hook: test, shutdownproxy/inject: 'true'", "") + pod("unwanted", "shutdownproxy/inject: disabled", "") +
		pod("typo", "shutdownproxy/drain: both", "")
	assert.Equal(t, strings.Fields("capture watch skip watch watch skip skip"), plan(t, chart, injector.Request{}))
	assert.Equal(t, strings.Fields("capture skip skip skip watch skip skip"), plan(t, chart, injector.Request{Options: options{BehindService: true}}))
	assert.Equal(t, strings.Fields("skip skip watch watch skip skip skip"), plan(t, chart, injector.Request{Options: options{BehindService: true, Only: []string{"test", "worker"}}}))

	injected, notes, err := transform(chart, injector.Request{Options: options{Image: "proxy:1"}})
	require.NoError(t, err)
	assert.Contains(t, notes, "the annotation shutdownproxy/drain is wrong")
	assert.Equal(t, strings.Fields("capture watch skip watch watch skip skip"), plan(t, injected, injector.Request{Options: options{BehindService: true}}), "what is injected stays so")
	assert.Equal(t, chart, remove(t, injected))

	_, _, err = tryInject(chart, options{})
	require.ErrorContains(t, err, "Pod/typo")
	const noWorkload = "kind: ConfigMap # only\n"
	got, _, err := tryInject(noWorkload, options{})
	require.NoError(t, err)
	assert.Equal(t, noWorkload, got)
}

func TestAnnotationsWinOverFlags(t *testing.T) {
	text := web(t, podLabels, annotated(`shutdownproxy/drain: watch, shutdownproxy/form: sidecar, shutdownproxy/container: app, shutdownproxy/port: 'http, 9000', `+
		`shutdownproxy/balancer: alb, shutdownproxy/supervise: 'false', shutdownproxy/flags: "--quiet 3s --probe-header 'A: b c'", shutdownproxy/drian: x`))
	flags := options{Drain: injector.DrainRelay, Form: injector.FormWrapper, Container: "other", Balancer: "nlb", Supervise: true, Flags: []string{"--quiet=2s"}}
	got, notes := inject(t, text, flags)
	assert.Subset(t, podOf(t, got).args(), []string{"--watch=8080,9000", "--min-wait=70s", "A: b c"})
	assert.Contains(t, strings.Join(podOf(t, got).args(), " "), "--quiet=2s --quiet 3s")
	assert.Nil(t, podOf(t, got).Get("initContainers"))
	assert.Contains(t, notes, "shutdownproxy/drian is no annotation")

	again, _, err := tryInject(got, options{})
	require.NoError(t, err)
	assert.Equal(t, got, again)
	again, _, err = tryInject(edit(t, got, "balancer: alb", "balancer: gke"), flags)
	require.NoError(t, err)
	assert.Contains(t, podOf(t, again).args(), "--min-wait=60s")
}

func TestOtherControllersKindsAreWorkloads(t *testing.T) {
	for kind, group := range map[string]string{"Rollout": "argoproj.io/v1alpha1", "ReplicaSet": "apps/v1", "CloneSet": "apps.kruise.io/v1alpha1"} {
		// Argo adds the hash to a live Service's selector.
		_, notes := inject(t, web(t, "apps/v1\nkind: Deployment", group+"\nkind: "+kind, "selector: {app: web}", "selector: {app: web, rollouts-pod-template-hash: x}"), options{BehindService: true})
		assert.Empty(t, notes)
	}
}

func TestALonePodIsDecidedWithoutBeingChanged(t *testing.T) {
	w, err := manifest.ForPod([]byte(`{"metadata": {"labels": {"app": "web"}, "ownerReferences": [{"kind": "ReplicaSet", "controller": true}]},
		"spec": {"containers": [{"name": "app", "image": "web"}]}}`),
		[]byte(`{"spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}`))
	require.NoError(t, err)
	before := asJSON(w.Template)
	d, err := injector.Decide(w, options{Image: "proxy:1", BehindService: true})
	require.NoError(t, err)
	assert.Equal(t, injector.Capture, d.Action)
	assert.Equal(t, before, asJSON(w.Template))
	assert.Contains(t, pod{d.Template.Get("spec")}.args(), "--capture=8080")
}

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
	service, _, _ := strings.Cut(byNumber, "---")
	assert.Empty(t, check(t, service+chartTestPod), "even with no server in sight")
	assert.Len(t, check(t, byNumber+edit(t, chartTestPod, "Never", "Always")), 2, "a server need not declare a port that is found by number")
}
