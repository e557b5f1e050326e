//go:build linux

package main

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// underScript runs a command as "$@" of a script, which has a spare path as $0.
func underScript(t *testing.T, shell, script string, command []string) []string {
	if _, err := exec.LookPath(shell); err != nil {
		t.Skip("needs", shell)
	}
	return append([]string{shell, "-c", script, filepath.Join(t.TempDir(), "spare")}, command...)
}

func TestWhatReadsTheAppsOutputOutlivesItsCleanUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ shell, script string }{
		"tee":                        {"sh", `"$@" | tee "$0"`},
		"a longer pipeline":          {"sh", `"$@" 2>&1 | cat | tee "$0" | cat`},
		"a subshell on each side":    {"sh", `("$@"; true) | (cat; true)`},
		"a slow loop":                {"sh", `"$@" | while read -r line; do sleep 0.5; echo "$line"; done`},
		"a FIFO":                     {"sh", `mkfifo "$0"; cat "$0" & "$@" >"$0"; true`},
		"a FIFO that never ends":     {"sh", `mkfifo "$0"; cat <>"$0" & "$@" >"$0"; true`},
		"a file that is followed":    {"sh", `: >"$0"; tail -f "$0" & "$@" >>"$0"; true`},
		"process substitution":       {"bash", `exec "$@" > >(while read -r line; do sleep 0.2; echo "$line"; done)`},
		"a logger on stderr":         {"bash", `exec 2> >(cat); "$@" >&2; true`},
		"an app that is fed as well": {"sh", `sleep 100 | "$@" | cat`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := run(t, noWait, underScript(t, c.shell, c.script, app("-clean-up", "500ms"))...)
			pidOf(s.Process, "app")
			s.terminate()
			assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
			assert.Equal(t, 1, s.Count("app got terminated"))
			assert.Equal(t, 1, s.Count("app has finished"))
		})
	}
}

func TestAWorkerAtTheEndOfAPipelineStillGetsItsSignal(t *testing.T) {
	t.Parallel()
	s := run(t, "--listen none", underScript(t, "sh", `sleep 100 | "$@"`, app())...)
	pidOf(s.Process, "app")
	s.terminate()
	assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
	assert.Equal(t, 1, s.Count("app has finished"))
}

func TestTheLastWordsOfAnAppThatCrashesGetThroughItsLogger(t *testing.T) {
	t.Parallel()
	s := run(t, "", underScript(t, "bash", `exec "$@" > >(cat; sleep 0.5; echo flushed)`, app())...)
	pid, err := strconv.Atoi(pidOf(s.Process, "app"))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	s.Wait()
	assert.Equal(t, 1, s.Count("flushed\n"))
}

func TestAStalledAppsStacksGetThroughItsPipeline(t *testing.T) {
	t.Parallel()
	s := run(t, "--liveness /healthz --stall-timeout 1s --watchdog --dump-signal QUIT", underScript(t, "sh", `"$@" 2>&1 | cat`, app())...)
	s.AwaitOutput("liveness passes")
	require.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/deadlock"))
	assert.Equal(t, drain.OutcomeStalled, s.report().Outcome)
	assert.Positive(t, s.Count("sync.(*RWMutex).RLock"))
}
