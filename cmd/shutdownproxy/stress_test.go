//go:build linux

package main

import (
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func TestAnAnswerThatNeverEndsLeavesAGracefulAppItsStopTimeout(t *testing.T) {
	t.Parallel()
	s := run(t, "--grace 8 --stop-timeout 5", os.Args[0], asVariedApp, "true")
	response, err := http.Get("http://" + s.listen + "/lines?for=1h")
	require.NoError(t, err)
	defer response.Body.Close()
	s.terminate()
	_, err = io.ReadAll(response.Body)
	require.Error(t, err)
	report := s.report()
	assert.Equal(t, []any{drain.OutcomeCut, uint64(1), new(0)}, []any{report.Outcome, report.RequestsCut, report.ExitCode})
}

func TestAFailingAppIsRestartedThoughItsTrafficNeverStops(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	probed := &http.Server{Addr: testport.Address(t), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failing.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})}
	go func() { _ = probed.ListenAndServe() }()
	defer probed.Close()
	s := run(t, "--grace 300 --min-wait 1 --quiet 100 --probe-period 50ms --probe-timeout 30s --liveness http://"+probed.Addr+"/health", app()...)
	s.AwaitOutput("liveness passes")
	failing.Store(true)
	s.AwaitOutput("liveness fails")
	code(http.MethodGet, s.listen, "/")
	s.terminate()
	for deadline := time.Now().Add(testproc.Timeout); time.Now().Before(deadline) && s.Count("shutdown report") == 0; time.Sleep(beat) {
		code(http.MethodGet, s.listen, "/")
	}
	assert.Contains(t, s.report().Advice, "taken for a restart")
}

func TestAProbeOfAnotherPortLeavesItsPathOnTheTrafficPortToTheApp(t *testing.T) {
	t.Parallel()
	s := prepare(t, "run", "--min-wait 20 --readiness http://"+testport.Address(t)+"/health", app()...)
	s.Env = append(s.Env, "POD_NAME=web-1")
	s.serving().terminate()
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.listen, "/health"))
	// A second interrupt skips the rest of the wait.
	assert.Eventually(t, func() bool { return s.Cmd.Process.Signal(os.Interrupt) != nil }, testproc.Timeout, beat)
	report := s.report()
	assert.Equal(t, []any{"web-1", uint64(1)}, []any{report.Pod, report.RequestsServed})
}

func TestTheEnvoyHeaderWaitsForTheUnreadyDelay(t *testing.T) {
	t.Parallel()
	for delay, want := range map[string]string{"0s": "true", "100s": ""} {
		s := run(t, "--grace 300 --min-wait 100 --envoy-health-header --unready-delay "+delay, app()...)
		s.terminate()
		response, err := http.Get("http://" + s.listen)
		require.NoError(t, err)
		response.Body.Close()
		assert.Equal(t, want, response.Header.Get("X-Envoy-Immediate-Health-Check-Fail"), delay)
		assert.Eventually(t, func() bool { return s.Cmd.Process.Signal(os.Interrupt) != nil }, testproc.Timeout, beat)
	}
}
