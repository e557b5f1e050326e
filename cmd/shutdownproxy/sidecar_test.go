//go:build linux

package main

import (
	"context"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const token = "s3cr3t"

// pod is a sidecar and its app, with the test as their kubelet. e2e/kubernetes has a real one.
func pod(t *testing.T, flags string) (sidecar *instance, app *testproc.Process) {
	sidecar = prepare(t, "sidecar", "--hook-token "+token+" "+flags)
	app = startBare(t, sidecar.upstream)
	return sidecar.serving(), app
}

func (s *instance) hook(path string) <-chan int {
	answered := make(chan int, 1)
	go func() { answered <- code(http.MethodGet, s.admin, path, "X-Shutdown-Token", token) }()
	return answered
}

func TestTheAppsHookIsAnsweredAfterTheDrainInEitherOrderWithTheSidecarsSignal(t *testing.T) {
	t.Parallel()
	for name, signalFirst := range map[string]bool{"signal first": true, "hook first": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, app := pod(t, "--min-wait 2 --quiet 0")
			slow := s.slowRequest("4s")
			if signalFirst {
				s.terminate()
			}
			hook := s.hook("/prestop/app")
			s.AwaitOutput("preStop hook called")
			s.Signal(syscall.SIGTERM)
			assert.Equal(t, http.StatusOK, <-hook)
			assert.Equal(t, http.StatusOK, code(http.MethodGet, s.admin, "/livez"), "it stays until the app has gone")
			app.Signal(syscall.SIGTERM)
			assert.Equal(t, http.StatusOK, <-slow)
			assert.Zero(t, s.Wait())
			assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
			assert.Equal(t, 1, app.Count("app got "))
		})
	}
}

func TestWhenOnlyTheAppRestartsRequestsWaitForItAndASecondDrainWorks(t *testing.T) {
	t.Parallel()
	s, app := pod(t, noWait)
	assert.Equal(t, http.StatusOK, <-s.hook("/prestop/app"))
	waiting := make(chan int)
	go func() { waiting <- code(http.MethodPost, s.listen, "/count?id=held") }()
	app.Signal(syscall.SIGTERM)
	s.awaitPhase(drain.Starting)
	assert.Equal(t, http.StatusServiceUnavailable, code(http.MethodGet, s.admin, "/readyz"))

	app = startBare(t, s.upstream)
	assert.Equal(t, http.StatusOK, <-waiting)
	app.AwaitOutput("ran held")
	s.awaitPhase(drain.Serving)
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.admin, "/readyz"))

	slow, own := s.slowRequest("3s"), s.hook("/prestop")
	assert.Equal(t, http.StatusOK, <-s.hook("/prestop/app"))
	app.Signal(syscall.SIGTERM)
	assert.Equal(t, []int{http.StatusOK, http.StatusOK}, []int{<-slow, <-own})
	assert.Zero(t, s.Wait())
	assert.Len(t, s.reports(), 2)
}

func TestAContainerThatRestartsAloneIsReleasedWithNoDrain(t *testing.T) {
	t.Parallel()
	s, _ := pod(t, noWait)
	assert.Equal(t, http.StatusOK, <-s.hook("/prestop/hold?container=backend"))
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.admin, "/readyz"))
	_, status := testproc.Fetch(http.MethodGet, s.admin, "/status")
	assert.Contains(t, status, `"restarts":{"backend":"`)
	assert.Zero(t, s.Count(`"draining"`))
}

func TestASidecarOutlastsAContainerThatIsHeldLongerThanTheApp(t *testing.T) {
	t.Parallel()
	s, app := pod(t, noWait)
	began, backend := time.Now(), s.hook("/prestop/hold?container=backend&gap=3s")
	s.AwaitOutput("preStop hook called")
	front, own := s.hook("/prestop/hold?container=front"), s.hook("/prestop")
	assert.Equal(t, []int{http.StatusOK, http.StatusOK}, []int{<-front, <-own})
	app.Signal(syscall.SIGTERM)
	s.Signal(syscall.SIGTERM)
	assert.Equal(t, http.StatusOK, <-backend)
	assert.GreaterOrEqual(t, time.Since(began), 3*time.Second)
	assert.Zero(t, s.Wait())
}

func TestASidecarBesideAnUnheldAppStaysForItAndDoesNotWarn(t *testing.T) {
	t.Parallel()
	s, app := pod(t, noWait+" --app-unheld")
	assert.Equal(t, http.StatusOK, <-s.hook("/prestop"))
	s.awaitPhase(drain.Stopping)
	app.Signal(syscall.SIGTERM)
	assert.Zero(t, s.Wait())
	assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
	assert.Zero(t, s.Count("the app's preStop hook did not come"))
}

func TestASidecarStoppedAloneLeavesTheAppAndWarns(t *testing.T) {
	t.Parallel()
	s, app := pod(t, noWait)
	s.terminate()
	assert.Zero(t, s.Wait())
	assert.Positive(t, s.Count("the app's preStop hook did not come"))
	assert.Zero(t, app.Count("app got "))
}

func TestAJobsSidecarExitsWithoutWaitingOnceItsAppHasGone(t *testing.T) {
	t.Parallel()
	s, app := pod(t, "--min-wait 20")
	app.Signal(syscall.SIGTERM)
	app.Wait()
	s.terminate()
	assert.Zero(t, s.Wait())
	assert.Less(t, s.report().DrainSeconds, 20.0)
}

func TestAPlainPreStopTargetWaitsTheMinimum(t *testing.T) {
	t.Parallel()
	s := prepare(t, "sidecar", "--listen none --hook-token none --min-wait 2").serving()
	s.terminate()
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.admin, "/prestop/app"))
	assert.GreaterOrEqual(t, s.report().DrainSeconds, 2.0)
}

func TestAHookWithoutTheTokenDrainsNothingAndIsLoggedAndCounted(t *testing.T) {
	t.Parallel()
	s, _ := pod(t, "")
	assert.Equal(t, http.StatusForbidden, code(http.MethodGet, s.admin, "/prestop"))
	assert.Equal(t, http.StatusForbidden, code(http.MethodGet, s.admin, "/prestop/app?leak=1", "X-Shutdown-Token", "wr0ng"))
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.listen, "/prestop/app", "X-Shutdown-Token", token), "on a traffic port it is the app's")
	assert.Equal(t, drain.Serving, s.status().Phase)
	_, metrics := testproc.Fetch(http.MethodGet, s.admin, "/metrics")
	assert.Contains(t, metrics, `shutdownproxy_hooks_total{result="refused"} 2`)
	s.AwaitOutput("differs from --hook-token")
	assert.NotRegexp(t, token+"|wr0ng|leak", s.Output())
}

func TestOnKnativeASidecarNeedsNoTokenAndKeepsItsHooksClosed(t *testing.T) {
	t.Parallel()
	s := prepare(t, "sidecar", "")
	s.Env = append(s.Env, "K_SERVICE=a", "K_REVISION=a-1")
	startBare(t, s.upstream)
	s.serving()
	assert.Equal(t, http.StatusForbidden, code(http.MethodGet, s.admin, "/prestop/app"))
	assert.Positive(t, s.Count(`"grace":"4m30s","grace_assumed":true,"min_wait":"0s"`))
}

func TestACallerThatHangsUpDoesNotCancelTheDrain(t *testing.T) {
	t.Parallel()
	s, _ := pod(t, "--min-wait 2")
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.admin+"/prestop/app", nil)
	require.NoError(t, err)
	request.Header.Set("X-Shutdown-Token", token)
	go func() { _, _ = http.DefaultClient.Do(request) }() //nolint:bodyclose // It is cancelled before any response.
	s.AwaitOutput(`"draining"`)
	hangUp()
	s.awaitPhase(drain.Stopping)
}

func TestTheAdminPortAnswersGRPCHealthChecks(t *testing.T) {
	t.Parallel()
	s, _ := pod(t, "--min-wait 20")
	s.AwaitOutput("readiness passes")
	conn, err := grpc.NewClient("passthrough:///"+s.admin, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	check := func(service string) (healthpb.HealthCheckResponse_ServingStatus, codes.Code) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		response, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: service})
		return response.GetStatus(), status.Code(err)
	}
	expect := func(service string, want healthpb.HealthCheckResponse_ServingStatus, wantCode codes.Code) {
		got, gotCode := check(service)
		assert.Equal(t, []any{want, wantCode}, []any{got, gotCode}, service)
	}
	expect("readiness", healthpb.HealthCheckResponse_SERVING, codes.OK)
	expect("other", healthpb.HealthCheckResponse_UNKNOWN, codes.NotFound)
	s.terminate()
	expect("readiness", healthpb.HealthCheckResponse_NOT_SERVING, codes.OK)
	expect("liveness", healthpb.HealthCheckResponse_SERVING, codes.OK)
}
