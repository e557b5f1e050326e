// Package chart installs charts/shutdownproxy on the test cluster, for one test at a time.
package chart

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/renderer"
)

// The names of the chart's workloads, which are also their pods' label app.
const (
	Controller = "shutdownproxy-controller"
	Agent      = "shutdownproxy-agent"
)

// Folder is the chart's, from the root of a checkout.
const Folder = "charts/shutdownproxy"

// Exclude keeps other test processes from installing the chart until the test ends. A cluster has room for one
// controller, and its node agent captures every injected pod. Tests of one process must not hold this at once.
func Exclude(t testing.TB) {
	t.Helper()
	lock, err := os.OpenFile(filepath.Join(os.TempDir(), "shutdownproxy-chart.lock"), os.O_CREATE|os.O_RDONLY, 0o644)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	require.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
}

// Release is the chart's release, in a namespace of its own that admits the node agent.
type Release struct {
	*cluster.Namespace
	t    testing.TB
	user renderer.User
}

// New installs nothing yet. Whatever is installed goes when the test ends.
func New(t testing.TB) *Release {
	t.Helper()
	Exclude(t)
	r := &Release{cluster.NewNamespace(t), t, renderer.NewUser(t)}
	r.Kubectl("label", "namespace", r.Name, "--overwrite", "pod-security.kubernetes.io/enforce=privileged")
	t.Cleanup(r.Uninstall)
	return r
}

// Install installs this checkout's chart with more of Helm's arguments, and waits until it injects.
func Install(t testing.TB, args ...string) *Release {
	t.Helper()
	images := Images(t)
	r := New(t)
	r.Upgrade(slices.Concat([]string{"--install"}, images, args)...)
	r.AwaitServing()
	return r
}

// Images returns the arguments that give the chart this checkout's images.
func Images(t testing.TB) []string {
	t.Helper()
	controller := cluster.Image(t, "controller", cluster.Program(t, Controller, "controller"))
	return []string{"--set", "image=" + cluster.ProductImage(t) + ",controller.image=" + controller}
}

// Upgrade keeps the values that it is not given.
func (r *Release) Upgrade(args ...string) {
	r.t.Helper()
	require.NoError(r.t, r.TryUpgrade(Folder, args...))
}

// TryUpgrade is Upgrade to the chart in any folder.
func (r *Release) TryUpgrade(folder string, args ...string) error {
	_, err := r.TryHelm(product.Root(r.t), r.user.Env, slices.Concat([]string{"upgrade", "shutdownproxy", folder, "--reuse-values"}, args)...)
	return err
}

// Uninstall also removes the CRD, which Helm would keep, so that no later test meets an earlier one's.
func (r *Release) Uninstall() {
	r.t.Helper()
	r.Helm(product.Root(r.t), r.user.Env, "uninstall", "shutdownproxy", "--ignore-not-found")
	r.Kubectl("delete", "crd", "drainreports.shutdownproxy.github.io", "--ignore-not-found")
}

// LonePod asks for shutdownproxy, and is not meant to run.
const LonePod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lone", "annotations": {"shutdownproxy/inject": "true"}},
"spec": {"containers": [{"name": "app", "image": "app", "securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false,
"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}]}}`

// Admitted returns, as JSON, what the API server would store of a pod that it is sent now.
func Admitted(ns *cluster.Namespace, pod string) string {
	stored, _ := ns.Try(pod, "create", "--dry-run=server", "--validate=false", "-o", "json", "-f", "-") // A pod that is refused gives "".
	return stored
}

// Injects tells whether the API server would give shutdownproxy to a pod that it is sent now.
func Injects(ns *cluster.Namespace, pod string) bool {
	return strings.Contains(Admitted(ns, pod), "shutdownproxy/restore")
}

// AwaitServing waits until the latest replicas and agents are ready, and the webhook answers.
func (r *Release) AwaitServing() {
	r.t.Helper()
	Label(r.Namespace, "enabled")
	r.Kubectl("rollout", "status", "deployment", Controller, "--timeout=2m")
	// A replica that is leaving still answers for a moment.
	r.AwaitPods("leaving", Controller, 0, func(p cluster.Pod) bool { return !p.Gone && p.Metadata.DeletionTimestamp != nil })
	if r.Kubectl("get", "daemonsets", "-o", "name") != "" {
		r.Kubectl("rollout", "status", "daemonset", Agent, "--timeout=2m")
	} else {
		r.AwaitPods("there", Agent, 0, func(p cluster.Pod) bool { return !p.Gone })
	}
	require.Eventually(r.t, func() bool { return Injects(r.Namespace, LonePod) }, 2*time.Minute, 250*time.Millisecond, "the webhook never answered")
}

// Label gives a namespace the label shutdownproxy/inject.
func Label(ns *cluster.Namespace, value string) {
	ns.Kubectl("label", "namespace", ns.Name, "--overwrite", "shutdownproxy/inject="+value)
}
