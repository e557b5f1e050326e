package protocols_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

type loopTotals struct {
	Succeeded int
	Failures  []string
}

// loopAcrossRetirements replaces pods under testdata/closed_loop.js, and returns its totals and the ids that the apps ran.
func loopAcrossRetirements(t *testing.T, form fleet.Form, delay time.Duration) (totals loopTotals, executed []string) {
	testproc.Require(t, "node")
	cmd := exec.CommandContext(t.Context(), "node", "testdata/closed_loop.js", strconv.Itoa(channels), strconv.Itoa(workersPerChannel))
	cmd.Stderr = os.Stderr
	routes, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var progress atomic.Int64
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if n, err := strconv.ParseInt(lines.Text(), 10, 64); err == nil {
				progress.Store(n)
			} else {
				assert.NoError(t, json.Unmarshal(lines.Bytes(), &totals))
			}
		}
		_ = cmd.Wait()
	}()

	r := &rollout{t: t, form: form, delay: delay}
	fmt.Fprintln(routes, r.startPod().HTTP)
	for gaveUp := false; !gaveUp && (len(r.pods) <= leastRetirements || progress.Load() < int64(*calls)); {
		old, next := r.pods[len(r.pods)-1], r.startPod()
		time.Sleep(podLifetime)
		old.Terminate()
		time.Sleep(routingLag)
		fmt.Fprintln(routes, next.HTTP)
		old.Wait()
		select {
		case <-ended:
			gaveUp = true
		default:
		}
	}
	routes.Close()
	<-ended
	for _, pod := range r.pods {
		executed = append(executed, pod.Executed()...)
	}
	r.pods[len(r.pods)-1].Terminate()
	t.Logf("%d retirements: %d succeeded, %d failed", len(r.pods)-1, totals.Succeeded, len(totals.Failures))
	return totals, executed
}

// A caller that a response prompts is the case that the relay can protect in full, so nothing is excused here.
func TestNodeCallersThatFollowTheirResponsesNeverFail(t *testing.T) {
	tier.FullOnly(t)
	sideBySide(t, links, func(t *testing.T, delay time.Duration) {
		totals, executed := loopAcrossRetirements(t, fleet.Run, delay)
		assert.Empty(t, totals.Failures)
		assert.Len(t, executed, totals.Succeeded)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(executed))), totals.Succeeded, "each ran once")

		bare, _ := loopAcrossRetirements(t, fleet.Bare, delay)
		assert.NotEmpty(t, bare.Failures, "without shutdownproxy")
	})
}
