package watch

import (
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// leaver is who is known to have closed a connection first.
type leaver uint8

const (
	either leaver = iota
	theClient
	theApp
)

// leaver is as of the connection's latest row in the table.
func (c *connection) leaver() leaver {
	switch c.state {
	case sockdiag.CloseWait, sockdiag.LastAck:
		return theClient
	case sockdiag.FinWait1, sockdiag.FinWait2, sockdiag.Closing:
		return theApp
	default:
		return either
	}
}

// seeEnd takes in a socket's last row.
func (w *Watch) seeEnd(socket *sockdiag.Socket) {
	c, known := w.connections[socket.Cookie]
	_, own := w.own[socket.Cookie]
	switch {
	case !slices.Contains(w.config.Ports, socket.Local.Port()):
		w.seeDial(socket)
	case own || socket.Remote.Addr().IsUnspecified():
		// The latter was a listener.
	case socket.Remote.Port() == 0 || !socket.HasInfo:
		w.seeAborted(c)
	case known:
		w.seeClosed(*c, socket)
	case w.neverListed(socket):
		w.seeClosed(connection{}, socket)
	}
	delete(w.connections, socket.Cookie)
	delete(w.own, socket.Cookie)
}

// neverListed tells a connection that came and went between two looks from one that left the table and was given up.
// Either end can be announced late: by a busy node, or because the app kept a socket that its client had reset.
func (w *Watch) neverListed(socket *sockdiag.Socket) bool {
	if w.drain == nil {
		return w.heardBy(socket).After(w.before)
	}
	return w.heardBy(socket).After(w.drain.began) && !w.drain.givenUp[socket.Cookie]
}

// heardBy is the latest that an ended socket's client can have opened it or sent on it.
func (w *Watch) heardBy(socket *sockdiag.Socket) time.Time {
	return w.now.Add(clockError - socket.SinceReceived)
}

// giveUp forgets a connection that has left the table, and whose end has not been announced.
func (w *Watch) giveUp(cookie uint64) {
	delete(w.connections, cookie)
	delete(w.own, cookie)
	if w.drain != nil {
		w.drain.givenUp[cookie] = true
	}
}

func (w *Watch) seeClosed(last connection, socket *sockdiag.Socket) {
	c := w.see(socket)
	if c == nil {
		return
	}
	// Had it been open at the release, that look would have listed it.
	c.release.gone = last.seen.IsZero() && w.released() && w.heardBy(socket).Before(w.drain.released)
	first := last.leaver()
	// The client's FIN would have counted as a byte.
	if first == either && socket.Received == last.info.Received && socket.Acknowledged > socket.Sent {
		first = theApp
	}
	if w.released() && socket.DataIn != last.info.DataIn && socket.Received <= last.info.Received+1 {
		// Data met a socket that the app had closed.
		c.release.askedAgain = true
	}
	if socket.Sent != last.info.Sent {
		// Ages count from the end, which may have come just after the look before. The verdict needs the earliest.
		c.spoke = c.spoke.Add(-w.now.Sub(w.before))
	}
	w.finish(c, first)
}

// seeAborted takes in a connection that the app reset, or that was still queued when its listener
// closed. The kernel wipes the history of those, so there is only what earlier looks showed.
func (w *Watch) seeAborted(c *connection) {
	if c == nil {
		w.assumeUnseen(1)
		return
	}
	first := c.leaver()
	// Whatever came since the last look is unknown.
	c.state, c.release.askedAgain = sockdiag.Closed, true
	w.finish(c, first)
}
