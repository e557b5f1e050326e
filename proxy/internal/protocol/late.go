package protocol

import (
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h1"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h2"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

// lateHTTP1 counts as cut the requests that are not forwarded: one that the relay has refused, one that
// crossed its close, and those that were pipelined behind the last.
type lateHTTP1 struct {
	Discarding
	*Conn
	body h1.Body
	// counted is set once the head that is being read has been counted, and lost once no more can be found.
	counted, lost bool
}

func (l *lateHTTP1) fromClient(p []byte) (taken int) {
	for taken < len(p) && !l.lost {
		n, err := l.body.Skip(p[taken:])
		if l.lost = err != nil; n == 0 && !l.lost {
			n = l.skipHead(p[taken:])
		}
		if n == 0 && !l.lost {
			return taken
		}
		taken += n
	}
	return len(p)
}

func (l *lateHTTP1) skipHead(p []byte) int {
	if blank := h1.BlankPrefix(p); blank == len(p) {
		return blank
	}
	var head h1.Head
	size := h1.HeadLength(p, 0)
	// Whatever cannot be parsed is no probe.
	malformed := head.ParseRequest(p[:size]) != nil
	if !l.counted {
		isProbe, _ := classify(l.route.Probes, head.Method, head.Target, head.UserAgent)
		l.Ledger.Close(ledger.Label(l.Ledger.Open(isProbe), head.Method, head.Target), ledger.Cut)
	}
	l.body, l.counted = head.Body, size == 0
	l.lost = size > 0 && malformed || size == 0 && (len(p) > loop.LargeHead || !l.Memory.MayHold(len(p)))
	return size
}

// lateHTTP2 does the same for the streams that a client opens after the final GOAWAY.
type lateHTTP2 struct {
	Discarding
	ended *http2
	lost  bool
}

func (l *lateHTTP2) fromClient(p []byte) (taken int) {
	for h := l.ended; taken < len(p) && !l.lost; {
		n, err := h.toApp.Next(p[taken:])
		rest := len(p) - taken
		l.lost = err != nil || n == 0 && (rest > loop.LargeHead || rest > smallPiece && !h.Memory.MayHold(rest))
		if n == 0 && !l.lost {
			return taken
		}
		if taken += n; h.toApp.Type == h2.Headers && h.opensStream() {
			h.Ledger.Close(h.openRequest(), ledger.Cut)
		}
	}
	return len(p)
}
