package protocols_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/interop"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

// startCaptured returns a sidecar, and the listener in its pod that it captures.
func startCaptured(t *testing.T, flags ...string) (*local.Proxy, net.Listener) {
	pod := testnet.Join(t)
	var listener net.Listener
	require.NoError(t, pod.Do(func() (err error) {
		listener, err = net.Listen("tcp", local.Address(t, pod))
		return err
	}))
	proxy := local.Start(t, local.Config{Network: pod, Upstream: listener.Addr().String(), Flags: flags})
	proxy.AwaitPhase("serving")
	return proxy, listener
}

func TestH2specPassesThroughCaptureWhatItPassesDirectly(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	program := installH2spec(t)
	if !testnet.EnterAsRoot(t) {
		return
	}
	proxy, listener := startCaptured(t)
	serveGoHTTP2On(t, listener)
	compareH2spec(t, program, serveGoHTTP2(t), proxy)
	assert.Greater(t, proxy.Metric("connections_accepted_total"), 140.0, "each case makes a connection")
}

func TestTheGRPCInteropCasesPassThroughCapture(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	if !testnet.EnterAsRoot(t) {
		return
	}
	for _, draining := range []bool{false, true} {
		proxy, listener := startCaptured(t, "--grace", "300s", "--min-wait", "200s")
		serveInterop(t, listener, interop.NewTestServer())
		runInteropCases(t, proxy, draining)
		assert.Positive(t, proxy.Metric(`requests_total{result="served"}`))
	}
}
