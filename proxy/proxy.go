// Package proxy is a TCP relay that can be drained without losing a request.
//
// One client connection maps to at most one connection to the app. Bytes pass unchanged: the relay
// reads only the framing of HTTP/1, HTTP/2, WebSocket and event streams, to know what is in flight and
// where it may tell a client to go. It never replays a request. A [Relay] is a [drain.Traffic].
package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
)

// Config describes a relay.
type Config struct {
	Routes []Route
	// Capture has the app's ports whose connections the capture rules send here, in the order of the rules. It excludes
	// Routes. Such a relay behaves as if it were not there: it never answers, refuses or delays a request by itself,
	// and when it is overloaded it leaves new connections to the app.
	Capture []int
	// Probes are the paths of the app's health checks. The first that matches a request applies.
	Probes []Probe
	// UpstreamIdle is how long an idle HTTP/1 connection to the app is kept. Zero keeps it.
	UpstreamIdle time.Duration
	// RestartWait is how long a request waits for an app that refuses connections or is being replaced.
	RestartWait time.Duration
	// ForwardedFor adds the client's address to X-Forwarded-For.
	ForwardedFor bool
	// ProxyProtocol starts each connection to the app with a PROXY header, unless the client sent one.
	ProxyProtocol bool
	// EnvoyHealthHeader puts x-envoy-immediate-health-check-fail on HTTP/1 responses during a drain.
	EnvoyHealthHeader bool
	// UnreadyDelay is how long into a drain that header is left off.
	UnreadyDelay time.Duration
	// Source says where connections to the app come from.
	Source Source
	// Quiet is --quiet, if it was given. It sets how long opaque connections hold a drain.
	Quiet *time.Duration
	// MemoryLimit is the container's, in bytes. If it is set, connections and their buffers are kept within it.
	MemoryLimit int
	// AppSharesMemory means that the app is under the same limit.
	AppSharesMemory bool
	// Throttled, if set, counts the times that a CPU limit of the relay's own has stopped it.
	Throttled func() uint64
	// Dialled, if set, is told of each connection to a port of the app before anything is sent on it. It must not block.
	// For a captured port, client is the address from which the app sees that connection come.
	Dialled func(fd int, port uint16, client netip.Addr)
	// OnActivity, if set, is called whenever the load may have changed, which probes do not cause. It must not block.
	OnActivity func()
	// Log must not block: it is written from the relay's only goroutine.
	Log *zap.Logger
}

// Route is a traffic port and the app's port behind it, each as HOST:PORT.
// With no host in Upstream, the app is found on whichever local address it listens.
type Route struct {
	Listen, Upstream string
	// TCP relays without looking for a protocol, and dials at once, for servers that speak first.
	TCP bool
}

// Probe is a health check that comes in on a traffic port. It is not counted as a request, and
// during a drain the relay answers it by itself.
type Probe struct {
	// Path matches requests with any query, unless it has one itself. "/" matches only known checkers.
	Path string
	// Port is the app's port that it is for, and so chooses its route. Zero means every route.
	Port int
	// Passes gives the answer. It must not block.
	Passes func() bool
}

// Relay carries connections between clients and an app. Its methods may be called from any goroutine.
type Relay struct {
	config    Config
	log       *zap.Logger
	listeners []*listener

	// The rest is used only within the loop's steps.
	loop     *loop.Loop
	shared   protocol.Shared
	links    []*link
	maxLinks int
	// evictAt is when to look for idle links again, after running out of room.
	evictAt loop.Instant
	limiter memoryLimiter
	// loadRead is when Load was last called, by the wall, and hadWork says whether it found anything open.
	loadRead loop.Instant
	hadWork  bool
	// capture is nil unless ports are captured.
	capture  *governor
	warnings warnings
}

var _ drain.Traffic = (*Relay)(nil)

// New reserves the traffic ports. Each refuses connections until Run has seen the app accept one.
// The caller must call Run, if only with a context that has ended, to release them.
func New(config Config) (*Relay, error) {
	events, err := loop.New()
	if err != nil {
		return nil, fmt.Errorf("cannot start the relay: %w", err)
	}
	r := &Relay{config: config, log: cmp.Or(config.Log, zap.NewNop()), loop: events, maxLinks: connectionLimit(config.MemoryLimit)}
	r.limiter = memoryLimiter{relay: r, timer: events.NewTimer(&r.limiter)}
	r.shared = protocol.Shared{
		Clock: &events.Clock, Memory: &events.Memory, Ledger: ledger.Ledger{Clock: &events.Clock}, OpaqueMeter: drain.OpaqueMeter{Quiet: config.Quiet},
		Options: protocol.Options{
			UpstreamIdle: config.UpstreamIdle, UnreadyDelay: config.UnreadyDelay, ForwardedFor: config.ForwardedFor, EnvoyHealthHeader: config.EnvoyHealthHeader,
		},
	}
	if len(config.Capture) > 0 {
		r.config = Config{
			Capture: config.Capture, MemoryLimit: config.MemoryLimit, AppSharesMemory: config.AppSharesMemory,
			Throttled: config.Throttled, Dialled: config.Dialled, OnActivity: config.OnActivity,
		}
		r.shared.Options.UpstreamIdle, r.shared.Options.ForwardedFor, r.shared.Options.Transparent = 0, false, true
		if err := r.bindCaptured(); err != nil {
			r.release()
			return nil, err
		}
		return r, nil
	}
	for _, route := range config.Routes {
		if err := r.bind(route); err != nil {
			r.release()
			return nil, fmt.Errorf("cannot listen on %s: %w", route.Listen, err)
		}
	}
	return r, nil
}

// Run relays until ctx ends. It then resets the connections that have a request in flight, and closes the rest.
func (r *Relay) Run(ctx context.Context) {
	var openers sync.WaitGroup
	for _, port := range r.listeners {
		if port.captured == 0 {
			openers.Go(func() { port.findApp(ctx) })
		}
	}
	r.loop.Run(ctx, func() {
		if r.capture.checkCPU(); r.config.OnActivity != nil && r.loadMayHaveChanged() {
			r.config.OnActivity()
		}
	})
	openers.Wait()
	r.loop.Control(r.release)
}

func (r *Relay) release() {
	r.capture.close()
	r.eachLink(func(l *link) {
		l.close(l.Protocol.Work().Requests > 0 || l.IsHTTP1() && l.Protocol.Work().Streams > 0 || l.client.Queued() > 0 || l.lingering != nil && l.lingering.reset)
	})
	for _, port := range r.listeners {
		port.Detach(false)
	}
	r.loop.Close()
}
