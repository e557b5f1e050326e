package protocols_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func TestH2loadLosesNoRequestThatItStarted(t *testing.T) {
	t.Parallel()
	result := terminateUnderH2load(t, fleet.Run)
	assert.Equal(t, result.started, result.succeeded)
	assert.Equal(t, result.executed, result.succeeded)
}

func TestWithoutShutdownproxyH2loadLosesRequestsThatItStarted(t *testing.T) {
	t.Parallel()
	result := terminateUnderH2load(t, fleet.Bare)
	assert.Greater(t, result.started, result.succeeded)
}

// h2loadResult has h2load's own counters, and the app's. h2load's "failed" includes all that it never started.
type h2loadResult struct{ started, succeeded, executed int }

func terminateUnderH2load(t *testing.T, form fleet.Form) (result h2loadResult) {
	// h2load does not connect again, so it stops long before it has made them all.
	const requests, requestsFirst = 1_000_000, 3000
	testproc.Require(t, "h2load")
	pod := fleet.StartPod(t, form, local.Config{Flags: []string{"--min-wait", "1s", "--quiet", "1s"}})
	body := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(body, []byte("h2load"), 0o600))
	h2load := testproc.Start(t, exec.Command("h2load",
		"--requests", strconv.Itoa(requests), "--clients", "10", "--max-concurrent-streams", "10", "--data", body, "http://"+pod.HTTP+"/call"))
	h2load.Await("its first requests", func() bool { return len(pod.Executed()) >= requestsFirst })
	pod.Terminate()
	h2load.Wait()
	pod.Wait()

	_, summary, _ := strings.Cut(h2load.Output(), "\nrequests: ")
	var total, done int
	_, err := fmt.Sscanf(summary, "%d total, %d started, %d done, %d succeeded", &total, &result.started, &done, &result.succeeded)
	require.NoError(t, err)
	require.Less(t, result.started, requests, "h2load finished before the termination")
	result.executed = len(pod.Executed())
	t.Logf("%+v", result)
	return result
}
