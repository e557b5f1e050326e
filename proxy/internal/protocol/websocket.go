package protocol

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ws"
)

// A client that has not answered a Close by now is not going to.
const closeHandshakeLimit = 5 * time.Second

// websocket relays frames, and ends the stream with the closing handshake of RFC 6455, section 7:
// the relay sends the client a Close, and the client's answer is the Close that the app sees.
type websocket struct {
	duplex
	toApp, toClient ws.Reader
	// closing is when the relay began to end the stream. From then the app's frames are dropped.
	closing loop.Instant
}

func (c *Conn) becomeWebSocket() { c.takeOver(&websocket{duplex: c.newDuplex()}) }

func (w *websocket) fromClient(p []byte) int {
	return w.relayFrames(w.client, w.app, &w.toApp, p)
}

func (w *websocket) fromApp(p []byte) int {
	return w.relayFrames(w.app, w.client, &w.toClient, p)
}

func (w *websocket) relayFrames(from, to *loop.SocketState, frames *ws.Reader, p []byte) (taken int) {
	for taken < len(p) && w.Protocol == w {
		n, err := frames.Next(p[taken:])
		if err != nil && !w.passOn() {
			w.malformed(from, err)
			w.Finish()
		}
		if n == 0 {
			break
		}
		if from == w.client || w.closing == 0 {
			to.Pass(p[taken : taken+n])
		}
		taken += n
		// A busy stream is between messages only for moments such as this.
		w.Tick()
	}
	return taken
}

func (w *websocket) ClientEnded() {
	w.ends(ledger.Unseen)
	w.duplex.ClientEnded()
}

// AppEnded takes a FIN without a Close for a broken stream. In a drain it sends the Close that the app did not.
func (w *websocket) AppEnded(reset bool) {
	switch {
	case w.entry == nil:
	case w.Draining() && w.toClient.BetweenMessages():
		w.goAway()
		w.Finish()
		return
	default:
		w.Ledger.Close(w.entry, ledger.Cut)
		w.entry = nil
	}
	// A reset could destroy a Close that the client has not read yet.
	w.duplex.AppEnded(reset && (!w.Draining() || !w.toClient.Closed() && w.closing == 0))
}

func (w *websocket) goAway() {
	w.client.QueueOwn([]byte(ws.GoingAway))
	w.ends(ledger.StreamClosed)
}

func (w *websocket) Work() Work {
	if since := w.idleSince(); since != 0 {
		return Work{IdleSince: since}
	}
	return Work{Streams: 1}
}

func (w *websocket) Tick() {
	if w.toApp.Closed() {
		w.ends(ledger.Unseen)
	} else if w.toClient.Closed() {
		w.ends(ledger.StreamEnded)
	}
	if w.closing == 0 && w.streamsDue() && (w.toClient.BetweenMessages() || w.app.EOF) {
		if w.closing = w.Now; !w.toClient.Closed() && !w.app.EOF {
			w.goAway()
		}
	}
	over := w.toApp.Closed() && w.toClient.Closed() || w.app.EOF
	if w.Mode.Cutting || w.closing != 0 && (over || w.ReachedOrWake(w.closing+closeHandshakeLimit)) {
		w.Finish()
	}
}
