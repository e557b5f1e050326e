//go:build linux

package main

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// watching prepares a watch on the app's port, which the flags call PORT.
func watching(t *testing.T, command, flags string, child ...string) *instance {
	s := prepare(t, command, "--listen none --watch PORT "+flags, child...)
	_, port, _ := net.SplitHostPort(s.upstream)
	for i := range s.Args {
		s.Args[i] = strings.ReplaceAll(s.Args[i], "PORT", port)
	}
	s.listen, s.Env = s.upstream, append(s.Env, "PORT="+port)
	return s
}

func TestAWatchHoldsTheSignalUntilARequestIsAnsweredAndTakesNoProbeForOne(t *testing.T) {
	t.Parallel()
	// In a busy namespace, any connection might have been a request.
	if !testnet.Enter(t) {
		return
	}
	s := watching(t, "run", "--min-wait 1 --quiet 1 --readiness http://:PORT/ --probe-period 100ms", app()...).serving()
	s.AwaitOutput("readiness passes")
	slow := s.slowRequest("4s")
	s.terminate()
	s.await(func(status drain.Status) bool { return status.Peers == "127.0.0.1" })
	assert.Equal(t, http.StatusOK, <-slow)

	report := s.report()
	assert.Equal(t, drain.OutcomeClean, report.Outcome)
	assert.Equal(t, drain.ObservedConnections, report.Observed)
	assert.EqualValues(t, 1, report.RequestsTotal)
	assert.Empty(t, report.Advice)
}

func TestAWatchCountsARequestThatOutlastsTheDrain(t *testing.T) {
	t.Parallel()
	s := watching(t, "run", "--min-wait 0 --max-wait 1 --readiness http://:PORT/", app()...).serving()
	// The probe shows that this port answers its clients.
	s.AwaitOutput("readiness passes")
	slow := s.slowRequest("1m")
	s.terminate()
	assert.Zero(t, <-slow)
	report := s.report()
	assert.Equal(t, drain.OutcomeCut, report.Outcome)
	assert.EqualValues(t, 1, report.RequestsCut)
}

func TestAWatchOnTheWrongPortIsStillASleepAndSaysSo(t *testing.T) {
	t.Parallel()
	s := watching(t, "sidecar", "--hook-token "+token+" --min-wait 2 --readiness tcp://:PORT").serving()
	own := s.hook("/prestop")
	assert.Equal(t, http.StatusOK, <-s.hook("/prestop/app"))
	assert.Equal(t, http.StatusOK, <-own)

	report := s.report()
	assert.GreaterOrEqual(t, report.DrainSeconds, 2.0)
	assert.Equal(t, drain.ObservedNothing, report.Observed)
	assert.Equal(t, drain.OutcomeUnknown, report.Outcome, "the app may have died before this sidecar started")
	assert.Contains(t, report.Advice, "Nothing ever listened")
	assert.Equal(t, 1, s.Count("nothing has listened on a watched port"))
}

func TestAWatchingSidecarSeesItsAppRestartAndDrainsAgain(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t) {
		return
	}
	s := watching(t, "sidecar", "--hook-token "+token+" --min-wait 0 --quiet 0")
	app := startBare(t, s.upstream)
	s.serving()
	for round := range 2 {
		slow := s.slowRequest("3s")
		assert.Equal(t, http.StatusOK, <-s.hook("/prestop/app"))
		app.Signal(syscall.SIGTERM)
		assert.Equal(t, http.StatusOK, <-slow)
		s.awaitPhase(drain.Starting)
		require.Eventually(t, func() bool { return len(s.reports()) == round+1 }, testproc.Timeout, testproc.Timeout/1000)
		assert.Equal(t, drain.OutcomeClean, s.reports()[round].Outcome)
		app = startBare(t, s.upstream)
		s.awaitPhase(drain.Serving)
	}
}

func TestAWatchedAppThatDeadlocksIsKilledLongBeforeItsGracePeriodEnds(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t) {
		return
	}
	s := watching(t, "run", "--grace 1h --min-wait 30m --liveness http://:PORT/ --stall-timeout 2", app("-clean-up", "1h")...).serving()
	s.AwaitOutput("liveness passes")
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.listen, "/deadlock"))
	s.terminate()
	assert.Equal(t, drain.OutcomeStalled, s.report().Outcome)
}

func TestTrafficThatBypassesARelayHoldsTheDrainAndIsReported(t *testing.T) {
	t.Parallel()
	s := run(t, "--min-wait 1 --quiet 0 --readiness /", app()...)
	assert.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/"))
	s.listen = s.upstream
	slow := s.slowRequest("4s")
	s.terminate()
	assert.Equal(t, http.StatusOK, <-slow)

	report := s.report()
	assert.EqualValues(t, 1, report.BypassConnections)
	assert.Equal(t, drain.ObservedConnections, report.Observed)
	assert.Contains(t, report.Advice, "targetPort")
}

func TestARelaysOwnConnectionsAreNoBypass(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t, "address add 192.0.2.7/32 dev lo") {
		return
	}
	for _, source := range []string{"loopback", "pod"} {
		s := run(t, "--min-wait 1 --quiet 2 --readiness /ready --probe-period 50ms --source "+source, app()...)
		assert.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/"))
		s.terminate()
		for range 200 {
			require.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/"))
		}
		report := s.report()
		assert.Zero(t, report.BypassConnections)
		assert.Equal(t, drain.ObservedRequests, report.Observed)
		assert.EqualValues(t, 201, report.RequestsTotal)
	}
}
