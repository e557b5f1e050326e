//go:build linux

package main

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const podIP = "192.0.2.7"

func inPod(t *testing.T) bool {
	t.Parallel()
	return testnet.Enter(t, "address add "+podIP+"/32 dev lo")
}

func TestAnAppIsServedOnWhicheverLocalAddressItListens(t *testing.T) {
	if !inPod(t) {
		return
	}
	for _, host := range []string{"::1", podIP} {
		s := run(t, noWait+"--upstream 8081 --liveness /healthz", app("-host", host)...)
		s.AwaitOutput("liveness passes")
		assert.Equal(t, http.StatusOK, code(http.MethodGet, s.listen, "/"), host)
		s.terminate()
		assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
	}
}

func TestASidecarChecksThePortWhereItsProbeFindsTheApp(t *testing.T) {
	if !inPod(t) {
		return
	}
	container := newProcess(t, app("-host", podIP)...)
	container.Env = append(container.Env, "PORT=8081")
	pidOf(container.Start(), "app")
	s := prepare(t, "sidecar", "--listen none --min-wait 0 --hook-token "+token+" --readiness tcp://:8081").serving()
	assert.Equal(t, http.StatusOK, <-s.hook("/prestop/app"))
	s.await(func(status drain.Status) bool { return status.WaitingFor == "app" })
}

func TestWithThePodAsSourceAnAppThatTrustsLoopbackTrustsNoClient(t *testing.T) {
	if !inPod(t) {
		return
	}
	peers := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		if want, isProbe := strings.CutPrefix(r.URL.Path, "/from/"); isProbe && peer != want {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = io.WriteString(w, peer)
	}))
	defer peers.Close()
	_, port, err := net.SplitHostPort(peers.Listener.Addr().String())
	require.NoError(t, err)
	for flags, want := range map[string]string{
		"--upstream " + port: "127.0.0.1", "--source pod --upstream " + port: podIP, "--source pod --upstream 127.0.0.1:" + port: podIP,
	} {
		s := prepare(t, "sidecar", "--hook-token none --readiness /from/"+want+" "+flags).serving()
		s.AwaitOutput("readiness passes")
		_, peer := testproc.Fetch(http.MethodGet, s.listen, "/")
		assert.Equal(t, want, peer, flags)
	}
}
