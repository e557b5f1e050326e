package manifest_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

// crowded is a pod of several containers, each given by its name and further fields, behind a Service.
func crowded(servicePorts string, containers ...string) string {
	text := "kind: Deployment\napiVersion: apps/v1\nmetadata: {name: web}\nspec:\n  template:\n    metadata:\n" + podLabels + "    spec:\n" + podField
	for _, c := range containers {
		text += "        - image: i\n          name: " + strings.ReplaceAll(c, " | ", "\n          ") + "\n"
	}
	return text + object("v1", "Service", "spec: {selector: {app: web}, ports: ["+servicePorts+"]}")
}

// holds has, for each container, the query of its hook on the sidecar, or else the length of its sleep.
func holds(t *testing.T, text string) (all []string) {
	t.Helper()
	_, set, err := load(text)
	require.NoError(t, err)
	for _, c := range set.Workloads[0].RegularContainers() {
		hook, _ := c.PreStop()
		query, held := strings.CutPrefix(hook.Target(), "/prestop/hold?container=")
		if !held {
			query = c.PreStopSleep().String()
		}
		all = append(all, query)
	}
	return all
}

const (
	servesHTTP = " | ports: [{name: http, containerPort: 8080}]"
	quits      = " | lifecycle: {preStop: {exec: {command: [gateway, quit]}}}"
)

func sleeps(seconds int) string {
	return fmt.Sprintf(" | lifecycle: |   preStop: |     exec: |       command: [/bin/sleep, '%d']", seconds)
}

func TestEveryContainerIsHeldInItsOldOrder(t *testing.T) {
	for name, c := range map[string]struct {
		front, back string
		want        []string
		flags       string
	}{
		"no hooks":             {"", "", pair("a", "b"), "--stop-timeout=30s --grace=60s"},
		"the same sleep":       {sleeps(15), sleeps(15), pair("a&sleep=15s", "b&sleep=15s"), "--stop-timeout=15s --min-wait=15s --grace=55s"},
		"a backend that stays": {sleeps(5), sleeps(20), pair("a&sleep=5s", "b&sleep=20s&gap=15s"), "--stop-timeout=25s --min-wait=5s --grace=55s"},
		"a worker that leaves": {sleeps(10), "", pair("a&sleep=10s&gap=10s", "b"), "--stop-timeout=30s --min-wait=10s --grace=65s"},
		"a sleep past the end": {sleeps(90), sleeps(90), pair("a&sleep=30s", "b&sleep=30s"), "--min-wait=30s --grace=55s"},
	} {
		t.Run(name, func(t *testing.T) {
			got, notes := inject(t, crowded("{port: 8080}", "a"+servesHTTP+c.front, "b"+c.back), options{})
			assert.Equal(t, c.want, holds(t, got))
			assert.Contains(t, strings.Join(podOf(t, got).args(), " "), "--capture=8080 "+c.flags+" --hook")
			assert.Empty(t, notes)
		})
	}
	got, _ := inject(t, crowded("{port: 8080}", edit(t, "a"+sleeps(15), "lifecycle:", "lifecycle: &stop"), "b | lifecycle: *stop"), options{})
	assert.Equal(t, pair("a&sleep=15s", "b&sleep=15s"), holds(t, got), "a hook that they shared by an alias")
}

func TestASleepThatIsPlainIsReplacedAndRestored(t *testing.T) {
	block := func(lines ...string) string {
		return web(t, appField, "          lifecycle:\n            preStop:"+strings.Join(lines, "\n              ")+"\n"+appField)
	}
	texts := []string{
		hooked(t, "sleep: {seconds: 15}"),
		block("", "sleep:", "  seconds: 15 # for the ingress"),
		block(" # why", "exec:", "  command:", "  - /bin/sh", "  # the script", "  - '-c'", "  - |", "    sleep 15"),
		block("", "exec:", `  command: [ "/bin/sleep",  '15' ]`),
		strings.ReplaceAll(block("", "exec:", "  command:", "    - sleep", `    - "15"`), "\n", "\r\n"),
		block(" &hook", "sleep: {seconds: 15}"),
		edit(t, fixture(t, "deployment.json"), `"lifecycle": {},`, `"lifecycle": { "preStop" : {"exec": { "command": [ "sleep", "15" ] } } },`),
	}
	for _, command := range []string{
		"sleep, 15s", "/usr/bin/sleep, 0.25m", "sh, -c, sleep 15", "/bin/bash, -ec, 'exec /bin/sleep 15;'", "sleep, '14.5'",
	} {
		texts = append(texts, hooked(t, "exec: {command: ["+command+"]}"))
	}
	for _, text := range texts {
		for _, o := range []options{{}, {Drain: injector.DrainWatch}, {Form: injector.FormWrapper}} {
			got, _ := inject(t, text, o)
			assert.Contains(t, got, "--min-wait=15s")
			assert.Contains(t, got, "--stop-timeout=15s")
			assert.NotContains(t, asJSON(podOf(t, got).app()), `"sleep"`)

			// A cluster gives back another layout, and no nulls.
			stored := strings.NewReplacer(`"lifecycle":{"preStop":null},`, "", `,"lifecycle":{"preStop":null}`, "").Replace(meaning(t, got))
			assert.JSONEq(t, asJSON(podOf(t, text).Value), asJSON(podOf(t, remove(t, stored)).Value))
		}
	}
}

func TestOneHookThatMayDoWorkLeavesEveryHookAsItIs(t *testing.T) {
	handlers := []string{"httpGet: {path: /sleep, port: 8080}", "exec: {command: [sh, /stop.sh]}", "exec: {command: [/app/sleep, '5']}", "exec: {command: [sleep-and-flush, '5']}"}
	for _, script := range []string{
		"sleep 5; kill 1", "echo 1 > /tmp/down; sleep 5", "sleep $(cat /wait)", "sleep $WAIT", "sleep 5 & flush", "sleep 5 > /tmp/down", "sleep 5 || flush",
		`sleep 5; echo "part #2" && leave`, "sleep 5 # then\nleave", "sleep 5\nleave", "sleep 5;leave;",
	} {
		handlers = append(handlers, fmt.Sprintf("exec: {command: [sh, -c, %q]}", script))
	}
	for _, handler := range handlers {
		text := crowded("{port: 8080}", "a"+servesHTTP+sleeps(5), "b | lifecycle: {preStop: {"+handler+"}}", "c")
		got, notes := inject(t, text, options{})
		assert.Equal(t, asJSON(podOf(t, text).Get("containers")), asJSON(podOf(t, got).Get("containers")), handler)
		assert.Subset(t, podOf(t, got).args(), []string{"--app-unheld=true", "--capture=8080", "--grace=31s"}, handler)
		assert.Contains(t, notes, "container b has a preStop hook that may do more than sleep", handler)
	}
}

func TestANativeSidecarKeepsItsHookAndStopsBeforeOurs(t *testing.T) {
	for hook, held := range map[string]string{"sleep: {seconds: 9}": "app", "exec: {command: [/quit]}": "0s"} {
		native := "{name: db, image: db, restartPolicy: Always, lifecycle: {preStop: {" + hook + "}}}"
		got, _ := inject(t, web(t, podField, inPod("initContainers: [{name: migrate, image: m, restartPolicy: Never, ports: [{containerPort: 1}]}, "+native+"]")), options{})
		assert.Equal(t, pair(held), holds(t, got))
		assert.Regexp(t, "(?s)name: migrate.*name: shutdownproxy.*"+regexp.QuoteMeta(native), got)
		assert.Contains(t, podOf(t, got).args(), "--capture=8080", "an init container that ends has no port to drain")
	}
}

func TestBesideAWrapperTheOthersSleepThroughItsLongestDrain(t *testing.T) {
	inShell := ` | lifecycle: {preStop: {exec: {command: ["sh", -ec, 'sleep 15']}}}`
	for back, want := range map[string]string{
		"": "40s", sleeps(15): "40s", sleeps(20): "45s", inShell: "40s", quits: "0s",
	} {
		got, notes := inject(t, crowded("{port: 8080}", "a | command: [/a]"+servesHTTP+sleeps(15), "b"+back), options{Form: injector.FormWrapper})
		assert.Equal(t, pair("0s", want), holds(t, got), back)
		assert.Regexp(t, "container b (now sleeps|stops after)", notes)
	}
}

func TestCheckFindsAPodThatIsOnlyPartlyHeld(t *testing.T) {
	injected, _ := inject(t, crowded("{port: 8080}", "a"+servesHTTP), options{})
	for _, added := range []string{"", ", lifecycle: {preStop: {sleep: {seconds: 5}}}", ", lifecycle: {preStop: {exec: {command: [quit]}}}"} {
		findings := check(t, edit(t, injected, podField, podField+"        - {name: b, image: b"+added+"}\n"))
		require.Len(t, findings, 1)
		assert.Regexp(t, `container b .*only partly held.*\[hook-missing\]`, findings[0].String())
	}
	findings := check(t, edit(t, injected, "preStop:\n              httpGet:\n                path: /prestop\n", "postStart:\n              httpGet:\n                path: /ping\n"))
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].Cause, "the sidecar has no preStop hook of its own")

	findings = check(t, crowded("{port: 8080}", "exporter"+sleeps(5), "b"+servesHTTP))
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].Cause, "container b serves a Service")
}
