package agent

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
	"github.com/shutdownproxy/shutdownproxy/proxy"
	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

func TestAStuckRelayFailsLivenessAndTurnsCaptureOff(t *testing.T) {
	if testing.Short() {
		t.Skip("waits 5 s for the watchdog")
	}
	if !testnet.Enter(t) {
		return
	}
	c := config.New(true)
	c.ListenNone, c.HookToken, c.Admin, c.TerminationLog = true, config.None, config.Address{Port: config.DefaultAdminPort}, os.DevNull
	a, err := newAgent(c, "test")
	require.NoError(t, err)
	// The loop calls OnActivity after each round, so holding this stops it.
	var loop sync.Mutex
	a.relay, err = proxy.New(proxy.Config{Capture: []int{8080}, OnActivity: func() {
		loop.Lock()
		defer loop.Unlock()
	}})
	require.NoError(t, err)
	a.captured = &captured{Relay: a.relay, ports: []int{8080}, log: zap.NewNop()}
	a.traffic = a.captured
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _, _ = a.runSidecar(ctx) })
	defer running.Wait()
	defer stop()

	await := func(status int, switchIsOn bool) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			for _, route := range []string{config.PingPath, config.LivePath} {
				got, _ := testproc.Fetch(http.MethodGet, fmt.Sprint("127.0.0.1:", config.DefaultAdminPort), route)
				assert.Equal(t, status, got, route)
			}
			listeners, err := os.ReadFile("/proc/self/net/tcp6")
			require.NoError(t, err)
			assert.Equal(t, switchIsOn, bytes.Contains(listeners, fmt.Appendf(nil, ":%04X ", layout.SwitchPort)))
		}, testproc.Timeout, 50*time.Millisecond)
	}
	await(http.StatusOK, true)
	loop.Lock()
	await(http.StatusServiceUnavailable, false)
	loop.Unlock()
	await(http.StatusOK, true)
}
