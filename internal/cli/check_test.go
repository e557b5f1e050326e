package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func TestCheckPrintsFileLineCauseAndRemedy(t *testing.T) {
	const (
		cause  = "Service/web sends traffic here, and nothing keeps a stopping pod serving until that traffic has moved"
		rest   = `"notes": [], "protection": [{"object": "Deployment/web", "by": "none"}]`
		remedy = "Run shutdownproxy inject on it, or at least give each container a preStop sleep."
	)
	assert.Equal(t, manifestOutcome{code: 1, stdout: "<stdin>:17: Deployment/web: " + cause + " [no-drain]\n    " + remedy + "\n1 mistake in 1 workload\n"},
		runManifestCommand(sampleManifests, "check"))

	got := runManifestCommand(sampleManifests, "check", "-o", "json")
	assert.Equal(t, 1, got.code)
	assert.JSONEq(t, fmt.Sprintf(`{"workloads": 1, `+rest+`, "findings": [
		{"file": "<stdin>", "line": 17, "object": "Deployment/web", "rule": "no-drain", "cause": %q, "remedy": %q}]}`, cause, remedy), got.stdout)

	got = runManifestCommand(sampleManifests, "check", "-o", "json", "--ignore", "no-drain,probe-bypass")
	assert.Zero(t, got.code)
	assert.JSONEq(t, `{"workloads": 1, `+rest+`, "findings": []}`, got.stdout)
}

// wouldStart takes the words that follow the program's name as far as run or sidecar do before they listen.
func wouldStart(words []string) error {
	c := config.New(words[0] == "sidecar")
	if err := runsAgent(&cobra.Command{}, c).ParseFlags(words[1:]); err != nil {
		return err
	}
	if _, faults := c.Resolve(func(string) string { return "" }); len(faults) > 0 {
		return faults[0]
	}
	return nil
}

func TestCheckAndTheCommandsAgreeOnWhatStarts(t *testing.T) {
	for _, line := range []string{
		"", "--listen 8000", "--listen=[::]:8000", "--listen=none", "--listen=None", "--listen=8081", "--listen=99999", "--admin=8080",
		"--protocol=tcp", "--protocol=http", "--route=1=2/tcp,3=4", "--route=1", "--route=8080=1", "--listen=none --route=1=2",
		"--liveness=/a", "--liveness=a", "--liveness=grpc://:1/a", "--liveness=tcp://app", "--liveness=http://127.0.0.1:8080/a", "--readiness=tcp://localhost:9740",
		"--listen=none --liveness=/a", "--listen=none --upstream=1 --liveness=/a", "--probe-period=0", "--probe-timeout=2", "--probe-header=A:b", "--probe-header=A",
		"--min-wait=24", "--min-wait=25", "--min-wait=-1", "--quiet=auto", "--quiet=1m", "--stream-grace=20 --stream-spread=5", "--stop-timeout=30",
		"--stop-signal=winch", "--dump-signal=LOUD", "--forwarded-for", "--proxy-protocol=false", "--proxy-protocol=maybe",
		"--watchdog", "--watchdog=false", "--watchdog --liveness=/a", "--watchdog --liveness=/a --app-container=app", "--watchdog --liveness=/a --stall-timeout=0",
		"--envoy-admin=http://127.0.0.1:9901", "--envoy-admin=http://127.0.0.1:9901 --listen=1", "--notify=http://a/b", "--notify=a",
		"--log-format=text", "--log-format=xml", "--platform=nomad", "--platform=auto", "--stop-signal=STOP", "--watch=8080", "--watch=9740", "--watch=x", "--keep-port", "--hook-token=t", "--grace", "--nonsense",
	} {
		for _, words := range [][]string{
			append([]string{"sidecar", "--hook-token=t"}, strings.Fields(line)...),
			slices.Concat([]string{"run"}, strings.Fields(line), []string{"--", "app"}),
		} {
			args, err := json.Marshal(words)
			require.NoError(t, err)
			found := runManifestCommand(fmt.Sprintf("{kind: Pod, spec: {containers: [{name: app}, {name: shutdownproxy, args: %s}]}}", args),
				"check", "--ignore", "hook-missing,app-container,grace")
			refusal := wouldStart(words)
			assert.Equal(t, refusal != nil, found.code != 0, "%s\nthe command: %v\ncheck: %s", words, refusal, found.stdout)
		}
	}
}

func TestWhatInjectWritesStarts(t *testing.T) {
	for _, flags := range []string{"", "--capture=init", "--supervise", "--drain=relay", "--form=sidecar", "--form=wrapper", "--balancer=nlb --app-port-env=PORT", "--port=none", "--drain=watch", "--drain=watch --form=wrapper", "--port=http -- --max-wait=3"} {
		injected := runManifestCommand(sampleDeployment, append([]string{"inject", "--image=proxy:1"}, strings.Fields(flags)...)...)
		type container struct{ Command, Args []string }
		var deployment struct {
			Spec struct {
				Template struct {
					Spec struct {
						Containers []container
						Init       []container `yaml:"initContainers"`
					}
				}
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(injected.stdout), &deployment))
		pod := deployment.Spec.Template.Spec
		require.NotEmpty(t, pod.Containers, injected.stderr)
		all := slices.Concat(pod.Containers, pod.Init)
		words := all[len(all)-1].Args
		if words[0] == "copy" {
			words = all[0].Command[1:]
		}
		assert.NoError(t, wouldStart(words), flags)
	}
}
