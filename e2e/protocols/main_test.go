// Package protocols_test puts real clients and servers of each long-lived protocol on the two sides of the real binary.
package protocols_test

import (
	"flag"
	"io"
	"net"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/grpclog"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
)

func TestMain(m *testing.M) {
	fleet.ServeIfApp()
	grpclog.SetLoggerV2(panicOnFatal{grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)})
	// The parallel tests mostly wait. The flag still overrides this.
	_ = flag.Set("test.parallel", "8")
	m.Run()
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// startSidecar returns a relay that is serving.
func startSidecar(t *testing.T, upstream string, flags ...string) *local.Proxy {
	t.Helper()
	proxy := local.Start(t, local.Config{Upstream: upstream, Flags: flags})
	proxy.AwaitOutput(`"msg":"relaying"`)
	proxy.AwaitPhase("serving")
	return proxy
}

// sideBySide runs subtests all at once, whatever the number of cores, since they mostly wait.
func sideBySide[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	var running sync.WaitGroup
	for name, each := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, each) }) })
	}
	running.Wait()
}
