package controller_test

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestOneInstallAndOneLabel(t *testing.T) {
	c := install(t)
	for _, each := range []struct {
		name  string
		short bool
		test  func(*testing.T, *controller)
	}{
		{"an unedited Deployment is captured and counted", true, capturedRollout},
		{"an audit changes no pod", true, audit},
		{"a cut request gives an Event and moves a metric", true, cutRequest},
		{"a lag is learnt", false, learning(`shutdownproxy/min-wait: learn`, http.StatusOK)},
		{"without learning the lone request is lost", false, learning("", 0)},
		{"a deadlock's restart is recorded from a wrapper", false, deadlock(`shutdownproxy/form: wrapper, `, "stalled")},
		{"a deadlock's restart is recorded beside a sidecar", false, deadlock("", "restarted")},
		{"an annotation and a named port get a relay", false, relayedRollout},
		{"forged messages harm nothing", false, forgeries},
		{"a bad annotation gives the default injection", false, badAnnotation},
		{"a pod that cannot be injected starts as it was written", false, refusal},
		{"it has no rights beyond its job", false, rights},
	} {
		t.Run(each.name, func(t *testing.T) {
			if !each.short {
				tier.FullOnly(t)
			}
			t.Parallel()
			each.test(t, c)
		})
	}
}

func (a app) rollUnder(load wire.Load) (cluster.Rollout, wire.LoadResult) {
	load.Address = a.Service("web")
	stop := a.StartLoad(load)
	rollout := a.Roll("web")
	result := stop()
	a.t.Log(result)
	return rollout, result
}

var dialling = wire.Load{Dialling: 6}

func capturedRollout(t *testing.T, _ *controller) {
	a := protectedNamespace(t)
	pod := a.start(web(t, ""))
	assert.Contains(t, a.sidecarArgs(pod), "--capture=8080")

	rollout, result := a.rollUnder(dialling)

	t.Log(rollout.Old[0].Container("shutdownproxy").State.Terminated.Message)
	assert.Zero(t, result.Lost())
	assert.Positive(t, result.HTTP.ServedBy[pod.Name()])
	assert.Equal(t, []shutdown{{pod.Name(), "clean", "requests"}}, a.awaitRecord("web", 1).Latest)
	table := a.Kubectl("get", "drainreports")
	t.Log(table)
	assert.Regexp(t, `^NAME +INJECTED +VERSION +NO RULES +SHUTDOWNS +NOT CLEAN +REQUESTS CUT +LONGEST LAG +LAST +ADVICE\ndeployment-web +1 +\w+ +0 +1 +0 +0 `, table)
}

func audit(t *testing.T, _ *controller) {
	a := app{cluster.NewNamespace(t), t}
	before := a.start(web(t, ""))
	chart.Label(a.Namespace, "audit")
	require.Eventually(t, func() bool { return len(a.Events("WouldInject")) > 0 }, waitTimeout, pollPeriod)
	assert.Contains(t, a.Events("WouldInject")[0].Message, "captures 8080")
	assert.Empty(t, a.sidecarArgs(before)+a.sidecarArgs(a.Roll("web").New[0]))
	assert.Empty(t, a.Kubectl("get", "drainreports", "-o", "name"))
}

func relayedRollout(t *testing.T, _ *controller) {
	a := protectedNamespace(t)
	a.Apply(web(t, "shutdownproxy/drain: relay, shutdownproxy/flags: --stream-grace=1s", "targetPort: 8080", "targetPort: http", "replicas: 1", "replicas: 2"))
	assert.Contains(t, a.sidecarArgs(a.AwaitReady("web", 2)[0]), "--upstream=")

	rollout, result := a.rollUnder(cluster.MixedLoad(""))

	assert.Zero(t, result.Lost())
	assert.ElementsMatch(t, []shutdown{ownReport(t, rollout.Old[0]), ownReport(t, rollout.Old[1])}, a.awaitRecord("web", 2).Latest)

	a.Kubectl("delete", "deployment", "web")
	for _, pod := range rollout.New {
		a.AwaitGone(pod.Name())
	}
	assert.Eventually(t, func() bool {
		left, err := a.Try("", "get", "drainreports", "-o", "name")
		return err == nil && left == ""
	}, waitTimeout, pollPeriod, "the record must go with its workload")
}

// ownReport is what a pod that has gone said of itself.
func ownReport(t *testing.T, pod cluster.Pod) (s shutdown) {
	_, line, _ := strings.Cut(pod.Container("shutdownproxy").State.Terminated.Message, drain.LinePrefix)
	require.NoError(t, json.NewDecoder(strings.NewReader(line)).Decode(&s))
	return s
}

func cutRequest(t *testing.T, c *controller) {
	a := protectedNamespace(t)
	pod := a.start(web(t, "shutdownproxy/flags: --max-wait=2s"))
	a.awaitMetric(c, "requests_cut_total", "", 0)
	log := a.Follow(pod.Name(), "app")
	wait := a.Start(wire.Request{Method: http.MethodPost, URL: "http://" + a.Service("web") + "/echo?delay=80s"})
	log.Await("slow request started")

	a.Delete(pod.Name())

	assert.NotEqual(t, http.StatusOK, wait().Status)
	kept := a.awaitRecord("web", 1)
	assert.Equal(t, []int{1, 1}, []int{kept.NotClean, kept.RequestsCut})
	assert.Contains(t, a.AwaitGone(pod.Name()).Container("shutdownproxy").State.Terminated.Message, `"advice":["`+kept.Advice+`"]`)
	assert.Equal(t, []string{"Pod " + pod.Name() + " stopped with the outcome cut. Requests cut: 1; streams cut: 0. Advice: " + kept.Advice + "."}, a.awaitWarnings("ShutdownNotClean"))
	a.awaitMetric(c, "requests_cut_total", "", 1)
	assertExamplesUseRealMetrics(t, c)
}

func assertExamplesUseRealMetrics(t *testing.T, c *controller) {
	scrapes, err := c.scrapes()
	require.NoError(t, err)
	examples := filepath.Join(product.Root(t), "examples", "observability")
	queries := read(t, examples+"/controller-alerts.yaml") + read(t, examples+"/controller-dashboard.json")
	for _, metric := range regexp.MustCompile(`shutdownproxy_\w+`).FindAllString(queries, -1) {
		assert.Regexp(t, `(?m)^`+metric+`[{ ]`, scrapes[0])
	}
}

func deadlock(form, outcome string) func(*testing.T, *controller) {
	return func(t *testing.T, c *controller) {
		a := protectedNamespace(t)
		// A sidecar that does not supervise leaves the kill to the kubelet, so the grace period is short.
		pod := a.start(web(t, form+`shutdownproxy/drain: relay, shutdownproxy/flags: --stall-timeout=3s --max-wait=10s`,
			"targetPort: 8080", "targetPort: http", "containers:", "terminationGracePeriodSeconds: 10\n      containers:"))

		require.Equal(t, http.StatusOK, a.Do(wire.Request{Method: http.MethodPost, URL: "http://" + a.Service("web") + "/deadlock"}).Status)

		assert.Equal(t, map[string]int{outcome: 1}, a.awaitRecord("web", 1).Outcomes)
		if outcome == "stalled" {
			assert.Contains(t, a.awaitWarnings("ShutdownNotClean")[0], outcome)
		}
		a.awaitMetric(c, "shutdowns_total", `outcome="`+outcome+`",`, 1)
		a.AwaitPod("ready again", pod.Name(), func(p cluster.Pod) bool { return p.Container("app").RestartCount == 1 && p.Ready() })
		a.Delete(pod.Name())
		// Behind a moved port, a probe that meets the stopped app cannot be told from a client that went around the relay.
		outcomes := a.awaitRecord("web", 2).Outcomes
		assert.Equal(t, []int{1, 1}, []int{outcomes[outcome], outcomes["clean"] + outcomes["unknown"]}, outcomes)
	}
}

// learning stands for a balancer that lags by sending to the pod's own address.
func learning(annotation string, status int) func(*testing.T, *controller) {
	return func(t *testing.T, _ *controller) {
		a := protectedNamespace(t)
		lagFor := func(lag time.Duration, pod cluster.Pod) {
			a.Delete(pod.Name())
			deleted := a.AwaitPod("deleted", pod.Name(), func(p cluster.Pod) bool { return p.Metadata.DeletionTimestamp != nil })
			time.Sleep(time.Until(deleted.SeenAt.Add(lag)))
		}
		busy := a.start(web(t, annotation))
		stop := a.StartLoad(wire.Load{Address: busy.Status.PodIP + ":8080", Dialling: 2})
		lagFor(12*time.Second, busy)
		assert.Zero(t, stop().Lost())
		t.Log("lag:", a.awaitRecord("web", 1).LongestLag)

		// The busy pod's replacement was created before there was anything to learn.
		a.AwaitReady("web", 1)
		idle := a.Roll("web").New[0]
		t.Log(a.sidecarArgs(idle))
		lagFor(11*time.Second, idle)
		reply := a.Do(wire.Request{URL: "http://" + idle.Status.PodIP + ":8080/", Timeout: 5 * time.Second})
		assert.Equal(t, status, reply.Status, reply.Error)
	}
}

func forgeries(t *testing.T, c *controller) {
	a := protectedNamespace(t)
	victim := a.start(web(t, ""))
	const start = `shutdownproxy-report: {"trigger":"signal","outcome":`
	messages := map[string]string{
		"truncated": start + `"clean","requests_cu`,
		"huge":      start + `"clean","pod":"` + strings.Repeat("x", 100_000) + `"}`,
		"forged": start + `"cut","pod":"` + victim.Name() + `","requests_cut":18446744073709551615,"last_connection_seconds":1e300,` +
			`"advice":["<b>\n\u001b[2J","raise_min_wait"],"workload":"Deployment/web"}`,
	}
	busybox := cluster.Image(t, "busybox", "/bin/busybox")
	for forger, message := range messages {
		quoted, err := json.Marshal(message)
		require.NoError(t, err)
		a.Apply(strings.NewReplacer("NAME", forger, "BUSYBOX", busybox, "TEXT", string(quoted)).Replace(read(t, "testdata/forger.yaml")))
		pod := a.AwaitReady(forger, 1)[0]
		a.Follow(pod.Name(), "app").Await("trapped")
		a.Delete(pod.Name())
		assert.NotEmpty(t, a.AwaitGone(pod.Name()).Container("app").State.Terminated.Message)
	}

	assert.Equal(t, map[string]int{"unreported": 1}, a.awaitRecord("truncated", 1).Outcomes)
	assert.Equal(t, map[string]int{"unreported": 1}, a.awaitRecord("huge", 1).Outcomes)
	forged := a.awaitRecord("forged", 1)
	assert.Equal(t, []any{1_000_000_000, "24h0m0s", "raise_min_wait"}, []any{forged.RequestsCut, forged.LongestLag, forged.Advice})
	assert.NotEqual(t, victim.Name(), forged.Latest[0].Pod)
	assert.Zero(t, a.awaitRecord("web", 0))
	a.awaitMetric(c, "requests_cut_total", "", 0)

	a.Kubectl("delete", "pod", victim.Name(), "--force", "--grace-period=0")
	assert.Equal(t, map[string]int{"unreported": 1}, a.awaitRecord("web", 1).Outcomes)
}

func badAnnotation(t *testing.T, _ *controller) {
	a := protectedNamespace(t)
	assert.Contains(t, a.sidecarArgs(a.start(web(t, "shutdownproxy/drain: rely"))), "--capture=8080")
	assert.Contains(t, a.awaitWarnings("SettingIgnored")[0], "rely")
}

func refusal(t *testing.T, _ *controller) {
	a := protectedNamespace(t)
	a.Apply(`{"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "floor"}, "spec": {"limits": [{"type": "Container", "min": {"memory": "100Mi"}}]}}`)
	assert.Empty(t, a.sidecarArgs(a.start(web(t, ""))))
	assert.Contains(t, a.awaitWarnings("NotWired")[0], "LimitRange floor")
}

func rights(t *testing.T, c *controller) {
	for want, questions := range map[string][]string{
		"yes": {"get secret/" + name, "watch pods -A"},
		"no": {
			"get secret/other", "list secrets", "create secrets", "get secret/" + name + " -n default", "get configmaps",
			"create pods", "patch pods", "update pods", "delete pods", "get pods --subresource=log", "create pods --subresource=exec",
			"patch deployments", "update replicasets", "patch mutatingwebhookconfiguration/other",
		},
	} {
		for _, question := range questions {
			answer, _ := c.Try("", append([]string{"auth", "can-i", "--as=system:serviceaccount:" + c.Name + ":" + name}, strings.Fields(question)...)...)
			assert.Equal(t, want, strings.TrimSpace(answer), question)
		}
	}
	granted := c.Kubectl("auth", "can-i", "--list", "--no-headers", "--as=system:serviceaccount:"+c.Name+":"+chart.Agent)
	assert.Equal(t, []string{"pods"}, regexp.MustCompile(`(?m)^(?:[^s\s]|s[^e]|se[^l])\S*`).FindAllString(granted, -1), "all that the agent has besides self-review:\n%s", granted)
	own := cluster.Replace(t, chart.LonePod, `"name": "lone"`, `"name": "lone", "labels": {"app.kubernetes.io/name": "`+name+`"}`)
	assert.True(t, chart.Injects(c.Namespace, chart.LonePod))
	assert.False(t, chart.Injects(c.Namespace, own))
}
