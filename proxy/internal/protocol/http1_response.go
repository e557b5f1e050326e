package protocol

import (
	"errors"
	"net/http"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h1"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
)

var (
	errNotResponse = errors.New("reply is not HTTP/1")
	errUnrequested = errors.New("bytes that answer no request")
)

// response is the state of the response to the first request in the queue.
type response struct {
	responseBody h1.Body
	// events is set for an event stream.
	events           *eventStream
	responseSearched int32
	// responding is set once the final head has been relayed.
	responding bool
}

func (h *http1) fromApp(p []byte) (taken int) {
	for taken < len(p) && h.Protocol == h {
		var n int
		switch {
		case h.first == nil:
			n = h.relayUnrequested(p[taken:])
		case h.events != nil:
			n = h.relayEvents(p[taken:])
		case h.responding:
			n = h.relayBody(p[taken:])
		default:
			n = h.relayHead(p[taken:])
		}
		if n == 0 {
			break
		}
		taken += n
	}
	return taken
}

// relayUnrequested passes on, for instance, a 408 that precedes the app's close. Framing is lost from here.
func (h *http1) relayUnrequested(p []byte) int {
	n := h1.BlankPrefix(p)
	h.client.Pass(p[:n])
	switch {
	case n > 0:
	case !h.app.Open:
		// They came right behind a response, after which the app's connection was let go.
		return len(p)
	case !h1.MayBeResponse(p):
		h.malformed(h.app, errUnrequested)
		fallthrough
	default:
		h.tunnel()
	}
	return n
}

func (h *http1) relayHead(p []byte) int {
	q := h.first
	h.Ledger.Heard(q)
	size := h1.HeadLength(p, int(h.responseSearched))
	var head h1.Head
	var err error
	switch {
	case !h1.MayBeResponse(p):
		err = errNotResponse
	case size > h1.MaxHead || size == 0 && len(p) > h1.MaxHead:
		err = errHeadSize
	case size == 0:
		h.responseSearched = int32(len(p))
		return 0
	default:
		err = head.ParseResponse(p[:size], q.ToHEAD)
	}
	h.responseSearched = 0
	if err != nil {
		// The client judges it for itself; the relay only stops claiming to know where anything ends.
		h.malformed(h.app, err)
		h.tunnel()
		return 0
	}

	switch {
	case head.Status == http.StatusSwitchingProtocols || q.IsConnect && head.Status/100 == 2:
		h.client.Pass(p[:size])
		h.switchProtocols(&head)
	case head.Status < http.StatusOK:
		h.client.Pass(p[:size])
	default:
		h.beginResponse(&head, p[:size])
	}
	return size
}

func (h *http1) beginResponse(head *h1.Head, raw []byte) {
	h.responding, h.responseBody = true, head.Body
	h.Ledger.Responding(h.first, head.Status)
	h.appCloses, h.bound = h.appCloses || head.Closes, h.bound || head.BindsConnection

	if h.Options.EnvoyHealthHeader && h.Draining() && (h.Now-h.Ledger.DrainBegan >= h.Options.UnreadyDelay || h.Finishing()) {
		raw = h1.AppendWithField(nil, raw, "x-envoy-immediate-health-check-fail", "true")
	}
	// The start of another request makes that one the last, since its client is not going to send it again.
	if h.queued == 1 && (h.retired || h.retiring() && h.client.Held.Empty()) {
		h.retired = true
		h.edited = h1.AppendClosing(h.edited[:0], raw)
		h.client.QueueOwn(h.edited)
	} else {
		h.client.Pass(raw)
	}

	switch {
	case h.responseBody.Done():
		h.endResponse()
	case !head.Body.EndsByClose() && !head.Body.BetweenChunks():
	// Only a GET is made again when its events end. Any other is answered once, such as with a model's tokens.
	case head.EventStream && h.first.ToGET:
		h.first.StreamFrom = h.Now
		h.events = &eventStream{encoded: head.Encoded}
		h.wakeForStreams()
	default:
		h.first.EndlessFrom = h.Now + endlessAfter
		h.wakeForStreams()
	}
}

// wakeForStreams gives a stream that begins late its turn to be ended.
func (c *Conn) wakeForStreams() {
	if c.Mode.EndingStreams {
		c.link.Wake(c.Now)
	}
}

func (h *http1) relayBody(p []byte) int {
	h.Ledger.Heard(h.first)
	n, err := h.responseBody.Skip(p)
	h.client.Pass(p[:n])
	h.afterBody(err)
	return n
}

func (h *http1) afterBody(err error) {
	if err == nil && h.responseBody.Done() {
		h.endResponse()
	} else if err != nil && !h.passOn() {
		h.malformed(h.app, err)
		h.BreakOff()
	}
}

func (h *http1) dequeue() *ledger.Request {
	q := h.first
	if h.queued--; q.Next == nil {
		h.last = nil
	}
	h.first, h.response = q.Next, response{}
	return q
}

func (h *http1) endResponse() {
	h.countWhenDelivered(h.dequeue(), ledger.Served)
	h.afterResponse()
}

func (h *http1) afterResponse() {
	h.client.Unpause()
	switch {
	case h.first != nil:
	case h.requestBody.Done():
		h.becomeIdle()
	case h.client.EOF:
		h.Finish()
	case h.retired:
		// The response was early. The app still gets the rest of the body, if the client sends it.
		h.client.FinWanted = true
	}
}

func (h *http1) switchProtocols(head *h1.Head) {
	inStep := h.queued == 1 && h.requestBody.Done()
	q := h.dequeue()
	switch {
	case inStep && head.UpgradesTo("h2c"):
		h.becomeHTTP2(q)
		h.client.Unpause()
	case inStep && head.UpgradesTo("websocket"):
		h.countWhenDelivered(q, ledger.Served)
		h.becomeWebSocket()
	default:
		h.countWhenDelivered(q, ledger.Served)
		h.tunnel()
	}
}

// AppEnded mirrors the app's close, so that a client's own rules for retrying apply as they would without a relay.
// The exception is an event stream that the app drops in a drain, which is given its proper end.
func (h *http1) AppEnded(reset bool) {
	if dropped := h.events != nil && (reset || !h.responseBody.EndsByClose()); dropped && h.Draining() && h.endEventStream() {
		h.Finish()
		return
	}
	h.client.QueueOwn(h.app.Held.Bytes())
	if h.responseBody.EndsByClose() && !reset {
		h.appCloses = true
		h.countWhenDelivered(h.dequeue(), ledger.Served)
	}
	h.end(reset && h.first != nil && (h.responding || !h.appCloses))
}
