// Package standin takes Envoy's place in tests. It runs a bootstrap's static listeners on loopback in front of
// one app, keeps the statistics that Envoy documents, and answers the admin routes with Envoy's own types.
package standin

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	healthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/health_check/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
)

// Config is what an Envoy is started with.
type Config struct {
	Bootstrap *bootstrapv3.Bootstrap
	Options   *adminv3.CommandLineOptions
	// App is the address that stands for every cluster.
	App string
	// Dynamic shows the listeners as if a control plane had sent them.
	Dynamic bool
}

// Envoy is a running stand-in.
type Envoy struct {
	config    Config
	failing   atomic.Bool
	addresses map[string]string
	closers   []io.Closer

	mu    sync.Mutex
	stats map[string]int64
}

// Start opens each listener on a free loopback port.
func Start(config Config) (*Envoy, error) {
	e := &Envoy{config: config, addresses: map[string]string{}, stats: map[string]int64{}}
	e.declareManager("admin", "admin")
	e.declareListener("admin", "main_thread")
	e.add(1, "cluster_manager.active_clusters", "cluster.app.membership_total")
	for _, listener := range config.Bootstrap.GetStaticResources().GetListeners() {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			e.Close()
			return nil, err
		}
		e.addresses[listener.GetName()] = socket.Addr().String()
		e.serve(listener, socket)
	}
	return e, nil
}

// Address returns where the named listener is.
func (e *Envoy) Address(listener string) string { return e.addresses[listener] }

// Close stops the listeners.
func (e *Envoy) Close() {
	for _, closer := range e.closers {
		closer.Close()
	}
}

// Adjust changes a statistic, for what the stand-in does not do itself, such as buffering.
func (e *Envoy) Adjust(name string, delta int64) { e.add(delta, name) }

func (e *Envoy) add(delta int64, names ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, name := range names {
		e.stats[name] += delta
	}
}

func (e *Envoy) declareListener(listener, thread string) {
	for _, scope := range []string{listener, listener + "." + thread} {
		e.add(0, "listener."+scope+".downstream_cx_total", "listener."+scope+".downstream_cx_active")
	}
}

func (e *Envoy) declareManager(listener, prefix string) {
	for _, stat := range []string{
		"downstream_cx_total", "downstream_cx_active", "downstream_cx_upgrades_active", "downstream_rq_total",
		"downstream_rq_active", "downstream_rq_completed", "downstream_rq_5xx", "downstream_rq_tx_reset",
		"downstream_cx_tx_bytes_buffered",
	} {
		e.add(0, "http."+prefix+"."+stat)
	}
	e.add(0, "listener."+listener+".http."+prefix+".downstream_rq_completed")
	if prefix != "admin" {
		e.add(0, "http."+prefix+".tracing.health_check")
	}
}

// connect counts a connection opening (1) or closing (-1) in each scope.
func (e *Envoy) connect(delta int64, scopes ...string) {
	for _, scope := range scopes {
		e.add(max(delta, 0), scope+".downstream_cx_total")
		e.add(delta, scope+".downstream_cx_active")
	}
}

func (e *Envoy) serve(listener *listenerv3.Listener, socket net.Listener) {
	address := listener.GetAddress().GetSocketAddress()
	name := cmp.Or(listener.GetStatPrefix(), fmt.Sprintf("%s_%d", address.GetAddress(), address.GetPortValue()))
	e.declareListener(name, "worker_0")
	scopes := []string{"listener." + name, "listener." + name + ".worker_0"}

	var config managerv3.HttpConnectionManager
	if listener.GetFilterChains()[0].GetFilters()[0].GetTypedConfig().UnmarshalTo(&config) != nil {
		e.closers = append(e.closers, socket)
		go e.proxyTCP(socket, scopes)
		return
	}
	e.declareManager(name, config.GetStatPrefix())
	m := &manager{
		Envoy: e, scope: "http." + config.GetStatPrefix(), listenerScope: "listener." + name + ".http." + config.GetStatPrefix(),
		sheds: listener.GetDrainType() == listenerv3.Listener_DEFAULT, healthPaths: healthPaths(&config),
	}
	m.connectionScopes = slices.Concat(scopes, []string{m.scope})
	server := &http.Server{Handler: m, ConnState: m.track}
	e.closers = append(e.closers, server)
	go server.Serve(socket) //nolint:errcheck // It ends with Close.
}

func healthPaths(config *managerv3.HttpConnectionManager) (paths []string) {
	for _, filter := range config.GetHttpFilters() {
		var health healthv3.HealthCheck
		if filter.GetTypedConfig().UnmarshalTo(&health) != nil {
			continue
		}
		for _, header := range health.GetHeaders() {
			if header.GetName() == ":path" {
				paths = append(paths, header.GetStringMatch().GetExact())
			}
		}
	}
	return paths
}

func (e *Envoy) proxyTCP(socket net.Listener, scopes []string) {
	for {
		client, err := socket.Accept()
		if err != nil {
			return
		}
		e.connect(1, scopes...)
		go func() {
			defer e.connect(-1, scopes...)
			defer client.Close()
			app, err := net.Dial("tcp", e.config.App)
			if err != nil {
				return
			}
			defer app.Close()
			go io.Copy(client, app) //nolint:errcheck // Either side may hang up.
			io.Copy(app, client)    //nolint:errcheck // Likewise.
		}()
	}
}

// manager is an HTTP connection manager, whose health check filter is in pass-through mode.
type manager struct {
	*Envoy
	scope, listenerScope string
	connectionScopes     []string
	healthPaths          []string
	sheds                bool
}

func (m *manager) track(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		m.connect(1, m.connectionScopes...)
	case http.StateClosed:
		m.connect(-1, m.connectionScopes...)
	default:
	}
}

func (m *manager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.add(1, m.scope+".downstream_rq_total", m.scope+".downstream_rq_active")
	defer m.add(-1, m.scope+".downstream_rq_active")
	if r.UserAgent() == "iOS" {
		m.add(1, m.scope+".user_agent.ios.downstream_rq_total")
	}
	healthCheck := slices.Contains(m.healthPaths, r.RequestURI)
	if healthCheck {
		defer m.add(1, m.scope+".tracing.health_check")
	}
	respond := func(status int, header http.Header) {
		if m.sheds && m.failing.Load() && status != http.StatusSwitchingProtocols {
			header.Set("Connection", "close")
		}
		if !healthCheck {
			m.add(1, m.scope+".downstream_rq_completed", m.listenerScope+".downstream_rq_completed")
			m.add(1, fmt.Sprintf("%s.downstream_rq_%dxx", m.scope, status/100))
		}
	}
	// The router charges the cluster with the status that it means, whatever a gRPC client is then sent.
	charge := func(status int) {
		if healthCheck {
			return
		}
		for _, scope := range []string{"cluster.app", "cluster.app.external"} {
			m.add(1, scope+".upstream_rq_completed", fmt.Sprintf("%s.upstream_rq_%dxx", scope, status/100))
		}
	}
	refuse := func(w http.ResponseWriter, r *http.Request, _ error) {
		status := http.StatusServiceUnavailable
		charge(status)
		if r.Header.Get("Content-Type") == "application/grpc" {
			status = http.StatusOK
			w.Header().Set("Grpc-Status", "14")
		}
		respond(status, w.Header())
		w.WriteHeader(status)
	}
	if healthCheck && m.failing.Load() {
		refuse(w, r, nil)
		return
	}

	upgraded := false
	proxy := httputil.ReverseProxy{
		Transport:    &http.Transport{DisableKeepAlives: true},
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: m.config.App}) },
		ErrorHandler: refuse,
		ModifyResponse: func(response *http.Response) error {
			if upgraded = response.StatusCode == http.StatusSwitchingProtocols; upgraded {
				m.add(1, m.scope+".downstream_cx_upgrades_active")
			}
			charge(response.StatusCode)
			respond(response.StatusCode, response.Header)
			return nil
		},
	}
	proxy.ServeHTTP(w, r)
	if upgraded {
		m.add(-1, m.scope+".downstream_cx_upgrades_active")
		m.connect(-1, m.connectionScopes...)
	}
}
