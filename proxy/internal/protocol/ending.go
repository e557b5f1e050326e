package protocol

import (
	"net/http"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
)

// countWhenDelivered ends a request or a stream with the bytes that have been queued so far.
func (c *Conn) countWhenDelivered(q *ledger.Request, end ledger.Result) {
	c.Ledger.Await(&c.PendingACKs, q, end, c.client.Position())
}

// StopRelaying accounts for the unfinished requests, and stops relaying.
func (c *Conn) StopRelaying(how ledger.Result) {
	c.Protocol.eachRequest(func(q *ledger.Request) { c.countLoss(q, how) })
	c.Protocol = Discarding{}
}

// countLoss does not blame anyone else for the request of a client that has sent FIN, which has nearly always gone.
// A drain's report has to be sure, so there the client is asked.
func (c *Conn) countLoss(q *ledger.Request, how ledger.Result) {
	switch {
	case how != ledger.Cut || !c.client.EOF:
		c.Ledger.Close(q, how)
	case c.Draining() && !q.Uncounted:
		c.Ledger.Await(&c.PendingACKs, q, how, c.client.CheckPeer())
	default:
		c.Ledger.Close(q, ledger.Abandoned)
	}
}

// Finish ends the connection in good order. Its unfinished requests are cut.
func (c *Conn) Finish() { c.end(false) }

// BreakOff is Finish with a reset, once the client has what was sent before.
func (c *Conn) BreakOff() {
	if h, multiplexed := c.Protocol.(*http2); multiplexed {
		h.saveStreams()
	}
	c.end(true)
}

func (c *Conn) end(reset bool) {
	after := c.Protocol.after()
	if c.StopRelaying(ledger.Cut); !c.client.EOF {
		c.Protocol = after
	}
	c.link.Linger(reset)
}

// NoApp ends a connection for which the app could not be reached.
func (c *Conn) NoApp() {
	if o, isOpaque := c.Protocol.(*opaque); isOpaque {
		o.forgetUnclearLoss()
	}
	answers := c.IsHTTP1() && !c.Options.Transparent
	if answers {
		c.answer(http.StatusBadGateway, false)
	}
	c.end(!answers)
}

// CountAsEnded enters in a draft the unfinished requests, which an exit now would lose.
func (c *Conn) CountAsEnded(draft *ledger.Ledger) {
	how := ledger.Cut
	if c.client.EOF {
		how = ledger.Abandoned
	}
	c.Protocol.eachRequest(func(q *ledger.Request) { draft.Count(q, how) })
	if c.Protocol.Work().partialHead {
		draft.Add(how, 1)
	}
}

// Discarding is the protocol of a connection that has ended, and the base of those that ignore most events.
type Discarding struct{}

// ClientEnded implements [Protocol].
func (Discarding) ClientEnded() {}

// AppEnded implements [Protocol].
func (Discarding) AppEnded(bool) {}

// Tick implements [Protocol].
func (Discarding) Tick() {}

// Work implements [Protocol].
func (Discarding) Work() Work { return Work{} }

func (Discarding) fromClient(p []byte) int           { return len(p) }
func (Discarding) fromApp(p []byte) int              { return len(p) }
func (Discarding) eachRequest(func(*ledger.Request)) {}
func (Discarding) after() Protocol                   { return Discarding{} }
