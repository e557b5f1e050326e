package kubernetes_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func injectFixture(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile("testdata/inject/" + name)
	require.NoError(t, err)
	return string(content)
}

func TestALiveServiceIsInjectedRolledAndRestored(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	for name, c := range map[string]struct {
		targetPort, proxyContainer string
		flags                      []string
	}{
		"named port, native sidecar": {"http", "shutdownproxy", []string{"--drain=relay"}},
		"named port, wrapper":        {"http", "app", []string{"--form=wrapper", "--drain=relay"}},
		"numeric port, sidecar":      {"8080", "shutdownproxy", []string{"--form=sidecar", "--app-port-env=PORT"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			plain := cluster.Replace(t, cluster.WithImages(t, injectFixture(t, "deployment.yaml")), "targetPort: http", "targetPort: "+c.targetPort)
			injected := cluster.PipeThrough(t, plain, append([]string{"inject", "--image", cluster.ProductImage(t)}, c.flags...)...)
			cluster.PipeThrough(t, injected, "check")
			web := startLiveService(t, plain)
			defer func(start time.Time) { t.Logf("three rollouts took %.0f s", time.Since(start).Seconds()) }(time.Now())
			podSpec := func() string { return web.Kubectl("get", "deployment", "web", "-o", "jsonpath={.spec.template.spec}") }
			originalSpec := podSpec()

			// The pods that go first have no drain, which shows that this load notices a loss.
			together, leaving := web.roll("", func() { web.Apply(injected) })
			assert.Zero(t, together.Lost(), together)
			assert.Positive(t, leaving.Lost())

			together, leaving = web.roll(c.proxyContainer, func() { web.Kubectl("rollout", "restart", "deployment", "web") })
			assert.Zero(t, together.Lost(), together)
			assert.Zero(t, leaving.Lost(), leaving)

			together, leaving = web.roll(c.proxyContainer, func() {
				restored := cluster.PipeThrough(t, web.Kubectl("get", "deployment", "web", "-o", "yaml"), "inject", "--remove")
				// The controller may write the status in between, which would make a conflict.
				_, err := web.Try(regexp.MustCompile(`(?m)^  resourceVersion: .*\n`).ReplaceAllString(restored, ""), "replace", "--validate=false", "-f", "-")
				require.NoError(t, err)
			})
			assert.Zero(t, together.Lost(), together)
			assert.Zero(t, leaving.Lost(), leaving)
			assert.JSONEq(t, originalSpec, podSpec())
			assert.Empty(t, web.Events("FailedPreStopHook"))
		})
	}
}

type liveService struct {
	*cluster.Namespace
	t       *testing.T
	address string
	pods    []cluster.Pod
}

func startLiveService(t *testing.T, manifests string) *liveService {
	s := &liveService{Namespace: cluster.NewNamespace(t), t: t}
	s.Apply(manifests)
	s.pods = s.AwaitReady("web", 2)
	s.address = s.Service("web")
	return s
}

func (s *liveService) setMinReadySeconds(seconds string) {
	s.Kubectl("patch", "deployment", "web", "--patch", `{"spec": {"minReadySeconds": `+seconds+`}}`)
}

// roll replaces the pods under load, in two stages: until old and new pods have
// all served side by side, and until the old ones have gone. If those have
// shutdownproxy, in proxyContainer, none may report a loss.
func (s *liveService) roll(proxyContainer string, change func()) (together, leaving wire.LoadResult) {
	s.t.Helper()
	// No WebSockets: they would hold each drain to its limit.
	load := wire.Load{Address: s.address, KeepAlive: 4, Dialling: 1, Slow: 2, GRPC: 2}
	old := s.pods
	var logs []*cluster.Log
	for _, pod := range old {
		if proxyContainer != "" {
			logs = append(logs, s.Follow(pod.Name(), proxyContainer))
		}
	}

	s.setMinReadySeconds("500")
	// Both sets of clients start now, so that their connections are to the old pods.
	stopFirst, stopSecond := s.StartLoad(wire.Load{Address: s.address, KeepAlive: 1, Dialling: 2}), s.StartLoad(load)
	change()
	s.pods = s.AwaitPods("new and ready", "web", len(old), func(p cluster.Pod) bool {
		return p.Ready() && !slices.ContainsFunc(old, func(o cluster.Pod) bool { return o.Name() == p.Name() })
	})
	for _, pod := range slices.Concat(s.pods, old) {
		s.AwaitBody("http://"+s.address+"/", pod.Name())
	}
	together = stopFirst()

	s.setMinReadySeconds("0")
	for _, pod := range old {
		s.AwaitGone(pod.Name())
	}
	leaving = stopSecond()
	assert.Positive(s.t, servedByAny(leaving.HTTP, old))
	assert.Positive(s.t, servedByAny(leaving.HTTP, s.pods))
	for _, log := range logs {
		// Behind a moved port, a probe that meets the stopped app cannot be told from a client that went around the relay.
		assert.Contains(s.t, []any{"clean", "unknown"}, log.Await(reportMessage).Fields["outcome"])
	}
	s.t.Logf("side by side: served %d, lost %d; while the old pods left: served %d, lost %d", together.Served(), together.Lost(), leaving.Served(), leaving.Lost())
	return together, leaving
}

func TestTheAPIServerAcceptsEveryKindInEveryForm(t *testing.T) {
	t.Parallel()
	ns := cluster.NewNamespace(t)
	// Enforcement looks only at pods. For templates the profile can only be a warning.
	ns.Kubectl("label", "namespace", ns.Name, "pod-security.kubernetes.io/warn=restricted")
	dryRun := func(manifests string) (string, error) {
		return ns.Try(manifests, "apply", "--server-side", "--dry-run=server", "--validate=false", "--warnings-as-errors", "-o", "json", "-f", "-")
	}
	kinds := injectFixture(t, "kinds.yaml")
	for flags, count := range map[string]int{
		"--form=native":  6,
		"--form=wrapper": 6,
		"--drain=watch":  6,
		"--form=native --app-port-env=PORT --supervise --balancer=nlb": 6,
		"--form=sidecar --only=pod,deployment,statefulset,daemonset":   4,
	} {
		injected := cluster.PipeThrough(t, kinds, append([]string{"inject", "--image=shutdownproxy:dev"}, strings.Fields(flags)...)...)
		stored, err := dryRun(injected)
		require.NoError(t, err, flags)
		assert.Equal(t, count, strings.Count(stored, `"shutdownproxy/restore"`), flags)
		assert.Contains(t, cluster.PipeThrough(t, injected, "check"), "0 mistakes in 6 workloads")
	}

	_, err := dryRun(cluster.Replace(t, cluster.PipeThrough(t, kinds, "inject", "--image=shutdownproxy:dev", "--only=deployment"), "- ALL", "- CHOWN"))
	assert.ErrorContains(t, err, "PodSecurity", "a template that breaks the profile must be noticed")
}

func TestServerSideApplyTakesAnInjectionOverAnotherManagersObjectAndBack(t *testing.T) {
	t.Parallel()
	ns := cluster.NewNamespace(t)
	plain := cluster.Replace(t, injectFixture(t, "deployment.yaml"), "replicas: 2", "replicas: 0")
	plain = cluster.Replace(t, plain, "grpc: {port: 8080}", "tcpSocket: {port: http}")
	get := func(path string) string {
		return ns.Kubectl("get", "deployment", "web", "-o", "jsonpath={.spec.template.spec"+path+"}")
	}
	for _, flag := range []string{"--drain=auto", "--drain=relay", "--drain=watch", "--form=wrapper"} {
		_, err := ns.Try(plain, "create", "--validate=false", "--field-manager=another", "-f", "-")
		require.NoError(t, err)
		before := get("")
		injected := cluster.PipeThrough(t, plain, "inject", "--image=shutdownproxy:dev", flag)
		ns.Apply(injected)
		assert.Contains(t, cluster.PipeThrough(t, ns.Kubectl("get", "deployment,service", "-o", "yaml"), "check"), "0 mistakes", flag)
		assert.Contains(t, get(""), "--grace=", flag)
		ns.Apply(cluster.PipeThrough(t, injected, "inject", "--remove"))
		assert.JSONEq(t, before, get(""), flag)
		ns.Kubectl("delete", "deployment,service", "web")
	}
}
