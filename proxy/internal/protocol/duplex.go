package protocol

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

// LingerSilence is how long a client must be silent to be taken for one that has finished.
const LingerSilence = 2 * time.Second

// duplex is what a WebSocket and an opaque connection share: each is one entry in the ledger, and each of its directions ends by itself.
type duplex struct {
	Discarding
	*Conn
	// entry is nil once the connection's end has been counted.
	entry *ledger.Request
	// appEnded is when the app finished sending.
	appEnded loop.Instant
}

func (c *Conn) newDuplex() duplex {
	entry := c.Ledger.Open(false)
	entry.StreamFrom = c.Now
	return duplex{Conn: c, entry: entry}
}

// takeOver has another protocol go on from HTTP/1.
func (c *Conn) takeOver(next Protocol) {
	c.Protocol = next
	c.client.Unpause()
	c.link.Wake(c.Now)
}

// ends counts the connection's end, unless it has had one.
func (d *duplex) ends(how ledger.Result) {
	if d.entry != nil {
		d.countWhenDelivered(d.entry, how)
		d.entry = nil
	}
}

func (d *duplex) eachRequest(visit func(*ledger.Request)) {
	if d.entry != nil {
		visit(d.entry)
	}
}

func (d *duplex) ClientEnded() { d.halfClose(d.app) }

func (d *duplex) AppEnded(reset bool) {
	if d.appEnded = d.Now; reset {
		d.BreakOff()
	} else {
		d.ends(ledger.StreamEnded)
		d.halfClose(d.client)
	}
}

// halfClose passes a FIN on. The other direction stays open until it ends too.
func (d *duplex) halfClose(to *loop.SocketState) {
	to.FinWanted = true
	if d.client.EOF && d.app.EOF {
		d.Finish()
	}
}

// idleSince is zero unless the app has closed and the client is silent. A client's pool may keep such a connection for a long time.
func (d *duplex) idleSince() loop.Instant {
	if last := max(d.Heard, d.appEnded); d.app.EOF && d.Now-last >= LingerSilence {
		return last
	}
	return 0
}
