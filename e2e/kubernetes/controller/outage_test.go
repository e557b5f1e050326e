package controller_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestTheControllerCanFailAndLeave(t *testing.T) {
	tier.FullOnly(t)
	c := install(t)
	a, crashed := protectedNamespace(t), protectedNamespace(t)
	first := a.start(web(t, "shutdownproxy/flags: --min-wait=1s"))

	// A restart stays in its pod's status, where every new controller finds it again.
	restarted := crashed.start(web(t, "shutdownproxy/form: wrapper, shutdownproxy/flags: --stall-timeout=2s"))
	crashed.Do(wire.Request{Method: "POST", URL: "http://" + crashed.Service("web") + "/deadlock"})
	crashed.awaitRecord("web", 1)

	t.Log("a standby writes what it saw while there was no leader")
	leader, _, _ := strings.Cut(c.Kubectl("get", "lease", name, "-o", "jsonpath={.spec.holderIdentity}"), "_")
	// The quota keeps replacements away, and one second is too short for the leader to give up its lease.
	c.Apply(`{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}`)
	c.Kubectl("delete", "pod", leader, "--grace-period=1")
	a.Delete(first.Name())
	a.AwaitGone(first.Name())
	assert.Equal(t, map[string]int{"clean": 1}, a.awaitRecord("web", 1).Outcomes)

	t.Log("with no replica, pods start as they were written")
	a.AwaitReady("web", 1)
	c.Kubectl("delete", "pods", "--selector", "app="+name, "--grace-period=1")
	missed := a.Roll("web").New[0]
	assert.Empty(t, a.sidecarArgs(missed))

	t.Log("once it is back, it says so, and counts nothing twice")
	c.Kubectl("delete", "resourcequota", "none")
	c.Kubectl("rollout", "restart", "deployment", name)
	c.Kubectl("rollout", "status", "deployment", name)
	c.AwaitServing()
	assert.Contains(t, strings.Join(a.awaitWarnings("NotWired"), "\n"), missed.Name())
	crashed.Delete(restarted.Name())
	assert.Equal(t, map[string]int{"stalled": 1, "clean": 1}, crashed.awaitRecord("web", 2).Outcomes)
	assert.Len(t, crashed.awaitWarnings("ShutdownNotClean"), 1)
	a.awaitRecord("web", 1)

	t.Log("an upgrade keeps the certificate, and uninstalling leaves pods running")
	certificate := func() string { return c.Kubectl("get", "secret", name, "-o", `jsonpath={.data.tls\.crt}`) }
	before := certificate()
	c.Upgrade()
	assert.Equal(t, before, certificate())
	assert.True(t, chart.Injects(c.Namespace, chart.LonePod))
	injected := crashed.AwaitReady("web", 1)[0]
	c.Uninstall()
	c.AwaitPods("there", name, 0, func(p cluster.Pod) bool { return !p.Gone })
	require.Equal(t, injected.Name(), crashed.Get("http://"+crashed.Service("web")+"/").ServedBy)
	crashed.Delete(injected.Name())
	assert.Contains(t, crashed.AwaitGone(injected.Name()).Container("app").State.Terminated.Message, "shutdown report: clean")
}
