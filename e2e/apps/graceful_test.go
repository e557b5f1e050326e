package apps_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

var buildGoServer = sync.OnceValues(func() (string, error) { return product.Build("graceful", "e2e/apps/testdata/go") })

func goServer(t *testing.T) server {
	program, err := buildGoServer()
	require.NoError(t, err)
	return server{name: "Go", command: []string{program}, stopSignal: syscall.SIGTERM}
}

var gracefulNode = server{name: "node", folder: "node", command: []string{"node", "graceful.js"}, stopSignal: syscall.SIGTERM}

// Each of these finishes its requests after its stop signal, and serves TLS if PEM is set.
func gracefulServers(t *testing.T) []server {
	return []server{
		goServer(t),
		gracefulNode,
		gunicorn("gunicorn", `--threads 8 ${PEM:+--certfile "$PEM"}`),
		{name: "nginx", folder: "nginx", stopSignal: syscall.SIGQUIT, command: []string{"sh", "-c", `
			[ -z "$PEM" ] || echo "listen 127.0.0.1:$PORT ssl; ssl_certificate $PEM; ssl_certificate_key $PEM;" >listen.conf
			exec nginx -p . -c nginx.conf -g "daemon off;"`}},
	}
}

// The long request outlasts the wait for a connection that cannot be read, so under TLS only the app can save it.
func TestAGracefulServerLosesNoMoreThanWithASleep(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	for _, s := range gracefulServers(t) {
		for _, scheme := range []string{"http", "https"} {
			t.Run(s.name+" over "+scheme, func(t *testing.T) {
				t.Parallel()
				besideASleep(t, func(t *testing.T, f form) {
					var env []string
					if scheme == "https" {
						env = []string{"PEM=" + writeCertificate(t)}
					}
					successor, old := s.start(t, withSleep, testport.Address(t), env...), s.start(t, f, testport.Address(t), env...)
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
						if assert.NoError(t, err) {
							assert.Equal(t, old.address, peer)
						}
					})
					lost, causes := retire(old, s.stopSignal, l, longLag, func() { router.Route(successor.address) })
					long.Wait()
					assertOnlyTheSleepLost(t, f, old, lost, causes)
				}, withWatch, withRelay)
			})
		}
	}
}
