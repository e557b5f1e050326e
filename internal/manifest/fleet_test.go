package manifest_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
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

func TestWhereARelayIsInDoubtAWatchGoesInAndNoPortChanges(t *testing.T) {
	const callers = "podSelector: {matchLabels: {app: shop}}, egress: "
	for reason, text := range map[string]string{
		"finds port 8080 of Deployment/web by number": web(t, "targetPort: http", "targetPort: 8080"),
		"admits port 8080":                            web(t) + policy,
		"8080 of Deployment/web by number, and would": web(t) + networkPolicy(callers+"[{to: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 8080}]}]"),
		"would block the relay on port 9741":          web(t) + networkPolicy(callers+"[{ports: [{port: 8000, endPort: 9000}]}]"),
		"would block the relay":                       web(t) + policy + "    - {from: [{podSelector: {matchLabels: {a: b}}}], ports: [{port: 9741}]}\n",
		"this policy names port 8080":                 web(t) + cilium("web", "{port: '8080'}"),
		"names port 8080, and":                        web(t) + object("projectcalico.org/v3", "NetworkPolicy", "spec: {selector: all(), ingress: [{destination: {ports: ['8000:8100']}}]}"),
		"it is in Istio":                              web(t) + object("security.istio.io/v1", "AuthorizationPolicy", "spec: {action: DENY, rules: [{to: [{operation: {ports: ['8080']}}]}]}"),
		"in Istio, whose":                             web(t) + "---\n{kind: Namespace, metadata: {name: a, labels: {istio-injection: enabled}}}\n",
		"it is in Linkerd":                            web(t, podLabels, annotated("linkerd.io/inject: enabled")),
		"with hostNetwork":                            web(t, podField, inPod("hostNetwork: true")),
		"a database or a broker":                      web(t, "shop/web:1.4", "docker.io/bitnami/postgresql:17"),
		"different values":                            web(t, "path: /healthz", "httpHeaders: [{name: A, value: b}]", "tcpSocket:", "httpGet:\n              httpHeaders: [{name: a, value: c}]"),
		"any of several containers":                   web(t, "targetPort: http", "targetPort: http\n    - {name: api, port: 9100}", podField, podField+"        - {name: x, image: x, ports: [{containerPort: 9100}]}\n"),
	} {
		t.Run(reason, func(t *testing.T) {
			got, notes := inject(t, text, options{})
			assert.Regexp(t, "gets a watch, since .*"+regexp.QuoteMeta(reason)+".* For a relay: .", notes)
			before, after := podOf(t, text).Get("containers").Items(), podOf(t, got).Get("containers").Items()
			for i := range before {
				assert.True(t, before[i].Get("ports").Equal(after[i].Get("ports")))
				assert.True(t, before[i].Get("livenessProbe").Equal(after[i].Get("livenessProbe")), "liveness stays on the app")
			}
			assert.Contains(t, podOf(t, got).args(), "--watch=8080")
			assert.NotContains(t, got, "--listen")
			assert.Contains(t, got, "path: /readyz")
		})
	}
}

func TestEachRemedyForAPolicyGivesARelay(t *testing.T) {
	const egress = "podSelector: {matchLabels: {app: shop}}, egress: [{to: [{podSelector: {}}], ports: [%s]}]"
	for name, more := range map[string]string{
		"a second rule":        policy + "    - ports: [{port: 9741}]\n",
		"a second policy":      policy + edit(t, policy, "8080", "9741"),
		"the name beside it":   edit(t, policy, "{port: 8080}", "{port: 8080}, {port: http}"),
		"egress by name":       networkPolicy(fmt.Sprintf(egress, "{port: http}")),
		"egress, twice":        networkPolicy(fmt.Sprintf(egress, "{port: 8080}")) + networkPolicy(fmt.Sprintf(egress, "{port: 9741}")),
		"Cilium, both numbers": cilium("web", "{port: '8080'}, {port: '9741'}"),
		"Cilium, other pods":   cilium("shop", "{port: '8080'}"),
	} {
		got, _ := inject(t, web(t)+more, options{})
		assert.Contains(t, podOf(t, got).args(), "--listen=:9741", name)
	}
}

func TestTwoWorkloadsOnTheHostsNetworkGetDifferentAdminPorts(t *testing.T) {
	for _, port := range []string{"8080", "9100"} {
		got, _ := inject(t, strings.ReplaceAll(web(t, podField, inPod("hostNetwork: true")), "8080", port), options{})
		assert.Contains(t, podOf(t, got).args(), "--admin=:2"+port)
	}
}

func TestASleepInAnySpellingIsReplacedAndRestored(t *testing.T) {
	block := func(lines ...string) string {
		return web(t, appField, "          lifecycle:\n            preStop:"+strings.Join(lines, "\n              ")+"\n"+appField)
	}
	texts := []string{
		hooked(t, "sleep: {seconds: 15}"),
		block("", "sleep:", "  seconds: 15 # for the ingress"),
		block(" # why", "exec:", "  command:", "  - /bin/sh", "  # the script", "  - '-c'", "  - |", "    # wait", "    set -e", "    sleep 15"),
		block("", "exec:", `  command: [ "/bin/sleep",  '15' ]`),
		strings.ReplaceAll(block("", "exec:", "  command:", "    - sleep", `    - "15"`), "\n", "\r\n"),
		block(" &hook", "sleep: {seconds: 15}"),
		edit(t, fixture(t, "deployment.json"), `"lifecycle": {},`, `"lifecycle": { "preStop" : {"exec": { "command": [ "sleep", "15" ] } } },`),
	}
	for _, command := range []string{
		"sleep, 15s", "/usr/bin/sleep, 0.25m", "sh, -c, sleep 15", "/bin/bash, -ec, 'exec /bin/sleep 15;'", "busybox, sleep, '14.5'",
		"/usr/bin/env, bash, -c, 'echo stopping && sleep 10 5 || true'", "sh, -c, 'sleep ${WAIT}'",
	} {
		texts = append(texts, edit(t, hooked(t, "exec: {command: ["+command+"]}"), "          env:\n", "          env:\n            - {name: WAIT, value: '15'}\n"))
	}
	for _, text := range texts {
		for _, o := range []options{{}, {Drain: injector.DrainWatch}, {Form: injector.FormWrapper}} {
			got, _ := inject(t, text, o)
			assert.Contains(t, got, "--min-wait=15s")
			assert.Contains(t, got, "--stop-timeout=15s")
			assert.NotContains(t, asJSON(podOf(t, got).app()), "sleep")
			assert.Equal(t, o.Form == injector.FormWrapper, strings.Contains(meaning(t, got), `format\":2`), "format 2 is only for a dropped hook")

			// A cluster gives back another layout, and no nulls.
			stored := strings.NewReplacer(`"lifecycle":{"preStop":null},`, "", `,"lifecycle":{"preStop":null}`, "").Replace(meaning(t, got))
			assert.JSONEq(t, asJSON(podOf(t, text).Value), asJSON(podOf(t, remove(t, stored)).Value))
		}
	}
}

func TestAHookThatDoesWorkIsNeverTakenForASleep(t *testing.T) {
	for _, handler := range []string{
		"exec: {command: [sh, -c, 'sleep 5; kill 1']}", "exec: {command: [sh, -c, 'echo 1 > /tmp/down; sleep 5']}", "exec: {command: [sh, /stop.sh]}",
		"exec: {command: [sh, -c, 'sleep $(cat /wait)']}", "exec: {command: [sh, -c, 'sleep $UNSET']}", "exec: {command: [/bin/sleep-and-flush, '5']}",
		"exec: {command: [sh, -c, 'sleep 5 & flush']}", "httpGet: {path: /sleep, port: http}",
	} {
		_, _, err := tryInject(hooked(t, handler), options{})
		assert.ErrorContains(t, err, "does more than sleep", handler)
	}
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
		pod("worker", "", "") + pod("wanted", "helm.sh/hook: test, shutdownproxy/inject: 'true'", "") + pod("unwanted", "shutdownproxy/inject: 'false'", "") +
		pod("typo", "shutdownproxy/drain: both", "")
	assert.Equal(t, strings.Fields("relay skip skip watch watch skip skip"), plan(t, chart, injector.Request{}))
	assert.Equal(t, strings.Fields("relay skip skip skip watch skip skip"), plan(t, chart, injector.Request{Options: options{BehindService: true}}))
	assert.Equal(t, strings.Fields("skip skip watch watch skip skip skip"), plan(t, chart, injector.Request{Options: options{BehindService: true, Only: []string{"test", "worker"}}}))

	wired, notes, err := transform(chart, injector.Request{Options: options{Image: "proxy:1"}})
	require.NoError(t, err)
	assert.Contains(t, notes, "Pod/busy: it is left as it is")
	assert.Contains(t, notes, "the annotation shutdownproxy/drain is wrong")
	assert.Equal(t, strings.Fields("relay skip skip watch watch skip skip"), plan(t, wired, injector.Request{Options: options{BehindService: true}}), "what is wired stays so")
	assert.Equal(t, chart, remove(t, wired))

	_, _, err = tryInject(chart, options{})
	require.ErrorContains(t, err, "Pod/busy")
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
	assert.Subset(t, podOf(t, got).args(), []string{"--watch=8080", "--watch=9000", "--min-wait=70s", "A: b c"})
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

func TestALonePodGetsAJSONPatch(t *testing.T) {
	w, err := manifest.ForPod([]byte(`{"metadata": {"labels": {"app": "web"}, "ownerReferences": [{"kind": "ReplicaSet", "controller": true}]},
		"spec": {"terminationGracePeriodSeconds": 30, "containers": [{"name": "app", "image": "web"}]}}`),
		[]byte(`{"spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}`))
	require.NoError(t, err)
	before := asJSON(w.Template)
	d, err := injector.Decide(w, options{Image: "proxy:1", Drain: injector.DrainWatch, BehindService: true})
	require.NoError(t, err)
	assert.Equal(t, injector.Watch, d.Action)
	assert.Equal(t, before, asJSON(w.Template))
	edits := map[string]string{}
	for _, edit := range d.Edits() {
		edits[edit.Op+" "+edit.Path] = asJSON(edit.Value)
	}
	assert.ElementsMatch(t, []string{"add /metadata/annotations", "add /spec/terminationGracePeriodSeconds", "add /spec/containers", "add /spec/initContainers"}, slices.Collect(maps.Keys(edits)))
	assert.Contains(t, edits["add /spec/initContainers"], "--watch=8080")
}
