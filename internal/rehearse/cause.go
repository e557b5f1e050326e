package rehearse

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"syscall"

	"github.com/coder/websocket"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// The causes that are not a status.
const (
	refused     = "refused"
	unreachable = "unreachable"
	timedOut    = "timed out"
	cutOff      = "cut off"
	badTLS      = "TLS failed"
	garbled     = "bad answer"
)

// cause names a loss in words of our own, from a small set. An error's text may hold whatever a server sent.
func cause(err error) string {
	if status, ok := errors.AsType[load.StatusError](err); ok {
		return status.Error()
	}
	if status, ok := errors.AsType[load.GRPCError](err); ok {
		return status.Error()
	}
	if code := websocket.CloseStatus(err); code >= 0 {
		return fmt.Sprintf("Close %d", code)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	network, isNetwork := errors.AsType[*net.OpError](err)
	switch text := err.Error(); {
	case errors.Is(err, syscall.ECONNREFUSED):
		return refused
	case errors.Is(err, context.DeadlineExceeded), isNetwork && network.Timeout():
		return timedOut
	case untrusted, notTLS, isNetwork && network.Op == "remote error":
		return badTLS
	case isNetwork && network.Op == "dial" && !errors.Is(err, syscall.ECONNRESET):
		return unreachable
	// net/http does not export its errors for a connection or a stream that was closed under a request.
	case isNetwork, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed),
		strings.Contains(text, "closed"), strings.Contains(text, "GOAWAY"), strings.Contains(text, "stream error"), strings.Contains(text, "client conn"):
		return cutOff
	default:
		return garbled
	}
}

// failure is a request that failed with no shutdown to blame.
type failure struct {
	client Client
	err    error
}

func (f *failure) Error() string { return string(f.client) + ": " + cause(f.err) }
func (f *failure) Unwrap() error { return f.err }

// explain words a failure for the user, with its likely fix. Other errors pass unchanged.
func (p *plan) explain(subject string, err error) error {
	f, ok := errors.AsType[*failure](err)
	if !ok {
		return err
	}
	what, detail, fix := cause(f.err), f.err, "mend that, or choose another --path"
	// This one repeats the URL, with its query.
	if outer, ok := errors.AsType[*url.Error](detail); ok {
		detail = outer.Err
	}
	switch {
	case what == timedOut:
		fix = fmt.Sprintf("an answer must end within --timeout (%v); raise that, lower --rate, or choose another --path", p.Timeout)
	case what == refused, what == unreachable:
		fix = "check that it listens, and can be reached from here"
	case what == badTLS:
		fix = "check the URL's scheme and name; SSL_CERT_FILE may name a file of authorities to trust"
	case f.client == webSocket:
		fix = "give the socket's own path, as --clients websocket=/PATH"
	case f.client == grpc && errors.Is(err, grpcUnimplemented):
		fix = "name one of its unary methods, as --clients grpc=/package.Service/Method"
	case isRejection(err):
		fix = "check the path, --method and --header"
	case what == garbled, what == cutOff:
		fix = "check that it speaks what --clients does: gRPC needs --clients grpc, and HTTP/1 needs new or keep-alive"
	}
	if what == unreachable || what == badTLS || what == garbled {
		what += " (" + p.quote(detail.Error()) + ")"
	}
	return fmt.Errorf("%s fails without any shutdown, for %q clients: %s; %s", subject, f.client, what, fix)
}
