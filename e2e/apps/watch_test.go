package apps_test

import (
	"bufio"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	sleepSeconds = 5
	// Longer than the sleep.
	longLag, longWork = 7 * time.Second, 8 * time.Second
)

// form is what holds back a server's stop signal. A sleep is played by a fixed wait.
type form string

const withSleep, withWatch, withRelay form = "sleep", "watch", "relay"

// start runs a server that listens on address. The pod's own address is the one for clients.
func (s server) start(t *testing.T, f form, address string, env ...string) pod {
	config := local.Config{Watch: f == withWatch, Upstream: address, Command: s.command, Dir: t.TempDir(), Env: append(env, environment...)}
	if s.folder != "" {
		config.Dir = s.unpack(t, address)
	}
	if config.Flags = []string{"--grace", cmp.Or(s.grace, "60s")}; f == withSleep {
		config.Flags = append(config.Flags, "--listen", "none", "--min-wait", fmt.Sprint(sleepSeconds))
	}
	proxy := local.Start(t, config)
	proxy.Await("its port", func() bool { return testproc.Accepts(address) })
	proxy.AwaitPhase("serving")
	if f == withRelay {
		address = proxy.Listen
	}
	return pod{Process: proxy.Process, proxy: proxy, address: address, dir: config.Dir}
}

// besideASleep runs a test in each form, and with a sleep as their control.
func besideASleep(t *testing.T, test func(*testing.T, form), forms ...form) {
	for _, f := range append(forms, withSleep) {
		t.Run(string(f), func(t *testing.T) {
			t.Parallel()
			test(t, f)
		})
	}
}

func withWatchAndSleep(t *testing.T, test func(*testing.T, form)) { besideASleep(t, test, withWatch) }

// addEchoes adds a client for each length of work.
func addEchoes(t *testing.T, l *load.Load, router *load.Router, connections load.Connections, work ...time.Duration) {
	for _, work := range work {
		client := load.NewClient(load.Network{Dial: router.Dial}, connections)
		t.Cleanup(client.Close)
		l.Add("", pause, func(ctx context.Context, id string) (string, error) {
			reply, err := echo(ctx, client, http.MethodPost, fmt.Sprintf("http://app/?id=%s&seconds=%g", id, work.Seconds()), id)
			return reply.Peer, err
		})
	}
}

// warmUp comes before any long request, which would otherwise be nearly over by the signal on a slow machine.
func warmUp(old pod, l *load.Load) {
	old.Await("the load to start", func() bool { return len(l.Events()) >= 2*warmUpRequests })
}

// retire stops a pod under load, moves the routing after lag, and returns the failures by their text.
func retire(old pod, stop syscall.Signal, l *load.Load, lag time.Duration, move func()) (lost int, causes map[string]int) {
	warmUp(old, l)
	old.Signal(stop)
	time.Sleep(lag)
	move()
	old.Wait()
	l.Stop()
	causes = map[string]int{}
	for _, event := range l.Events() {
		if event.Err != nil {
			lost++
			causes[event.Err.Error()]++
		}
	}
	return lost, causes
}

func assertOnlyTheSleepLost(t *testing.T, f form, old pod, lost int, causes map[string]int) {
	report := old.proxy.Report()
	t.Logf("lost %d; %s", lost, old.proxy.Record("shutdown report"))
	if f == withSleep {
		assert.Positive(t, lost)
		return
	}
	assert.Zero(t, lost, causes)
	assert.Contains(t, []string{"clean", "unknown"}, report.Outcome)
	if f == withWatch {
		assert.Equal(t, "connections", report.Observed)
		assert.Positive(t, report.RequestsServed)
	}
}

func TestAWatchedServerLosesNoRequestOfClientsThatDial(t *testing.T) {
	t.Parallel()
	for _, s := range servers() {
		t.Run(s.name, func(t *testing.T) {
			if s.recipe != "nginx" {
				tier.FullOnly(t)
			}
			t.Parallel()
			withWatchAndSleep(t, func(t *testing.T, f form) {
				successor, old := s.startBare(t), s.start(t, f, testport.Address(t))
				l, router := load.New(t.Context(), testproc.Timeout), load.NewRouter(old.address)
				addEchoes(t, l, router, load.OnePerCall, 0, 0, 0, 0, 2*time.Second)
				lost, causes := retire(old, s.stopSignal, l, longLag, func() { router.Route(successor.address) })
				assertOnlyTheSleepLost(t, f, old, lost, causes)
				if report := old.proxy.Report(); f == withWatch {
					assert.Equal(t, "clean", report.Outcome)
					assert.Less(t, report.DrainSeconds, longLag.Seconds()+10, "it did not wait for its limit")
				}
			})
		})
	}
}

var node = server{name: "node", folder: "node", command: []string{"node", "server.js"}, stopSignal: syscall.SIGTERM}

func TestAWatchedServerOnIPv6LosesNoLongRequest(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	withWatchAndSleep(t, func(t *testing.T, f form) {
		successor, old := node.startBare(t), node.start(t, f, "[::1]:"+testport.Port(testport.Address(t)), "BIND=::1")
		l, router := load.New(t.Context(), testproc.Timeout), load.NewRouter(old.address)
		addEchoes(t, l, router, load.OnePerCall, 0, 0, 0, 0)
		warmUp(old, l)
		addEchoes(t, l, router, load.OnePerCall, longWork)
		lost, causes := retire(old, node.stopSignal, l, time.Second, func() { router.Route(successor.address) })
		assertOnlyTheSleepLost(t, f, old, lost, causes)
	})
}

func TestAWatchBehindAProxyThatKeepsItsConnectionsLosesNothing(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	for _, scheme := range []string{"http", "https"} {
		for _, lag := range []time.Duration{time.Second, 15 * time.Second} {
			t.Run(fmt.Sprint(scheme, ", routing lags ", lag), func(t *testing.T) {
				t.Parallel()
				withWatchAndSleep(t, func(t *testing.T, f form) {
					var env []string
					if scheme == "https" {
						env = []string{"PEM=" + writeCertificate(t)}
					}
					successor, old := node.start(t, withSleep, testport.Address(t), env...), node.start(t, f, testport.Address(t), env...)
					address, move := startRouter(t, scheme, old.address, successor.address)
					l := load.New(t.Context(), testproc.Timeout)
					addEchoes(t, l, load.NewRouter(address), load.KeepAlive, 0, 0, 0, 0, 50*time.Millisecond)
					warmUp(old, l)
					addEchoes(t, l, load.NewRouter(address), load.KeepAlive, longWork, longWork)
					lost, causes := retire(old, node.stopSignal, l, lag, move)
					assertOnlyTheSleepLost(t, f, old, lost, causes)
				})
			})
		}
	}
}

func startRouter(t *testing.T, scheme, old, successor string) (address string, move func()) {
	testproc.Require(t, "nginx")
	address, dir := testport.Address(t), t.TempDir()
	text, err := os.ReadFile("testdata/router/nginx.conf")
	require.NoError(t, err)
	filled := strings.NewReplacer("OLD", old, "NEW", successor, "LISTEN", address, "SCHEME", scheme).Replace(string(text))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(filled), 0o600))
	nginx := testproc.Start(t, exec.Command("nginx", "-p", dir, "-c", "nginx.conf", "-g", "daemon off;"))
	nginx.Await("an answer", func() bool { return get(address, "/healthz") == nil })
	return address, func() { require.NoError(t, os.WriteFile(filepath.Join(dir, "moved"), nil, 0o600)) }
}

// writeCertificate borrows httptest's, which nginx does not verify.
func writeCertificate(t *testing.T) string {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})...), 0o600))
	return path
}

func TestAWatchedRedisFinishesItsBlockingCommands(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	testproc.Require(t, "redis-server")
	redis := server{command: []string{"sh", "-c", `exec redis-server --bind 127.0.0.1 --port "$PORT" --save ""`}}
	withWatchAndSleep(t, func(t *testing.T, f form) {
		successor, old := redis.start(t, withSleep, testport.Address(t)), redis.start(t, f, testport.Address(t))
		l, router := load.New(t.Context(), testproc.Timeout), load.NewRouter(old.address)
		repeat := func(command, want string) {
			l.Add("", pause, func(ctx context.Context, _ string) (string, error) { return "", askRedis(ctx, router, command, want) })
		}
		for _, c := range [][2]string{{"PING", "+PONG"}, {"SET a 1", "+OK"}, {"ECHO a", "$1"}, {"PING", "+PONG"}} {
			repeat(c[0], c[1])
		}
		warmUp(old, l)
		repeat("BLPOP nothing 8", "*-1")
		lost, causes := retire(old, syscall.SIGTERM, l, time.Second, func() { router.Route(successor.address) })
		assertOnlyTheSleepLost(t, f, old, lost, causes)
	})
}

func askRedis(ctx context.Context, router *load.Router, command, want string) error {
	conn, err := router.Dial(ctx, "tcp", "")
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "%s\r\n", command)
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && strings.TrimSpace(line) != want {
		err = fmt.Errorf("%s was answered with %q", command, line)
	}
	return err
}
