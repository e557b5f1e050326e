package capture_test

import (
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const callPeriod, routingLag = 20 * time.Millisecond, 300 * time.Millisecond

func startPod(t *testing.T, form fleet.Form, config local.Config) *fleet.Pod {
	config.Network, config.Flags = testnet.Join(t), append([]string{"--min-wait", "1s"}, config.Flags...)
	return fleet.StartPod(t, form, config)
}

// replace deletes a pod under the load of kept connections, and of any further clients.
func replace(t *testing.T, old *fleet.Pod, further func(*fleet.Load, *fleet.Router)) fleet.Audit {
	next := fleet.StartPod(t, fleet.Bare, local.Config{})
	router, load := fleet.NewRouter(old.Endpoint), fleet.NewLoad(t)
	for _, caller := range []fleet.Caller{fleet.HTTP1(t, router), fleet.HTTP1(t, router), fleet.HTTP2(t, router), fleet.GRPC(t, router)} {
		load.Add(caller, 1, callPeriod)
	}
	if further != nil {
		further(load, router)
	}
	load.AwaitFirst()
	old.Terminate()
	time.Sleep(routingLag)
	router.Route(next.Endpoint)
	old.Wait()
	load.AwaitAnswer(next)
	return load.Audit(old, next)
}

func assertCleanReport(t *testing.T, pod *fleet.Pod) local.Report {
	report := pod.Proxy.Report()
	assert.Equal(t, []string{"clean", "requests", "installed"}, []string{report.Outcome, report.Observed, report.Capture})
	return report
}

func TestKeptConnectionsLoseNothingAndTheAppIsReleasedSoon(t *testing.T) {
	t.Parallel()
	for _, form := range []fleet.Form{fleet.Sidecar, fleet.Run} {
		t.Run(string(form), func(t *testing.T) {
			t.Parallel()
			pod := startPod(t, form, local.Config{})
			assert.Equal(t, "installed", pod.Proxy.Status().Capture)
			assert.Equal(t, 1, count(pod.Proxy, `capture{state="installed"}`))
			audit := replace(t, pod, nil)
			audit.AssertLossless(t)
			report := assertCleanReport(t, pod)
			assert.Less(t, report.DrainSeconds, 1.0+3)
			t.Logf("%v; released after %.1f s", audit, report.DrainSeconds)
		})
	}
}

func TestWithoutShutdownproxyTheSameClientsLose(t *testing.T) {
	t.Parallel()
	assert.Positive(t, replace(t, startPod(t, fleet.Bare, local.Config{}), nil).Failed)
}

func TestBusyStreamsAreEndedWithNoMessageLost(t *testing.T) {
	t.Parallel()
	pod := startPod(t, fleet.Sidecar, local.Config{Flags: []string{"--stream-grace", "500ms", "--stream-spread", "200ms"}})
	audit := replace(t, pod, func(load *fleet.Load, router *fleet.Router) { load.AddWebSocket(router, callPeriod) })
	audit.AssertLossless(t)
	assert.Positive(t, audit.Messages)
	assert.Equal(t, 1, assertCleanReport(t, pod).StreamsClosed)
}

func TestAWebSocketThatTheAppDropsGetsItsClose(t *testing.T) {
	t.Parallel()
	pod := startPod(t, fleet.Sidecar, local.Config{Flags: []string{"--max-wait", "2s"}})
	socket, _, err := websocket.Dial(t.Context(), "ws://"+pod.HTTP+"/socket", nil) //nolint:bodyclose // The connection owns the body.
	require.NoError(t, err)
	pod.Terminate()
	_, _, err = socket.Read(t.Context())
	assert.Equal(t, websocket.StatusGoingAway, websocket.CloseStatus(err))
	assertCleanReport(t, pod)
}

func TestNewConnectionsGoToTheAppWhileTheSidecarIsDeadAndAreRelayedWhenItIsBack(t *testing.T) {
	p := newPod(t)
	p.serve(":8080", greet)
	const visits = 50
	visit := func() {
		for i := range visits {
			conn := dial(t, p.address(i%2, appPort))
			readLine(t, conn)
			assert.Zero(t, retransmissions(t, conn), "a client that is answered at once sends one SYN")
			require.NoError(t, conn.Close())
		}
	}
	for range 2 {
		sidecar := p.startSidecar()
		visit()
		assert.Equal(t, visits, count(sidecar, accepted))
		sidecar.Stop(syscall.SIGKILL)
		visit()
	}
}

func retransmissions(t *testing.T, conn *net.TCPConn) uint32 {
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	var info *unix.TCPInfo
	require.NoError(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
	require.NoError(t, err)
	return info.Total_retrans
}

func TestWithNoRulesTheSidecarDrainsAsAWatchAndSaysSo(t *testing.T) {
	t.Parallel()
	began := time.Now()
	pod, next := startPod(t, fleet.Sidecar, local.Config{NoRules: true}), fleet.StartPod(t, fleet.Bare, local.Config{})
	sidecar := pod.Proxy
	sidecar.Await("readiness", func() bool { status, _ := sidecar.Get("/readyz"); return status == http.StatusOK })
	assert.Greater(t, time.Since(began), 2*time.Second, "the wait for the rules")
	assert.Equal(t, 1, sidecar.Count("the capture rules are missing"))
	assert.Equal(t, "missing", sidecar.Status().Capture)
	assert.Equal(t, 1, count(sidecar, `capture{state="missing"}`))

	router, load := fleet.NewRouter(pod.Endpoint), fleet.NewLoad(t)
	for range 2 {
		load.Add(fleet.HTTP1Once(t, router), 1, callPeriod)
	}
	load.AwaitAnswer(pod)
	pod.Terminate()
	// Routing lags for longer than --min-wait, so only the watch can keep the app.
	time.Sleep(1500 * time.Millisecond)
	router.Route(next.Endpoint)
	pod.Wait()
	load.Audit(pod, next).AssertLossless(t)
	report := sidecar.Report()
	assert.Equal(t, []string{"connections", "missing"}, []string{report.Observed, report.Capture})
}

func TestRulesThatComeAfterTheSidecarTakeEffectAtOnce(t *testing.T) {
	p := newPod(t)
	p.serve(":8080", greet)
	sidecar := local.Start(t, local.Config{Network: p.Peer, Upstream: p.address(ipv4, appPort), NoRules: true})
	sidecar.Await("its admin port", func() bool { return testproc.Accepts(sidecar.Admin) })
	p.capture("--port", "8080")
	readLine(t, dial(t, p.address(ipv4, appPort)))
	assert.Equal(t, 1, count(sidecar, accepted))
	status, _ := sidecar.Get("/readyz")
	assert.Equal(t, http.StatusOK, status)
	assert.Equal(t, "installed", sidecar.Status().Capture)
}
