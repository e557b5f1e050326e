// Package admin serves the admin port: probes, hooks, status and metrics.
package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health/grpchealth"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

const (
	// A request has this long to arrive, and its answer to leave. Only the wait of a hook is exempt.
	exchangeTimeout = 10 * time.Second
	// Longer than Go's clients, the kubelet among them, keep an idle connection, so that they close first.
	idleTimeout = 2 * time.Minute
	maxHead     = 32 << 10
	// Long enough to finish answering the hooks that the end of the drain has released.
	flushTimeout = 400 * time.Millisecond
	// After that, the last answers have this long to be written.
	writeTimeout = 100 * time.Millisecond
)

// Config is what the routes answer from.
type Config struct {
	Live, Ready func() bool
	// Stuck, if set, says whether this process needs a restart.
	Stuck   func() bool
	Status  func() drain.Status
	Metrics http.Handler
	Hooks   Hooks
	Log     *zap.Logger
}

// Serve answers on a TCP listener until ctx ends, or the listener fails.
func Serve(ctx context.Context, listener net.Listener, settings Config) error {
	settings.Log = sampled(settings.Log)
	server := &http.Server{
		Handler:        routes(settings),
		ReadTimeout:    exchangeTimeout,
		WriteTimeout:   exchangeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHead,
		ErrorLog:       zap.NewStdLog(settings.Log),
		Protocols:      new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 16, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 64 << 10, WriteByteTimeout: exchangeTimeout,
		},
		DisableGeneralOptionsHandler: true,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	port := newLimitedListener(listener.(*net.TCPListener))
	port.track(server)
	served := make(chan error, 1)
	go func() { served <- server.Serve(port) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		// From Shutdown on, net/http drops the requests that it reads.
		port.flush()
		limited, cancel := context.WithTimeout(context.Background(), writeTimeout)
		defer cancel()
		_ = server.Shutdown(limited)
		_ = server.Close()
		<-served
		return nil
	}
}

// Routes lists the paths that are served.
func Routes() (paths []string) {
	for path := range handlers(Config{Log: zap.NewNop()}) {
		paths = append(paths, path)
	}
	return paths
}

func routes(settings Config) http.Handler {
	mux := http.NewServeMux()
	for path, handler := range handlers(settings) {
		mux.Handle(path, handler)
	}
	return mux
}

func handlers(settings Config) map[string]http.Handler {
	return map[string]http.Handler{
		config.LivePath:      answer(settings.Live),
		config.ReadyPath:     answer(settings.Ready),
		config.PingPath:      answer(func() bool { return settings.Stuck == nil || !settings.Stuck() }),
		config.HookPath:      settings.Hooks.handler(settings.Hooks.ownHook, settings.Log),
		config.AppHookPath:   settings.Hooks.handler(settings.Hooks.appHook, settings.Log),
		config.HoldPath:      settings.Hooks.handler(settings.Hooks.holdHook, settings.Log),
		config.RestartsPath:  http.HandlerFunc(settings.Hooks.announceRestarts),
		config.MetricsPath:   settings.Metrics,
		grpchealth.CheckPath: http.HandlerFunc(settings.checkGRPC),
		config.StatusPath: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			// Nothing in a status can fail to encode.
			status, _ := json.Marshal(struct {
				drain.Status
				Restarts map[string]time.Time `json:"restarts,omitempty"`
			}{settings.Status(), settings.Hooks.Holds.Restarts()})
			_, _ = fmt.Fprintln(w, printable.Line(string(status)))
		}),
	}
}

func answer(passes func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status := http.StatusServiceUnavailable
		if passes() {
			status = http.StatusOK
		}
		w.WriteHeader(status)
		_, _ = fmt.Fprintln(w, http.StatusText(status))
	}
}

// checkGRPC takes the unnamed service, which stands for the whole server, for readiness.
func (c Config) checkGRPC(w http.ResponseWriter, r *http.Request) {
	const ok, invalidArgument, notFound = "0", "3", "5"
	w.Header().Set("Content-Type", grpchealth.ContentType)
	service, err := grpchealth.ReadRequest(r.Body)
	passes := map[string]func() bool{"liveness": c.Live, "readiness": c.Ready, "": c.Ready}[service]
	switch {
	case err != nil:
		w.Header().Set("Grpc-Status", invalidArgument)
	case passes == nil:
		w.Header().Set("Grpc-Status", notFound)
		w.Header().Set("Grpc-Message", "unknown service; ask for liveness or readiness")
	default:
		status := grpchealth.NotServing
		if passes() {
			status = grpchealth.Serving
		}
		_, _ = w.Write(grpchealth.Response(status))
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", ok)
	}
}
