package kubernetes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/renderer"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

const chartValues = `
replicaCount: 2
image: {repository: %q, tag: %q}
podLabels: {app: web}
service: {port: 8080}
livenessProbe: {httpGet: {path: /healthz}, timeoutSeconds: 5}
readinessProbe: {httpGet: {path: /healthz}, timeoutSeconds: 5, periodSeconds: 1}
securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
`

func TestAChartIsUpgradedWithThePostRendererAndRolledBack(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	user, ns := renderer.NewUser(t), cluster.NewNamespace(t)
	folder, image := user.Chart(), cluster.AppImage(t)
	colon := strings.LastIndex(image, ":")
	require.NoError(t, os.WriteFile(filepath.Join(folder, "values.yaml"), fmt.Appendf(nil, chartValues, image[:colon], image[colon+1:]), 0o644))
	helm := func(command string) {
		ns.Helm(folder, append(user.Env, "SHUTDOWNPROXY_HOOK_TOKEN=kept"), strings.Fields(command)...)
	}
	upgrade := strings.Replace(renderer.Manual(t, "helm upgrade"), "IMAGE", cluster.ProductImage(t), 1)[len("helm "):] + " -f values.yaml"
	get := func(path string) string { return ns.Kubectl("get", "deployment", "web", "-o", "jsonpath={"+path+"}") }

	helm("install web ./chart -f values.yaml")
	ns.AwaitReady("web", 2)
	address, bare := ns.Service("web"), get(".spec.template")
	roll := func(name, command string) (dialling, kept wire.LoadResult) {
		stopDialling := ns.StartLoad(wire.Load{Address: address, Dialling: 4})
		// These keep their connections and are always busy, so what they lose is not left to chance.
		stopKeeping := ns.StartLoad(wire.Load{Address: address, Slow: 4})
		rollout := ns.RollBy("web", func() { helm(command) })
		dialling, kept = stopDialling(), stopKeeping()
		assert.Positive(t, servedByAny(dialling.HTTP, rollout.Old))
		assert.Positive(t, servedByAny(dialling.HTTP, rollout.New))
		t.Logf("%s, in %.0f s: dialling clients lost %d of %d, and the others %d of %d", name, rollout.Done.Seconds(),
			dialling.Lost(), dialling.Lost()+dialling.Served(), kept.Lost(), kept.Lost()+kept.Served())
		return dialling, kept
	}

	_, bySleep := roll("from the sleep", upgrade)
	require.Positive(t, bySleep.Lost(), "this load must notice a loss")
	assert.Contains(t, get(".spec.template.spec.initContainers"), "--capture=8080")

	generation := get(".metadata.generation")
	helm(upgrade)
	assert.Equal(t, generation, get(".metadata.generation"), "the same upgrade must not roll the pods")

	for _, step := range [][2]string{{"from one injected pod to the next", upgrade + " --set podAnnotations.release=next"}, {"back to the sleep", "rollback web 1"}} {
		dialling, kept := roll(step[0], step[1])
		assert.Zero(t, dialling.Lost(), dialling)
		assert.LessOrEqual(t, kept.Lost(), bySleep.Lost(), kept)
	}
	assert.JSONEq(t, bare, get(".spec.template"))
	assert.Empty(t, ns.Events("FailedPreStopHook"))
}
