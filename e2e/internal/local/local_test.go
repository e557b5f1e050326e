package local_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

func TestAProxyGoesThroughItsPhasesToAReport(t *testing.T) {
	app, err := net.Listen("tcp", testport.Address(t))
	require.NoError(t, err)
	defer app.Close()
	proxy := local.Start(t, local.Config{Upstream: app.Addr().String(), Flags: []string{"--min-wait", "0"}, Command: []string{"sleep", "60"}})
	proxy.AwaitPhase("serving")
	proxy.Signal(syscall.SIGTERM)
	assert.Equal(t, 128+int(syscall.SIGTERM), proxy.Wait())
	proxy.AwaitPhase("stopping")
	assert.Equal(t, "clean", proxy.Report().Outcome)
}
