// Package renderers_test follows docs/manifests.md with the real Helm and Kustomize, and no cluster.
package renderers_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/renderer"
)

const worker = `apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  template:
    metadata: {labels: {app: worker}}
    spec: {containers: [{name: worker, image: worker}]}
`

func TestHelmAndKustomizeInjectAChartsServerAndNothingElse(t *testing.T) {
	t.Parallel()
	user := renderer.NewUser(t)
	folder := user.Chart()
	save := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	save("chart/templates/worker.yaml", worker)
	save("all.yaml", user.Must(folder, "helm template web ./chart"))
	save("shutdownproxy.yaml", regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(renderer.Page(t))[1])
	save("kustomization.yaml", "resources: [all.yaml]\ntransformers: [shutdownproxy.yaml]\n")

	for _, command := range []string{
		strings.Replace(renderer.Manual(t, "helm upgrade"), "upgrade --install", "template", 1),
		renderer.Manual(t, "kustomize build"),
	} {
		stdout, stderr, err := user.Try(folder, command)
		require.Error(t, err, command)
		assert.Contains(t, stderr, "set SHUTDOWNPROXY_HOOK_TOKEN")
		assert.Empty(t, stdout)

		command = "SHUTDOWNPROXY_HOOK_TOKEN=kept " + command
		stdout, stderr, err = user.Try(folder, command)
		require.NoError(t, err, stderr)
		assert.Equal(t, 1, strings.Count(stdout, "shutdownproxy/restore"), stdout)
		for _, flag := range []string{"--capture=80\n", "--min-wait=5s\n", "--hook-token=kept\n", "image: IMAGE\n"} {
			assert.Contains(t, stdout, flag)
		}
		assert.Equal(t, stdout, user.Must(folder, command), "the same input gives the same output")
		assert.Contains(t, user.Must(folder, command+" | shutdownproxy check"), "0 mistakes in 3 workloads")
		assert.Contains(t, user.Must(folder, command+" | shutdownproxy inject --remove"), "seconds: 5")
	}
}
