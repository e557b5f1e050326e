package protocol

import (
	"bytes"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h1"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h2"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/preamble"
)

const (
	// A client that stops this long after bytes that could start anything is waiting for the app.
	sniffTimeout = time.Second
	// Under capture the app must not be kept waiting for that long. This is for a request that was written in pieces.
	transparentSniffTimeout = 20 * time.Millisecond
	// The start of a request line gets longer, since its rest may be in a packet that is sent again.
	transparentLineTimeout = 300 * time.Millisecond
	// A client's first bytes follow its handshake at once; this covers one retransmission.
	firstByteTimeout = 500 * time.Millisecond
	// The longest registered method has 17 letters.
	longestMethod = 32
)

// sniffer is the protocol of a new link, until its first bytes show what it speaks.
type sniffer struct {
	Discarding
	*Conn
	pastPreamble bool
	// searched is how much of the first line has been seen; began, when its first byte came.
	searched int
	began    loop.Instant
	// likelyHTTP means a method and the start of a target: from here, the limits on heads apply.
	likelyHTTP bool
}

func (s *sniffer) fromClient(p []byte) int {
	if s.pastPreamble {
		s.examine(p)
		return 0
	}
	n, known, err := preamble.Length(p)
	switch {
	case err != nil && s.Options.Transparent:
		s.becomeOpaque()
	case err != nil:
		s.malformed(s.client, err)
		s.BreakOff()
	case !known || n > 0 && !s.Memory.MayHold(n):
		s.searched = len(p)
		s.awaitMore(p)
	default:
		if s.Memory.Keep(&s.Preamble, p[:n]); s.Options.Transparent {
			s.app.Pass(p[:n])
		}
		s.pastPreamble, s.searched, s.began = true, 0, 0
		if n < len(p) {
			s.examine(p[n:])
		}
		return n
	}
	return 0
}

// fromApp is for a server that speaks first. An HTTP/2 server may, since its SETTINGS need not wait for the client.
func (s *sniffer) fromApp(p []byte) int {
	if h2.StartsWithSettings(p) {
		s.becomeHTTP2(nil)
	} else {
		s.becomeOpaque()
	}
	s.client.Unpause()
	return 0
}

func (s *sniffer) AppEnded(reset bool) {
	if s.likelyHTTP && !s.Options.Transparent {
		s.end(reset)
		return
	}
	s.becomeOpaque()
	s.client.Unpause()
	s.Protocol.AppEnded(reset)
}

func (s *sniffer) examine(p []byte) {
	if n := min(len(p), len(h2.Preface)); string(p[:n]) == h2.Preface[:n] {
		if s.searched = n; n == len(h2.Preface) {
			s.becomeHTTP2(nil)
		} else {
			s.awaitMore(p)
		}
		return
	}
	blank := h1.BlankPrefix(p)
	line := p[blank:]
	// Text that passed as opaque could be a request with a forged address, which a lenient app would take.
	if s.Options.ForwardedFor && len(line) > 0 && isText(line[0]) {
		s.Protocol = &http1{Conn: s.Conn, headBegan: s.began}
		return
	}
	method := h1.TokenLength(line[:min(len(line), longestMethod)])
	if method < len(line) && (method == 0 || line[method] != ' ') {
		s.becomeOpaque()
		return
	}
	from := blank
	if s.likelyHTTP {
		from = s.searched
	}
	switch end := bytes.IndexByte(p[from:], '\n'); {
	case end < 0:
		s.searched = len(p)
		s.likelyHTTP = method < len(line) && startsLikeTarget(line[:method], line[method+1:])
		s.awaitMore(p)
	case h1.IsRequestLine(p[blank : from+end]):
		s.Protocol = &http1{Conn: s.Conn, headBegan: s.began}
	default:
		s.becomeOpaque()
	}
}

func isText(c byte) bool { return ' ' <= c && c <= '~' || '\t' <= c && c <= '\r' }

func startsLikeTarget(method, target []byte) bool {
	return startsWith(target, "/") || startsWith(target, "http") || startsWith(target, "*") || string(method) == "CONNECT"
}

func (s *sniffer) awaitMore(p []byte) {
	if s.began == 0 {
		s.began = s.Now
	}
	switch {
	case s.likelyHTTP && !s.Options.Transparent:
		s.enforceHeadLimits(len(p))
	case s.pastPreamble && len(p) > loop.LargeHead:
		s.becomeOpaque()
	case s.Options.Transparent && !s.Memory.MayHold(len(p)):
		s.becomeOpaque()
	case !s.mayHold(len(p)):
		s.BreakOff()
	default:
		s.link.Wake(s.giveUpAt())
	}
}

// giveUpAt is when bytes that could start anything go to the app as they are.
func (s *sniffer) giveUpAt() loop.Instant {
	switch {
	case !s.Options.Transparent:
		return s.Heard + sniffTimeout
	case s.likelyHTTP:
		return s.Heard + transparentLineTimeout
	default:
		return s.Heard + transparentSniffTimeout
	}
}

func (s *sniffer) enforceHeadLimits(size int) {
	if status := s.refusalOfPartialHead(size, s.began); status != 0 {
		s.answer(status, false)
		s.Finish()
	}
}

func (s *sniffer) Tick() {
	switch {
	case s.likelyHTTP && !s.Options.Transparent || s.searched > 0 && s.Options.ForwardedFor:
		s.enforceHeadLimits(0)
	case s.searched > 0:
		if s.ReachedOrWake(s.giveUpAt()) {
			s.becomeOpaque()
			s.client.Unpause()
		}
	case s.Mode.Closed && !s.Options.Transparent && s.ReachedOrWake(s.Accepted+firstByteTimeout):
		s.Finish()
	}
}

func (s *sniffer) ClientEnded() {
	if s.searched == 0 && !s.Options.Transparent {
		s.Finish()
		return
	}
	s.becomeOpaque()
	s.client.Unpause()
	s.Protocol.ClientEnded()
}

func (s *sniffer) Work() Work {
	switch {
	case s.likelyHTTP:
		return Work{Requests: 1, partialHead: true}
	case s.searched == 0:
		return Work{Closing: true, IdleSince: s.Accepted}
	default:
		return Work{Closing: !s.Options.ForwardedFor || s.Now-s.Heard < sniffTimeout}
	}
}

func (s *sniffer) after() Protocol { return &lateHTTP1{Conn: s.Conn} }
