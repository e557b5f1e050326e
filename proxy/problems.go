package proxy

import (
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
)

var problems = [protocol.Problems]struct{ name, message string }{
	protocol.MalformedRequest:  {"malformed_request", "closing a connection that sent something malformed"},
	protocol.MalformedResponse: {"malformed_response", "the app sent something malformed"},
	protocol.HeadTimeout:       {"head_timeout", "closing a connection that did not finish its request head"},
	protocol.NoMemory:          {"buffer_limit", "closing a connection: too much is buffered for unfinished heads or slow peers; raise the memory limit"},
	protocol.NoForwardedFor:    {"no_forwarded_for", "--forwarded-for cannot be honoured on a connection that is not cleartext HTTP; use --proxy-protocol"},
	protocol.Full:              {"connection_limit", "new connections have to wait; raise the limit on open files or on memory, or add replicas"},
	protocol.DialFailed:        {"dial_failed", "cannot connect to the app"},
	protocol.Panic:             {"panic", "a bug in the relay ended one connection"},
}

// Each kind of problem is logged at most this often, since any client can cause one at will.
const warningInterval = 10 * time.Second

type warnings [protocol.Problems]struct {
	count, logged uint64
	nextAt        loop.Instant
}

func (r *Relay) warn(kind protocol.Problem, fields ...zap.Field) {
	w := &r.warnings[kind]
	if w.count++; r.loop.Now < w.nextAt {
		return
	}
	r.log.Warn(problems[kind].message, append(fields, zap.String("problem", problems[kind].name), zap.Uint64("not_logged", w.count-w.logged-1))...)
	w.logged, w.nextAt = w.count, r.loop.Now+warningInterval
}

// Warn says nothing under capture, where what a protocol cannot follow goes to the app and is no problem of ours.
func (l *link) Warn(kind protocol.Problem, cause error) {
	if l.port.captured == 0 {
		l.warn(kind, cause)
	}
}

func (l *link) warn(kind protocol.Problem, cause error) {
	l.port.relay.warn(kind, zap.Error(cause), zap.String("listen", l.port.route.Listen), zap.String("client", l.ClientAddress()))
}
