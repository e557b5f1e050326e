package apps_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
)

// recipe holds the words after `shutdownproxy run` and `shutdownproxy inject` under one heading of docs/platforms.md.
type recipe struct{ run, inject []string }

func recipes(t *testing.T) map[string]recipe {
	text, err := os.ReadFile(filepath.Join(product.Root(t), "docs", "platforms.md"))
	require.NoError(t, err)
	found, heading := map[string]recipe{}, ""
	for line := range strings.Lines(strings.ReplaceAll(string(text), "\\\n", " ")) {
		r := found[heading]
		switch words := strings.Fields(line); {
		case strings.HasPrefix(line, "##"):
			heading = strings.Join(words[1:], " ")
			continue
		case strings.HasPrefix(line, "shutdownproxy run "):
			require.Nil(t, r.run, "a second command under %s", heading)
			r.run = words[2:]
		case strings.HasPrefix(line, "shutdownproxy inject "):
			require.Nil(t, r.inject, "a second command under %s", heading)
			r.inject = words[2:]
		default:
			continue
		}
		found[heading] = r
	}
	require.Len(t, found, 5)
	return found
}

func (r recipe) runFlags() []string { return r.run[:slices.Index(r.run, "--")] }

func TestTheFlagsOfEveryRecipeAreAccepted(t *testing.T) {
	t.Parallel()
	for name, r := range recipes(t) {
		if r.run == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			proxy := local.Start(t, local.Config{Flags: r.runFlags(), Command: []string{"sleep", "600"}})
			proxy.AwaitPhase("starting")
			// An app that has never listened has nothing to drain.
			proxy.Signal(syscall.SIGTERM)
			assert.Equal(t, "clean", proxy.Report().Outcome)
		})
	}
}

func TestEachBalancerGetsTheWaitThatTheManualGives(t *testing.T) {
	t.Parallel()
	command := recipes(t)["Cloud balancers"].inject
	for balancer, wait := range map[string]string{"gke": "60s", "alb": "70s", "azure": "90s", "nlb": "120s"} {
		inject := exec.CommandContext(t.Context(), product.Binary(t), slices.Concat([]string{"inject"}, command, []string{"--balancer", balancer})...)
		inject.Dir = "testdata"
		manifest, err := inject.Output()
		require.NoError(t, err)
		assert.Contains(t, string(manifest), "--min-wait="+wait)
	}
}
