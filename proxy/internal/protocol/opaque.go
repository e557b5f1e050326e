package protocol

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

// LingerSilence is how long a client must be silent to be taken for one that has finished.
const LingerSilence = 2 * time.Second

// An opaque connection on which the app spoke last, this long ago, is taken for idle.
const opaqueCalm = time.Second

// opaque relays what the relay cannot read, such as TLS. It is one stream, whatever requests it carries.
type opaque struct {
	Discarding
	*Conn
	// entry is nil once the stream's end has been counted.
	entry *ledger.Request
	// silent is set until the client has sent something, which makes the connection an arrival.
	silent bool
	// heard is when the client last sent something or the app ended, whichever was later.
	heard loop.Instant
	// answered is when the app last sent something.
	answered loop.Instant
}

// becomeOpaque is for a connection whose first bytes are of no known protocol.
func (c *Conn) becomeOpaque() {
	if c.Options.ForwardedFor {
		c.link.Warn(NoForwardedFor, nil)
	}
	c.startOpaque()
}

func (c *Conn) startOpaque() {
	o := c.newOpaque()
	o.silent, c.Protocol = true, &o
	c.link.NeedApp(false)
	c.Protocol.Tick()
}

func (c *Conn) newOpaque() opaque {
	entry := c.Ledger.Open(false)
	entry.StreamFrom = c.Now
	return opaque{Conn: c, entry: entry}
}

// ends counts the stream's end, unless it has had one.
func (o *opaque) ends(how ledger.Result) {
	if o.entry != nil {
		o.conclude(o.entry, how)
		o.entry = nil
	}
}

func (o *opaque) eachRequest(visit func(*ledger.Request)) {
	if o.entry != nil {
		visit(o.entry)
	}
}

// tunnel turns a connection that has its app into an opaque one.
func (c *Conn) tunnel() {
	c.GiveUp(ledger.Unseen)
	c.takeOver(new(c.newOpaque()))
}

// takeOver has a stream's protocol go on from HTTP/1.
func (c *Conn) takeOver(next Protocol) {
	c.Protocol = next
	c.client.Unpause()
	c.link.Wake(c.Now)
}

func (o *opaque) fromClient(p []byte) int {
	if o.heard = o.Now; o.silent {
		o.silent = false
		o.arrive()
	}
	o.Ledger.Opaque = o.Ledger.Opaque || o.Draining()
	o.app.Pass(p)
	return len(p)
}

func (o *opaque) fromApp(p []byte) int {
	o.answered = o.Now
	o.client.Pass(p)
	return len(p)
}

func (o *opaque) ClientEnded() { o.halfClose(o.app) }

func (o *opaque) AppEnded(reset bool) {
	if o.heard = o.Now; reset {
		o.BreakOff()
	} else {
		o.ends(ledger.StreamEnded)
		o.halfClose(o.client)
	}
}

// halfClose passes a FIN on. The other direction stays open until it ends too.
func (c *Conn) halfClose(to *loop.SocketState) {
	to.FinWanted = true
	if c.client.EOF && c.app.EOF {
		c.Finish()
	}
}

func (o *opaque) Tick() {
	o.Ledger.Opaque = o.Ledger.Opaque || o.Draining() && !o.silent && !o.app.EOF
	if !o.WaitsForNextApp() && o.streamsDue() {
		// The client may be waiting for an answer, or for the rest of one.
		inUse := o.heard > o.answered || o.answered != 0 && o.Now-o.answered < opaqueCalm
		o.Ledger.Unsure = o.Ledger.Unsure || inUse && o.entry != nil && !o.client.EOF
		o.ends(ledger.StreamClosed)
		o.Finish()
	}
}

func (o *opaque) Work() Work {
	// A client's pool may keep a connection that the app has closed for a long time.
	if o.app.EOF && o.Now-o.heard >= LingerSilence {
		return Work{IdleSince: o.heard}
	}
	return Work{Streams: 1}
}
