package health_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

const waitLimit = 20 * time.Second

func newProbe(t *testing.T, target string, options health.ProbeOptions) *health.Probe {
	probe, err := health.NewProbe(target, options)
	require.NoError(t, err)
	return probe
}

func run(t *testing.T, config health.Config) (*health.Monitor, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	config.Log = zap.New(core)
	monitor := health.NewMonitor(config)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { monitor.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return monitor, logs
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, waitLimit, time.Millisecond)
}

// judge returns the first result of a probe, and what was logged about it.
func judge(t *testing.T, probe *health.Probe) (bool, string) {
	monitor, logs := run(t, health.Config{Readiness: probe, Timeout: waitLimit})
	eventually(t, func() bool { return logs.Len() > 0 })
	return monitor.Ready(), fmt.Sprint(logs.All()[0].ContextMap())
}

func grpcApp(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, statuses := grpc.NewServer(), grpchealth.NewServer()
	statuses.SetServingStatus("shop.Orders", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(server, statuses)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestProbesAreJudgedAsTheKubeletJudgesThem(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/ok":
		case "/redirect":
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		case "/headers":
			if r.Host != "shop.example" || r.Header.Get("X-Key") != "k" {
				w.WriteHeader(http.StatusForbidden)
			}
		default:
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	upstream, rpc, closed := plain.Listener.Addr().String(), grpcApp(t), testport.Address(t)
	_, port, _ := net.SplitHostPort(upstream)
	options := health.ProbeOptions{Upstream: upstream, Header: http.Header{"Host": {"shop.example"}, "X-Key": {"k"}}}

	for target, failure := range map[string]string{
		"/ok":                     "",
		"/headers":                "",
		"/bad?key=secret":         "status 400",
		"/redirect?to=/ok":        "",
		"/redirect?to=/bad":       "status 400",
		secure.URL + "/ok":        "",
		"http://:" + port + "/ok": "",
		"tcp://" + upstream:       "",
		"tcp://" + closed:         closed,
		"grpc://" + rpc:           "",

		"/redirect?to=http://localhost:" + port + "/bad": "",
		"http://user:secret@" + closed + "/?key=secret":  "refused",
		"grpc://" + rpc + "/shop.Orders":                 "not SERVING",
		"grpc://" + rpc + "/unknown":                     `gRPC status "5"`,
	} {
		t.Run(target, func(t *testing.T) {
			passes, logged := judge(t, newProbe(t, target, options))
			assert.Equal(t, failure == "", passes, logged)
			assert.Contains(t, logged, failure)
			assert.NotContains(t, logged, "secret")
		})
	}
}

func TestAnAppThatExpectsAPROXYHeaderGetsOneFromProbes(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	address := listener.Addr().String()
	run(t, health.Config{Readiness: newProbe(t, "/", health.ProbeOptions{Upstream: address, ProxyHeaderFor: []string{address}})})
	conn, err := listener.Accept()
	require.NoError(t, err)
	defer conn.Close()
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "PROXY UNKNOWN\r\n", line)
}

func TestBadTargetsAreRefusedWithTheForm(t *testing.T) {
	for target, want := range map[string]string{
		"healthz": "give a /path", "ftp://a/": "give a /path", "tcp://a": "needs a port", "http://a:99999/": "needs a port", "/x": "needs an upstream",
	} {
		_, err := health.NewProbe(target, health.ProbeOptions{})
		assert.ErrorContains(t, err, want, target)
	}
}

// switchable is an app whose health is set by the test.
type switchable struct {
	healthy atomic.Bool
	probes  atomic.Int64
	probe   *health.Probe
}

func newSwitchable(t *testing.T) *switchable {
	app := &switchable{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if app.probes.Add(1); !app.healthy.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	app.probe = newProbe(t, server.URL, health.ProbeOptions{})
	return app
}

func (a *switchable) awaitProbes(t *testing.T, n int64) {
	from := a.probes.Load()
	eventually(t, func() bool { return a.probes.Load() >= from+n })
}

func TestFromTerminationLivenessPassesAndReadinessFails(t *testing.T) {
	app := newSwitchable(t)
	monitor, _ := run(t, health.Config{Liveness: app.probe, Readiness: app.probe, Period: time.Millisecond, Timeout: waitLimit})
	app.awaitProbes(t, 4)
	assert.False(t, monitor.Live() || monitor.Ready())
	monitor.Enter(drain.Draining)
	assert.True(t, monitor.Live())

	monitor.Enter(drain.Serving)
	app.healthy.Store(true)
	eventually(t, func() bool { return monitor.Live() && monitor.Ready() })
	monitor.Enter(drain.Draining)
	assert.False(t, monitor.Ready())
}

func TestUnreadyDelayFollowsTheAppUntilItsStopSignal(t *testing.T) {
	app := newSwitchable(t)
	monitor, _ := run(t, health.Config{Readiness: app.probe, Period: time.Millisecond, Timeout: waitLimit, UnreadyDelay: time.Hour})
	monitor.Enter(drain.Draining)
	assert.False(t, monitor.Ready())
	app.healthy.Store(true)
	eventually(t, monitor.Ready)
	monitor.Enter(drain.Stopping)
	assert.False(t, monitor.Ready())
}

func TestFailuresWhileAnAppWarmsUpAreNoStallUntilADrainBegins(t *testing.T) {
	app := newSwitchable(t)
	app.healthy.Store(true)
	monitor, _ := run(t, health.Config{Liveness: app.probe, Period: 5 * time.Millisecond, Timeout: waitLimit, StallTimeout: 50 * time.Millisecond, WarmUp: time.Hour})
	eventually(t, monitor.Live)
	app.healthy.Store(false)
	app.awaitProbes(t, 30)
	assert.Nil(t, monitor.Stall(time.Time{}))
	monitor.Enter(drain.Draining)
	eventually(t, func() bool { return monitor.Stall(time.Time{}) != nil })
}

func TestAStallNeedsAPassThenFailuresAndNoResponse(t *testing.T) {
	const timeout, longerThanTimeout = 50 * time.Millisecond, 20
	app := newSwitchable(t)
	monitor, _ := run(t, health.Config{Liveness: app.probe, Period: 5 * time.Millisecond, Timeout: waitLimit, StallTimeout: timeout})
	app.awaitProbes(t, longerThanTimeout)
	assert.Nil(t, monitor.Stall(time.Time{}), "an app that has never passed is still starting")

	app.healthy.Store(true)
	eventually(t, monitor.Live)
	app.healthy.Store(false)
	eventually(t, func() bool { return monitor.Stall(time.Time{}) != nil })
	assert.Contains(t, monitor.Stall(time.Time{}).Evidence, "status 500")
	assert.Nil(t, monitor.Stall(time.Now().Add(waitLimit)), "an app that responds is working")

	monitor.Enter(drain.Starting)
	app.awaitProbes(t, longerThanTimeout)
	assert.Nil(t, monitor.Stall(time.Time{}), "evidence starts afresh with each app")
}
