package admin

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func TestRestarts_AreAnnouncedOnlyIfTheKubeletIsStillWaiting(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(routes(Config{Log: zap.NewNop(), Metrics: http.NotFoundHandler(), Hooks: Hooks{
		Token: OpenToken, Holds: NewHolds(), Count: func(bool) {}, Terminate: func(drain.Trigger) <-chan struct{} { return nil },
	}}))
	port := newLimitedListener(server.Listener.(*net.TCPListener))
	port.track(server.Config)
	server.Listener = port
	server.Start()
	defer server.Close()
	get := func(ctx context.Context, path, userAgent string) (*http.Response, error) {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
		request.Header.Set("User-Agent", userAgent)
		return server.Client().Do(request)
	}
	hook := func(container, userAgent string, timeout time.Duration) {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		if response, err := get(ctx, config.Hold{Container: container}.Target(), userAgent); err == nil {
			_ = response.Body.Close()
		}
	}
	restarts, err := get(t.Context(), config.RestartsPath, "")
	require.NoError(t, err)
	defer restarts.Body.Close()

	hook("abandoned", "kube-lifecycle/1.34", ownHookTimeout/10)
	hook("by-hand", "curl/8", time.Minute)
	hook("web", "kube-lifecycle/1.34", time.Minute)

	line, err := bufio.NewReader(restarts.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Regexp(t, `^web \d{10}\n$`, line)
}
