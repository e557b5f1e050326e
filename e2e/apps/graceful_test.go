package apps_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// goServer builds testdata/go.
func goServer(t *testing.T) server {
	program := filepath.Join(t.TempDir(), "server")
	output, err := exec.Command("go", "build", "-o", program, "./testdata/go").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return server{name: "Go", command: []string{program}, stopSignal: syscall.SIGTERM}
}

// Each of these finishes its requests after its stop signal, and serves TLS if PEM is set.
func gracefulServers(t *testing.T) []server {
	return []server{
		goServer(t),
		{name: "node", folder: "node", command: []string{"node", "graceful.js"}, stopSignal: syscall.SIGTERM},
		gunicorn("gunicorn", `--threads 8 ${PEM:+--certfile "$PEM"}`),
		{name: "nginx", folder: "nginx", stopSignal: syscall.SIGQUIT, command: []string{"sh", "-c", `
			[ -z "$PEM" ] || echo "listen 127.0.0.1:$PORT ssl; ssl_certificate $PEM; ssl_certificate_key $PEM;" >listen.conf
			exec nginx -p . -c nginx.conf -g "daemon off;"`}},
	}
}

// The long request outlasts the watch's wait for a connection that it cannot read, so under TLS only the app can save it.
func TestAGracefulServerLosesNoMoreBehindAWatchThanWithASleep(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	for _, s := range gracefulServers(t) {
		for _, scheme := range []string{"http", "https"} {
			t.Run(s.name+" over "+scheme, func(t *testing.T) {
				t.Parallel()
				withWatchAndSleep(t, func(t *testing.T, watch bool) {
					var env []string
					if scheme == "https" {
						env = []string{"PEM=" + writeCertificate(t)}
					}
					successor, old := s.startWatched(t, false, testport.Address(t), env...), s.startWatched(t, watch, testport.Address(t), env...)
					l, router := load.New(t.Context(), testproc.Timeout), load.NewRouter(old.address)
					call := func(connections load.Connections, work time.Duration) load.Caller {
						client := load.NewClient(load.Network{Dial: router.Dial, TLS: &tls.Config{InsecureSkipVerify: true}}, connections)
						t.Cleanup(client.Close)
						return func(ctx context.Context, id string) (string, error) {
							reply, err := echo(ctx, client, http.MethodPost, fmt.Sprintf("%s://app/?id=%s&seconds=%g", scheme, id, work.Seconds()), id)
							return reply.Peer, err
						}
					}
					for range 4 {
						l.Add("", pause, call(load.OnePerCall, 0))
					}
					warmUp(old, l)
					var long sync.WaitGroup
					long.Go(func() {
						peer, err := call(load.KeepAlive, 15*time.Second)(t.Context(), "long")
						assert.NoError(t, err)
						assert.Equal(t, old.address, peer)
					})
					lost, causes := retire(old, s.stopSignal, l, longLag, func() { router.Route(successor.address) })
					long.Wait()
					assertWatchBeatsSleep(t, watch, old, lost, causes)
				})
			})
		}
	}
}
