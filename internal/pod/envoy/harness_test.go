package envoy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy/standin"
)

const (
	timeout = 30 * time.Second
	tick    = 5 * time.Millisecond
)

// listener returns a listener for a bootstrap, in YAML. Its fields and its filter's are lists that end in a comma.
func listener(name string, port int, fields, filter string) string {
	return fmt.Sprintf(`{name: %s, %s address: {socket_address: {address: 0.0.0.0, port_value: %d}},
		filter_chains: [{filters: [{name: filter, typed_config: {%s}}]}]}`, name, fields, port, filter)
}

func manager(prefix, fields string) string {
	return fmt.Sprintf(`"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
		%s stat_prefix: %s, route_config: {}, http_filters: [{name: health, typed_config: {
			"@type": type.googleapis.com/envoy.extensions.filters.http.health_check.v3.HealthCheck,
			pass_through_mode: true, headers: [{name: ":path", string_match: {exact: /healthz}}]}}]`, fields, prefix)
}

const tcpProxy = `"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: tcp, cluster: app`

var ingress = listener("ingress", 8080, "", manager("ingress.http", ""))

type setup struct {
	standin.Config
	listeners []string
	// hide is a prefix of statistics to hide.
	hide         string
	unreadyDelay time.Duration
}

// pod is a stand-in for Envoy, an app behind it, and a source that reads it.
type pod struct {
	t      *testing.T
	config standin.Config
	envoy  atomic.Pointer[standin.Envoy]
	admin  *httptest.Server
	// fault takes the admin interface's place while it is set.
	fault  atomic.Pointer[func(w http.ResponseWriter, r *http.Request, admin http.Handler)]
	source *envoy.Source
	logs   *observer.ObservedLogs
	// finish ends one request for /slow with the given status.
	finish chan int

	mu    sync.Mutex
	calls []string
}

func newPod(t *testing.T, s setup) *pod {
	t.Helper()
	t.Parallel()
	p := &pod{t: t, config: s.Config, finish: make(chan int)}
	app := httptest.NewServer(http.HandlerFunc(p.serveApp))
	t.Cleanup(app.Close)

	if s.listeners == nil {
		s.listeners = []string{ingress}
	}
	text := "static_resources: {listeners: [" + strings.ReplaceAll(strings.Join(s.listeners, ","), "\t", " ") + "]}\n"
	if s.hide != "" {
		text += fmt.Sprintf("stats_config: {stats_matcher: {exclusion_list: {patterns: [{prefix: %q}]}}}", s.hide)
	}
	bootstrap, err := standin.ParseBootstrap([]byte(text))
	require.NoError(t, err)
	p.config.Bootstrap, p.config.App = bootstrap, app.Listener.Addr().String()
	p.startEnvoy()
	p.admin = httptest.NewServer(http.HandlerFunc(p.serveAdmin))
	t.Cleanup(p.admin.Close)

	budget, err := drain.NewBudget(drain.Settings{})
	require.NoError(t, err)
	core, logs := observer.New(zap.InfoLevel)
	p.logs = logs
	p.source, err = envoy.New(p.admin.URL+"/", budget, s.unreadyDelay, zap.New(core))
	require.NoError(t, err)
	return p
}

// startEnvoy starts an Envoy that knows nothing of any before it.
func (p *pod) startEnvoy() {
	started, err := standin.Start(p.config)
	require.NoError(p.t, err)
	p.t.Cleanup(started.Close)
	p.envoy.Store(started)
}

func (p *pod) run() *pod {
	var running sync.WaitGroup
	running.Go(func() { p.source.Run(p.t.Context()) })
	p.t.Cleanup(running.Wait)
	return p
}

// drain starts the source and a drain, and waits for its first reading.
func (p *pod) drain() *pod {
	p.run().source.Retire()
	p.await(func(drain.Load) bool { return true })
	return p
}

func (p *pod) serveApp(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/slow":
		select {
		case status := <-p.finish:
			w.WriteHeader(status)
		case <-p.t.Context().Done():
		}
	case "/abort":
		panic(http.ErrAbortHandler)
	case "/ws":
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			<-conn.CloseRead(p.t.Context()).Done()
		}
	}
}

func (p *pod) serveAdmin(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.calls = append(p.calls, r.URL.Path)
	p.mu.Unlock()
	if fault := p.fault.Load(); fault != nil {
		(*fault)(w, r, p.envoy.Load().Admin())
		return
	}
	p.envoy.Load().Admin().ServeHTTP(w, r)
}

// spoil sends the admin requests whose path has the given prefix to fault.
func (p *pod) spoil(prefix string, fault func(w http.ResponseWriter, r *http.Request, admin http.Handler)) {
	p.fault.Store(new(func(w http.ResponseWriter, r *http.Request, admin http.Handler) {
		if strings.HasPrefix(r.URL.Path, prefix) {
			fault(w, r, admin)
		} else {
			admin.ServeHTTP(w, r)
		}
	}))
}

func (p *pod) count(path string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(p.calls), func(call string) bool { return call != path }))
}

// awaitReadings returns when n readings have been taken from beginning to end.
func (p *pod) awaitReadings(n int) {
	p.t.Helper()
	wanted := p.count("/stats") + n + 1
	require.Eventually(p.t, func() bool { return p.count("/stats") >= wanted }, timeout, tick)
}

// await returns the first readable load that meets the condition.
func (p *pod) await(condition func(drain.Load) bool) (load drain.Load) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		load = p.source.Load()
		assert.True(t, load.Unreadable == "" && condition(load), "%+v", load)
	}, timeout, tick)
	return load
}

// settled returns the load once everything that has happened is confirmed.
func (p *pod) settled() drain.Load {
	p.t.Helper()
	p.awaitReadings(2)
	return p.await(func(load drain.Load) bool { return load.InFlight == 0 })
}

func (p *pod) awaitUnreadable(reason string) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) { assert.Contains(t, p.source.Load().Unreadable, reason) }, timeout, tick)
}

func (p *pod) awaitFailing(failing bool) {
	p.t.Helper()
	require.Eventually(p.t, func() bool {
		p.source.Load()
		return p.envoy.Load().Failing() == failing
	}, timeout, tick)
}

// get sends a request on a connection of its own, and returns the status, or 0.
func (p *pod) get(listener, path, agent string) int {
	request, _ := http.NewRequestWithContext(context.WithoutCancel(p.t.Context()), http.MethodGet, "http://"+p.envoy.Load().Address(listener)+path, nil)
	request.Header.Set("User-Agent", agent)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}
