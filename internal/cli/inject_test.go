package cli

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	sampleService = `apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
`
	sampleDeployment = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: app
          command: [/web]
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: http}}
`
	sampleManifests = sampleService + "---\n" + sampleDeployment
)

type manifestOutcome struct {
	code           int
	stdout, stderr string
}

// runManifestCommand runs inject or check as Main does, with the given standard input.
func runManifestCommand(stdin string, args ...string) manifestOutcome {
	var stdout, stderr bytes.Buffer
	root := &cobra.Command{SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(newInjectCommand(), newCheckCommand())
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	var exit exitError
	if err := root.Execute(); err != nil && !errors.As(err, &exit) {
		exit = exitError{2, err}
	}
	if exit.err != nil {
		stderr.WriteString(exit.err.Error())
	}
	return manifestOutcome{exit.code, stdout.String(), stderr.String()}
}

func manifestDirectory(t *testing.T, files map[string]string) string {
	t.Helper()
	directory := t.TempDir()
	for name, content := range files {
		path := filepath.Join(directory, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o640))
	}
	return directory
}

func TestInjectCheckAndRemoveWorkAsAPipe(t *testing.T) {
	injected := runManifestCommand(sampleManifests, "inject", "--image", "proxy:1", "--balancer", "alb", "--", "--quiet=2s")
	require.Zero(t, injected.code, injected.stderr)
	assert.Empty(t, injected.stderr)
	assert.Contains(t, injected.stdout, "- --min-wait=70s\n")
	assert.Contains(t, injected.stdout, "- --quiet=2s\n")
	assert.Equal(t, manifestOutcome{stdout: "0 mistakes in 1 workload\n"}, runManifestCommand(injected.stdout, "check", "-f", "-"))
	assert.Equal(t, manifestOutcome{stdout: sampleManifests}, runManifestCommand(injected.stdout, "inject", "--remove"))
}

func TestInjectKeepsNotesOutOfTheManifests(t *testing.T) {
	got := runManifestCommand(sampleDeployment, "inject", "--image", "proxy:1", "--supervise")
	assert.Zero(t, got.code)
	assert.Contains(t, got.stderr, "note: <stdin>:10: Deployment/web: --supervise runs")
	assert.NotContains(t, got.stdout, "note:")
}

func TestInjectWritesNothingUnlessAllIsWell(t *testing.T) {
	unsafe := strings.NewReplacer("web", "api", "targetPort: http", "targetPort: 8080").Replace(sampleManifests)
	for want, c := range map[string]struct {
		second string
		code   int
	}{
		"b.yaml:6: Service/api: this Service finds port 8080": {unsafe, 1},
		"b.yaml:2: not valid YAML":                            {"kind: Pod\n- x\n", 2},
	} {
		for _, mode := range []string{"--in-place=false", "--in-place"} {
			directory := manifestDirectory(t, map[string]string{"a.yaml": sampleManifests, "b.yaml": c.second})
			got := runManifestCommand("", "inject", "-f", directory, "--image", "proxy:1", "--drain=relay", mode)
			assert.Equal(t, c.code, got.code)
			assert.Contains(t, got.stderr, want)
			assert.Empty(t, got.stdout)
			first, err := os.ReadFile(filepath.Join(directory, "a.yaml"))
			require.NoError(t, err)
			assert.Equal(t, sampleManifests, string(first))
		}
	}
}

func TestInjectInPlaceRewritesOnlyWhatChanges(t *testing.T) {
	directory := manifestDirectory(t, map[string]string{"service.yml": sampleService, "real/deployment.txt": sampleDeployment, ".git/x.yaml": "{"})
	service, deployment := filepath.Join(directory, "service.yml"), filepath.Join(directory, "real", "deployment.txt")
	require.NoError(t, os.Symlink(deployment, filepath.Join(directory, "deployment.yaml")))
	before, err := os.Stat(service)
	require.NoError(t, err)

	require.Equal(t, manifestOutcome{}, runManifestCommand("", "inject", directory, "--in-place", "--image", "proxy:1"))
	assert.Zero(t, runManifestCommand("", "check", "-f", service, "-f", deployment).code)
	after, err := os.Stat(service)
	require.NoError(t, err)
	assert.True(t, os.SameFile(before, after))
	rewritten, err := os.Stat(deployment)
	require.NoError(t, err)
	assert.Equal(t, before.Mode(), rewritten.Mode())

	require.Equal(t, manifestOutcome{}, runManifestCommand("", "inject", directory, "--in-place", "--image", "proxy:1", "--remove"))
	restored, err := os.ReadFile(deployment)
	require.NoError(t, err)
	assert.Equal(t, sampleDeployment, string(restored))
	left, err := os.ReadDir(filepath.Dir(deployment))
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func TestInjectPrintsSeveralFilesAsOneStream(t *testing.T) {
	directory := manifestDirectory(t, map[string]string{"a.yaml": sampleService, "b.yaml": sampleDeployment})
	injected := runManifestCommand("", "inject", "-f", directory, "-f", filepath.Join(directory, "b.yaml"), "--image", "proxy:1")
	assert.Equal(t, "---\n"+sampleManifests, runManifestCommand(injected.stdout, "inject", "--remove").stdout)
}

func TestManifestCommandsExplainBadUse(t *testing.T) {
	for want, args := range map[string][]string{
		"--image is missing":            {"inject"},
		"add --dry-run":                 {"inject", "--image", "proxy:1", "-o", "json"},
		"cannot rewrite standard input": {"inject", "--in-place", "--image", "proxy:1"},
		"no Kubernetes object found":    {"inject", "--remove"},
		"check the path given with -f":  {"check", "-f", filepath.Join(t.TempDir(), "absent.yaml")},
		"has no .yaml, .yml or .json":   {"check", t.TempDir()},
		"give text or json":             {"check", "-o", "xml"},
		"the rules are [no-drain":       {"check", "--ignore", "everything"},
	} {
		got := runManifestCommand("", args...)
		assert.Equal(t, 2, got.code, want)
		assert.Contains(t, got.stderr, want)
		assert.Empty(t, got.stdout)
	}
}

func TestAPlanSaysWhatEachWorkloadWouldGet(t *testing.T) {
	chart := sampleManifests + "---\n{kind: Pod, metadata: {name: iis}, spec: {os: {name: windows}, containers: [{image: a}]}}\n"
	for flag, code := range map[string]int{"--strict=false": 0, "--strict": 1} {
		got := runManifestCommand(chart, "inject", "--image=proxy:1", "--dry-run", "--output=json", flag)
		assert.Equal(t, code, got.code)
		assert.JSONEq(t, `{"workloads": [
			{"object": "Deployment/web", "action": "capture", "reason": "captures 8080 if the node agent is there, and otherwise watches"},
			{"object": "Pod/iis", "action": "skip", "reason": "its pods can run on Windows, and shutdownproxy cannot"}]}`, got.stdout)
	}
	assert.Regexp(t, `^Deployment/web +capture +captures.*\nPod/iis +skip`, runManifestCommand(chart, "inject", "--image=proxy:1", "--dry-run").stdout)
	strict := runManifestCommand(chart, "inject", "--image=proxy:1", "--strict")
	assert.Equal(t, 1, strict.code)
	assert.Empty(t, strict.stdout)
}

func TestASecretInTheEnvironmentMakesTheOutputRepeat(t *testing.T) {
	t.Setenv("SHUTDOWNPROXY_HOOK_TOKEN", "kept\n")
	got := runManifestCommand(sampleManifests, "inject", "--image=proxy:1")
	assert.Contains(t, got.stdout, "--hook-token=kept\n")
	assert.Equal(t, got, runManifestCommand(sampleManifests, "inject", "--image=proxy:1"))
}
