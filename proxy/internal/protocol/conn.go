// Package protocol has the relay's state machines, one for each protocol. They take bytes and queue bytes,
// and ask their [Link] for anything else, so they do no I/O and keep no timer.
package protocol

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

const (
	// A connection made during a drain lives this long, so that clients still routed here do not reconnect in a loop.
	minLifetime = time.Second
	// Many an ordinary response has no stated length, and is over well before this.
	endlessAfter = time.Second
)

// Link is all that a protocol can have done to its connection.
type Link interface {
	// NeedApp makes sure that what is queued next for the app will reach it. A probe never waits for a restart.
	NeedApp(probe bool)
	DropApp(reset bool)
	// Linger delivers what is queued and then closes, with RST in place of FIN if asked.
	Linger(reset bool)
	// Wake asks for a Tick by the given time.
	Wake(at loop.Instant)
	// Warn logs a problem. cause must hold none of the connection's bytes, and may be nil.
	Warn(problem Problem, cause error)
	ClientAddress() string
}

// Options are the user's. The relay's Config describes them.
type Options struct {
	UpstreamIdle, UnreadyDelay      time.Duration
	ForwardedFor, EnvoyHealthHeader bool
	// Transparent is for captured ports. The app is dialled at once, and gets whatever the relay cannot follow.
	Transparent bool
}

// Mode is what the lifecycle has asked for, beside the drain itself, which the ledger knows of.
type Mode struct {
	EndingStreams, Holding, Closed bool
	// Cutting means that what may never end is to end now, in good order or not.
	Cutting bool
}

// Route is what is known of a traffic port.
type Route struct {
	// Opaque connections are not looked at.
	Opaque bool
	// HasOpaque is set by the port's first opaque connection.
	HasOpaque bool
	Probes    []Probe
}

// Shared is what all of a relay's connections have in common.
type Shared struct {
	*loop.Clock
	Memory  *loop.Memory
	Ledger  ledger.Ledger
	Options Options
	Mode    Mode
	// OpaqueMeter goes by the clock's Running.
	OpaqueMeter drain.OpaqueMeter
	// OutOfRoomUntil is renewed while new connections wait for room.
	OutOfRoomUntil loop.Instant
	// edited is a head that is being changed. It does not outlive an event.
	edited []byte
}

// Draining says whether there is a drain.
func (s *Shared) Draining() bool { return s.Ledger.DrainBegan != 0 }

// OutOfRoom says whether a drain has to make room for connections that wait.
func (s *Shared) OutOfRoom() bool {
	return s.Draining() && s.OutOfRoomUntil != 0 && s.Now < s.OutOfRoomUntil
}

// Finishing says whether the app is to get no further request.
func (s *Shared) Finishing() bool { return s.Mode.Closed || s.Mode.Holding && s.Draining() }

// Protocol is what a connection speaks at present. Once a method has changed that, it returns.
type Protocol interface {
	// fromClient and fromApp return how much of p they took. The rest is offered again, with whatever follows it.
	fromClient(p []byte) int
	fromApp(p []byte) int
	ClientEnded()
	AppEnded(reset bool)
	// Tick acts on the time and on the mode. It may be called at any moment.
	Tick()
	Work() Work
	// eachRequest visits the unfinished requests, with probes and streams.
	eachRequest(visit func(*ledger.Request))
	// after returns the protocol that counts the requests that come once this one has ended.
	after() Protocol
}

// Work is what a connection gives a drain to wait for.
type Work struct {
	Requests, Streams int
	// Closing means that a request may yet come.
	Closing bool
	// Opaque marks a connection whose requests cannot be seen, and Unclear one of those that may hold a request.
	Opaque, Unclear bool
	// partialHead means that one of the requests has not been read far enough to be forwarded.
	partialHead bool
	// IdleSince is set for a connection that is waiting for the first byte of a request.
	IdleSince loop.Instant
}

func (w *Work) add(q *ledger.Request, now loop.Instant) {
	switch {
	case q.Uncounted:
	case q.IsStream(now):
		w.Streams++
	default:
		w.Requests++
	}
}

// Conn is the state of a connection that outlasts a change of protocol.
type Conn struct {
	*Shared
	Protocol    Protocol
	link        Link
	route       *Route
	client, app *loop.SocketState
	// Preamble is the PROXY header that starts each connection to the app.
	Preamble loop.Buffer

	// Heard is when the client last sent something, and EndAt when the streams are to end.
	Accepted, Heard, EndAt loop.Instant
	PendingACKs            ledger.PendingACKs
	// used is set by the first arrival.
	used bool
	// Leaving asks this one client to reconnect, as a drain asks them all.
	Leaving bool
	// MustStay means that leaving could cost the client a request, since it pipelines or has authenticated this connection.
	MustStay bool
}

// Start begins with a client that has just been accepted.
func (c *Conn) Start(shared *Shared, route *Route, link Link, client, app *loop.SocketState) {
	*c = Conn{Shared: shared, link: link, route: route, client: client, app: app, Accepted: shared.Now}
	c.Ledger.Connections++
	if c.Protocol = (&sniffer{Conn: c}); route.Opaque {
		c.startOpaque()
	} else if c.Options.Transparent {
		c.link.NeedApp(false)
	}
}

// Take gives bytes from one side to the protocol, and to any that takes over from it.
func (c *Conn) Take(from *loop.SocketState, p []byte) (taken int) {
	for before := Protocol(nil); taken < len(p) && c.Protocol != before; {
		if before = c.Protocol; from == c.client {
			c.Heard = c.Now
			taken += before.fromClient(p[taken:])
		} else {
			taken += before.fromApp(p[taken:])
		}
	}
	return taken
}

// open enters a request, which is an arrival unless it is a probe.
func (c *Conn) open(probe bool) *ledger.Request {
	if c.Ledger.Probed = c.Ledger.Probed || probe; !probe {
		c.Ledger.Arrive()
		c.noteUse()
	}
	return c.Ledger.Open(probe)
}

// noteUse is called for each arrival.
func (c *Conn) noteUse() {
	// A connection that has waited for room was made at some time before it was accepted.
	if !c.used && !c.OutOfRoom() {
		c.Ledger.LastConnection = max(c.Ledger.LastConnection, c.Wall-(c.Now-c.Accepted))
	}
	c.used = true
}

// mustCut says whether a response is to be broken off now. If that is only a matter of time, it asks for a tick then.
func (c *Conn) mustCut(q *ledger.Request) bool {
	return c.Mode.Cutting && (q.IsStream(c.Now) || q.EndlessFrom != 0 && c.ReachedOrWake(q.EndlessFrom))
}

// IsHTTP1 says whether that is what the connection speaks now.
func (c *Conn) IsHTTP1() bool {
	_, is := c.Protocol.(*http1)
	return is
}

// ReachedOrWake says whether a time has come. If not, it asks for a tick then.
func (c *Conn) ReachedOrWake(at loop.Instant) bool {
	if c.Now < at {
		c.link.Wake(at)
	}
	return c.Now >= at
}

// retiring says whether the client is to be told to go. If that is only a matter of time, it asks for a tick then.
func (c *Conn) retiring() bool {
	return c.Leaving || c.Finishing() || c.OutOfRoom() && (!c.Options.Transparent || !c.MustStay) || c.Draining() && (c.Accepted < c.Ledger.DrainBegan || c.ReachedOrWake(c.Accepted+minLifetime))
}

// streamsDue says whether the streams are to end now. If that is only a matter of time, it asks for a tick then.
func (c *Conn) streamsDue() bool {
	if !c.Mode.EndingStreams || c.Mode.Cutting {
		return c.Mode.Cutting
	}
	if c.EndAt == 0 {
		c.EndAt = c.Now + minLifetime
	}
	return c.ReachedOrWake(max(c.EndAt, c.Accepted+minLifetime))
}

// WaitsForNextApp says whether the connection's requests are none of the present app's business.
func (c *Conn) WaitsForNextApp() bool { return c.Mode.Holding && !c.Mode.Closed && !c.app.Open }
