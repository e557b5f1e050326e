package protocol

import (
	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
)

// opaque relays what the relay cannot read, such as TLS. It cannot know of a safe moment to
// close, so it never does. [drain.OpaqueMeter] says for how long it holds a drain.
type opaque struct {
	duplex
	turns drain.OpaqueConn
}

// becomeOpaque is for a connection whose first bytes are of no known protocol.
func (c *Conn) becomeOpaque() {
	if c.Options.ForwardedFor {
		c.link.Warn(NoForwardedFor, nil)
	}
	c.startOpaque()
}

func (c *Conn) startOpaque() {
	c.Protocol, c.route.HasOpaque = c.newOpaque(), true
	c.link.NeedApp(false)
}

// tunnel turns a connection that has its app into an opaque one.
func (c *Conn) tunnel() {
	c.StopRelaying(ledger.Unseen)
	o := c.newOpaque()
	o.turns.AppSpoke = c.Running()
	c.takeOver(o)
}

// passOn is for bytes that the relay cannot follow, or has no room for. Under capture it is the app that judges them,
// so the connection goes on as an opaque one. passOn says whether it did.
func (c *Conn) passOn() bool {
	if c.Options.Transparent {
		c.link.NeedApp(false)
		c.app.Unpause()
		c.tunnel()
	}
	return c.Options.Transparent
}

func (c *Conn) newOpaque() *opaque {
	return &opaque{duplex: c.newDuplex(), turns: drain.OpaqueConn{Opened: c.Running()}}
}

func (o *opaque) fromClient(p []byte) int {
	if o.OpaqueMeter.Hear(&o.turns, o.Running()) {
		o.Ledger.LastOpaqueArrival = o.Wall
		o.noteUse()
	}
	o.noteDoubt()
	o.app.Pass(p)
	return len(p)
}

func (o *opaque) fromApp(p []byte) int {
	now := o.Running()
	// A quick answer among few may be to a probe, which is no sign that the app serves its clients.
	if asked := o.turns.ClientSpoke; asked.After(o.turns.AppSpoke) && (o.OpaqueMeter.Fast(now) || now.Sub(asked) >= drain.CheckTime) {
		o.Ledger.LastResponse = o.Wall
	}
	if o.turns.AppSent(now); !o.turns.ClientSpoke.IsZero() {
		o.noteDoubt()
	}
	o.client.Pass(p)
	return len(p)
}

func (o *opaque) AppEnded(reset bool) {
	if o.used() && !o.client.EOF {
		o.noteDoubt()
	}
	if reset {
		o.forgetUnclearLoss()
	}
	o.duplex.AppEnded(reset)
}

// forgetUnclearLoss keeps a reset from counting as a cut, unless the client was clearly waiting. An app also resets a
// connection by closing it with the client's goodbye unread, and one that came after the drain may be only a probe.
func (o *opaque) forgetUnclearLoss() {
	cameLate := o.Mode.Closed && o.turns.AppSpoke.IsZero() && o.Running().Sub(o.turns.Opened) < drain.CheckTime
	if o.entry != nil && (!o.turns.AwaitsAnswer() || cameLate) {
		o.noteDoubt()
		o.Ledger.Close(o.entry, ledger.Unseen)
		o.entry = nil
	}
}

func (o *opaque) Tick() {
	if o.Finishing() && o.used() && !o.app.EOF {
		o.noteDoubt()
	}
}

func (o *opaque) used() bool { return !o.turns.ClientSpoke.IsZero() || !o.turns.AppSpoke.IsZero() }

// noteDoubt keeps a drain's report from saying clean: a request may have been lost, or answered with an error, unseen.
func (o *opaque) noteDoubt() { o.Ledger.Opaque = o.Ledger.Opaque || o.Draining() }

func (o *opaque) Work() Work {
	if o.app.EOF {
		return Work{IdleSince: o.idleSince()}
	}
	turns := o.turns
	turns.Unread, turns.Undelivered, turns.ClientClosed = o.app.Queued() > 0, o.client.Queued() > 0, o.client.EOF
	switch o.OpaqueMeter.State(&turns, o.Running()) {
	case drain.OpaqueInFlight:
		return Work{Opaque: true, Requests: 1}
	case drain.OpaqueUnclear:
		return Work{Opaque: true, Unclear: true}
	default:
		return Work{Opaque: true}
	}
}
