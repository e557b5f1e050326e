package proxy

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
)

const (
	// A peer that goes on sending, or does not answer, is left to the kernel after this long.
	lingerLimit = 30 * time.Second
	// A request that has crossed a close comes within a round trip.
	crossingTime = 500 * time.Millisecond
)

// lingering is the state of a link that delivers what it has queued, and then closes.
type lingering struct {
	// reset ends the client's connection with RST in place of FIN.
	reset             bool
	undelivered       int
	began, progressed loop.Instant
	// idle means that the client was not expecting the close.
	idle bool
}

func (l *link) Linger(reset bool) {
	l.lingering, l.Heard = &lingering{reset: reset, idle: l.client.Queued() == 0, began: l.Now, progressed: l.Now}, l.Now
	l.client.FinWanted = l.client.FinWanted || !reset && !l.client.EOF
	l.client.Unpause()
	if !l.app.Open {
		l.DropApp(false)
	}
}

func (l *link) linger() {
	g, now := l.lingering, l.Now
	if l.app.Queued() == 0 || now-g.progressed >= lingerLimit {
		l.DropApp(false)
	}
	// The end of a whole response waits for its client as long as its start did.
	if !g.reset && l.client.Queued() > 0 {
		g.progressed = now
		return
	}
	// Closing a socket while its peer still sends makes a reset, which can destroy a response that the
	// peer has not read yet (RFC 9112, section 9.6). So wait for its FIN, or for silence.
	silence := protocol.LingerSilence
	if l.OutOfRoom() {
		silence = crossingTime
	}
	if !g.reset && !l.client.EOF && !l.ReachedOrWake(min(l.Heard+silence, g.progressed+lingerLimit)) {
		return
	}
	// The socket stays open until its bytes are acknowledged, so that an exit knows to wait for them.
	if undelivered := l.client.Undelivered(); undelivered != g.undelivered || undelivered > 0 && !g.reset && l.client.FD.Answers() {
		g.undelivered, g.progressed = undelivered, now
	}
	if g.undelivered == 0 && !l.app.Open || now-g.progressed >= lingerLimit {
		l.close(g.reset)
		return
	}
	l.client.FinWanted = l.client.FinWanted || !g.reset
	l.client.Flush()
	l.Wake(now + min(max(now-l.Heard, 5*time.Millisecond), time.Second))
}

// mayBeCrossed says whether a request may be on its way to a connection that was closed as idle. It
// cannot be served, but the report has to count it. The acknowledgement of the FIN comes behind it.
func (l *link) mayBeCrossed() bool {
	g := l.lingering
	return g != nil && g.idle && l.Now-g.began < crossingTime && !l.client.EOF && l.client.FD.Unacknowledged() > 0
}
