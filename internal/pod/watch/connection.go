package watch

import (
	"net/netip"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// connection is what the polls have shown of one client's connection, of which the latest was at seen.
type connection struct {
	drain.OpaqueConn
	peer        netip.Addr
	port        uint16
	seen        time.Time
	info        sockdiag.Info
	appClosed   bool
	undelivered int
	// asked is set from an arrival until the app speaks, and justAnswered while its latest bytes began an answer.
	asked, justAnswered bool
	// These describe the present drain. By the release its client had spoken (beforeRelease), and had nothing more to lose (over).
	arrivals                     int
	counted, over, beforeRelease bool
}

// isStream says whether the app has gone on sending long after its client last spoke.
func (c *connection) isStream() bool {
	return !c.Unread && c.info.Unsent == 0 && !c.ClientSpoke.IsZero() && c.AppSpoke.Sub(c.ClientSpoke) >= drain.UnclearWait && !c.justAnswered
}

// isOpen says whether a connection has a client who could lose something. One that has sent nothing is a TCP check if its
// client has closed it. Behind a relay it is most likely our own check, or a dial that we have yet to note.
func (w *Watch) isOpen(c *connection) bool {
	return (!c.appClosed || c.Undelivered) && (!c.ClientSpoke.IsZero() || !c.ClientClosed && !w.config.Secondary)
}

// see takes in a connection's row, and returns nil for one of our own.
func (w *Watch) see(socket *sockdiag.Socket) *connection {
	c, port := w.connections[socket.Cookie], socket.Local.Port()
	w.answering[port] = w.answering[port] || socket.Sent > 0
	// A dial is noted only after it has connected, so the question stays open until the first bytes.
	if _, own := w.own[socket.Cookie]; own || (c == nil || c.ClientSpoke.IsZero()) && w.config.Own.claim(socket) {
		delete(w.connections, socket.Cookie)
		w.own[socket.Cookie] = stampOf(w.now)
		return nil
	}
	if c == nil {
		// The kernel does not say when it opened, and both ages start from then.
		c = &connection{peer: socket.Remote.Addr(), port: port}
		c.Opened = w.now.Add(-max(socket.SinceReceived, socket.SinceSent))
		w.connections[socket.Cookie] = c
	}
	c.seen = w.now
	w.seeBytes(c, socket.Info)
	c.seeState(socket)
	return c
}

// seeBytes notes who has spoken since the last poll.
func (w *Watch) seeBytes(c *connection, info sockdiag.Info) {
	// Either count can rise without the other: by a FIN, or by a segment that came twice.
	clientSpoke, appSpoke := info.Received > c.info.Received && info.DataIn != c.info.DataIn, info.Sent > c.info.Sent
	first, waited := c.ClientSpoke.IsZero(), c.asked && c.AwaitsAnswer()
	c.info = info
	// Both times are taken from each row, so that a late poll cannot change the gap between them.
	if info.Sent > 0 {
		c.AppSent(w.now.Add(-info.SinceSent))
	}
	if heard := w.now.Add(-info.SinceReceived); clientSpoke && w.meter.Hear(&c.OpaqueConn, heard) {
		c.asked, c.arrivals = true, c.arrivals+1
		if w.noteClient(c); first && w.meter.Fast(w.now) {
			w.load.LastConnection = drain.Later(w.load.LastConnection, heard)
		}
	} else if !c.ClientSpoke.IsZero() {
		c.ClientSpoke = heard
	}
	if !appSpoke || c.ClientSpoke.IsZero() {
		return
	}
	c.justAnswered = waited
	// A quick answer in thin traffic may be to a probe, and a stream's bytes do not show that the app can still answer.
	if slow := c.AppSpoke.Sub(c.ClientSpoke) >= drain.CheckTime; !c.isStream() && (slow || w.meter.Fast(w.now)) {
		w.load.LastResponse = drain.Later(w.load.LastResponse, c.AppSpoke)
	}
	if c.asked {
		c.asked, w.load.LastCompletion = false, drain.Later(w.load.LastCompletion, c.AppSpoke)
		w.total++
	}
}

// seeState notes who has closed, and what is queued. The kernel counts each side's FIN as a byte.
func (c *connection) seeState(socket *sockdiag.Socket) {
	unread, undelivered := int(socket.Unread), int(socket.Unacknowledged)
	if socket.State == sockdiag.CloseWait || socket.State == sockdiag.LastAck {
		c.ClientClosed = true
		unread--
	}
	if c.appClosed = socket.State != sockdiag.Established && socket.State != sockdiag.CloseWait; c.appClosed {
		undelivered--
	}
	c.Unread, c.Undelivered, c.undelivered = unread > 0, undelivered > 0, max(0, undelivered)
}

// seeEnd takes in a socket's last row, which is all that shows of a connection that came and went between two polls.
func (w *Watch) seeEnd(socket *sockdiag.Socket) {
	c := w.connections[socket.Cookie]
	_, own := w.own[socket.Cookie]
	switch {
	case !slices.Contains(w.config.Ports, socket.Local.Port()):
		// It was a client's socket, on which an accepted SYN counts as a byte acknowledged.
		if w.released() && socket.Acknowledged == 0 && isLocal(socket) {
			w.drain.late++
		}
	case own || socket.Remote.Addr().IsUnspecified():
		// The latter was a listener.
	case socket.Remote.Port() == 0 || !socket.HasInfo:
		// The kernel wipes the history of a connection that the app resets, or that is still queued when its listener closes.
		if c == nil && !w.config.Secondary {
			w.meter.Hear(new(drain.OpaqueConn), w.now)
			w.doubtIf(w.released() && !w.drain.relayed)
		}
	case c != nil || w.now.Add(-socket.SinceReceived).After(w.before.Add(-missingTimeout)):
		// Any other went missing earlier, and has been counted: the app kept a socket that its client had reset.
		c = w.see(socket)
	}
	w.finish(socket.Cookie, c)
}

func (w *Watch) finish(cookie uint64, c *connection) {
	delete(w.connections, cookie)
	delete(w.own, cookie)
	if c != nil && w.drain != nil {
		w.judge(w.drain, c, true)
	}
}
