package apps_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// idlePod is a pod that gets no traffic. front is where its Service sends clients, and app is the app's own port.
type idlePod struct {
	*testing.T
	scheme, front, app string
}

// every repeats a check until the test ends. The first must pass.
func (p idlePod) every(period time.Duration, check func() error) {
	require.NoError(p, check())
	var running sync.WaitGroup
	p.Cleanup(running.Wait)
	running.Go(func() {
		for tick := time.Tick(period); ; {
			select {
			case <-tick:
				_ = check()
			case <-p.Context().Done():
				return
			}
		}
	})
}

// getter returns a function that makes a request with Go's client, as the kubelet does.
func (p idlePod) getter(agent string, keep, http2 bool) func() error {
	transport := &http.Transport{DisableKeepAlives: !keep, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	p.Cleanup(transport.CloseIdleConnections)
	return func() error {
		request, _ := http.NewRequestWithContext(p.Context(), http.MethodGet, p.scheme+"://"+p.front+"/healthz", nil)
		request.Header.Set("User-Agent", agent)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
}

func httpProbe(p idlePod) { p.every(time.Second, p.getter("kube-probe/1.34", false, false)) }

func tcpProbe(p idlePod) {
	p.every(time.Second, func() error {
		conn, err := net.Dial("tcp", p.front)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func execProbe(period time.Duration) func(idlePod) {
	return func(p idlePod) {
		testproc.Require(p, "curl")
		p.every(period, func() error {
			return exec.CommandContext(p.Context(), "curl", "-fsk", p.scheme+"://"+p.app+"/healthz").Run()
		})
	}
}

// keptCheck is a health check on one connection, as Envoy makes them.
func keptCheck(period time.Duration, http2 bool) func(idlePod) {
	return func(p idlePod) { p.every(period, p.getter("Envoy/HC", true, http2)) }
}

// haproxy stands for three balancers, which check at HAProxy's default pace.
func haproxy(overHTTP bool) func(idlePod) {
	return func(p idlePod) {
		testproc.Require(p, "haproxy")
		text := "defaults\n timeout connect 1s\n timeout client 1s\n timeout server 1s\nlisten app\n bind " + testport.Address(p) + "\n option log-health-checks\n"
		if overHTTP {
			text += " option httpchk GET /healthz\n"
		}
		for i := range 3 {
			text += fmt.Sprintf(" server s%d %s check %s\n", i, p.front, map[string]string{"https": "check-ssl verify none"}[p.scheme])
		}
		path := filepath.Join(p.TempDir(), "haproxy.cfg")
		require.NoError(p, os.WriteFile(path, []byte(text), 0o600))
		testproc.Start(p, exec.Command("haproxy", "-f", path)).AwaitOutput("s2 succeeded")
	}
}

func httpPool(http2 bool) func(idlePod) {
	return func(p idlePod) {
		for range 10 {
			get := p.getter("pool", true, http2)
			for range 3 {
				require.NoError(p, get())
			}
		}
	}
}

// redisPool pings on each connection once, or also at the given period, as some pools do.
func redisPool(period time.Duration) func(idlePod) {
	return func(p idlePod) {
		for range 5 {
			conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", p.front)
			require.NoError(p, err)
			p.Cleanup(func() { conn.Close() })
			p.every(period, func() error {
				fmt.Fprint(conn, "*1\r\n$4\r\nPING\r\n")
				_, err := bufio.NewReader(conn).ReadString('\n')
				return err
			})
		}
	}
}

func TestAnIdlePodLeavesWithin12Seconds(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	web, redis := goServer(t).command, []string{"sh", "-c", `exec redis-server --bind 127.0.0.1 --port "$PORT" --save ""`}
	probes := []func(idlePod){httpProbe, tcpProbe, execProbe(time.Second)}
	for name, c := range map[string]struct {
		schemes []string
		clients []func(idlePod)
	}{
		"HTTP probes":           {clients: probes[:1]},
		"TCP probes":            {clients: probes[1:2]},
		"exec probes":           {clients: probes[2:]},
		"curl every 5 s":        {clients: []func(idlePod){execProbe(5 * time.Second)}},
		"all probes":            {clients: probes},
		"TCP health checks":     {clients: []func(idlePod){haproxy(false)}},
		"HTTP health checks":    {clients: []func(idlePod){haproxy(true)}},
		"kept health checks":    {clients: []func(idlePod){keptCheck(time.Second, false), keptCheck(5*time.Second, true)}},
		"all probes and checks": {clients: append([]func(idlePod){haproxy(true), keptCheck(time.Second, false)}, probes...)},
		"an HTTP1 pool":         {clients: []func(idlePod){httpPool(false)}},
		"an HTTP2 pool":         {clients: []func(idlePod){httpPool(true)}},
		"a pool":                {[]string{"redis"}, []func(idlePod){redisPool(time.Hour)}},
		"a pool that pings":     {[]string{"redis"}, []func(idlePod){redisPool(3 * time.Second)}},
	} {
		if c.schemes == nil {
			c.schemes = []string{"http", "https"}
		}
		for _, scheme := range c.schemes {
			for _, form := range []string{"watch", "relay"} {
				t.Run(form+"/"+scheme+"/"+name, func(t *testing.T) {
					t.Parallel()
					config := local.Config{Watch: form == "watch", Upstream: testport.Address(t), Command: web, Flags: []string{"--grace", "30s"}}
					switch scheme {
					case "https":
						config.Env = []string{"PEM=" + writeCertificate(t)}
					case "redis":
						config.Command = redis
					}
					proxy := local.Start(t, config)
					proxy.Await("its port", func() bool { return testproc.Accepts(config.Upstream) })
					proxy.AwaitPhase("serving")
					p := idlePod{T: t, scheme: scheme, front: proxy.Listen, app: config.Upstream}
					if config.Watch {
						p.front = p.app
					}
					for _, start := range c.clients {
						start(p)
					}
					proxy.Signal(syscall.SIGTERM)
					report := proxy.Report()
					t.Logf("%s after %.1f s and %.1f s, with %d arrivals", report.Outcome, report.DrainSeconds, report.StopSeconds, report.RequestsServed)
					assert.Less(t, report.DrainSeconds+report.StopSeconds, 12.0, report.Advice)
					assert.Contains(t, []string{"clean", "unknown"}, report.Outcome)
				})
			}
		}
	}
}
