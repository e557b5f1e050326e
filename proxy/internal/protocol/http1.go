package protocol

import (
	"net/http"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h1"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

const (
	// Further pipelined requests stay unread, in the client's socket, until there is room.
	maxPipelined = 64
	// A client that always has a request in its pipeline gets this many more in a drain, and then loses the rest.
	maxPipelinedLate = 256
	unsentRecheck    = 50 * time.Millisecond
)

// http1 relays HTTP/1.0 and 1.1. This file has the client's direction and the connection's state;
// http1_response.go has the app's direction.
type http1 struct {
	*Conn
	// first to last are the requests whose responses are unfinished.
	first, last *ledger.Request
	queued      int

	requestBody h1.Body
	// headSearched and headBegan are set while a request's head is unfinished.
	headSearched int
	headBegan    loop.Instant

	response
	// The app's keep-alive timer runs whether or not the relay does, so its idleness goes by the wall.
	idleSince, appIdleSince loop.Instant
	// late counts what is not forwarded, and pipelinedLate what was in order not to lose it.
	late          *lateHTTP1
	pipelinedLate uint16
	// retired means that no further request is forwarded, and the last response says so.
	retired bool
	// clientCloses and appCloses mean that that side has announced the connection's end.
	clientCloses, appCloses bool
	// bound means that the app has authenticated this connection, so it cannot be swapped for another.
	bound bool
}

func (h *http1) fromClient(p []byte) (taken int) {
	for taken < len(p) && h.Protocol == h {
		var n int
		switch {
		case !h.requestBody.Done():
			n = h.forwardBody(p[taken:])
		case h.retired:
			n = h.after().fromClient(p[taken:])
		default:
			n = h.forwardHead(p[taken:])
		}
		if n == 0 {
			break
		}
		taken += n
	}
	return taken
}

func (h *http1) forwardBody(p []byte) int {
	n, err := h.requestBody.Skip(p)
	h.app.Pass(p[:n])
	switch {
	case err == nil && h.requestBody.Done() && h.first == nil:
		h.becomeIdle()
	case err != nil && !h.passOn():
		h.malformed(h.client, err)
		if h.queued == 1 && !h.responding {
			h.answer(http.StatusBadRequest, h.first.ToHEAD)
			h.Finish()
		} else {
			h.BreakOff()
		}
		h.link.DropApp(true)
	}
	return n
}

func (h *http1) forwardHead(p []byte) int {
	if h.first != nil && h.pausePipeline() {
		return 0
	}
	// Some clients send a line end after a body. It starts no request, so it needs no app.
	if h1.BlankPrefix(p) == len(p) {
		if h.app.Open {
			h.app.Pass(p)
		}
		return len(p)
	}
	size := h1.HeadLength(p, h.headSearched)
	if size == 0 || size > h1.MaxHead {
		return h.awaitHead(len(p))
	}
	h.headSearched, h.headBegan = 0, 0

	var head h1.Head
	if err := head.ParseRequest(p[:size]); err != nil {
		if h.first == nil {
			h.malformed(h.client, err)
		}
		return h.answerAndClose(http.StatusBadRequest, false)
	}
	isProbe, probe := classify(h.route.Probes, head.Method, head.Target, head.UserAgent)
	toHEAD := string(head.Method) == http.MethodHead
	switch {
	case probe != nil && h.Draining() && probe.Passes():
		return h.answerAndClose(http.StatusOK, toHEAD)
	case probe != nil && h.Draining():
		return h.answerAndClose(http.StatusServiceUnavailable, toHEAD)
	case h.first != nil && h.retiring() && (h.queued > 1 || !h.responding):
		if h.pipelinedLate++; h.pipelinedLate > maxPipelinedLate {
			h.retired = true
			return h.after().fromClient(p)
		}
	}
	h.forward(&head, p[:size], isProbe, toHEAD)
	return size
}

// pausePipeline pauses the client if its next bytes have to wait for a response.
func (h *http1) pausePipeline() bool {
	// After a request that may switch protocols, only its response tells what the next bytes are.
	h.client.Paused = h.last.MayTunnel || h.queued >= maxPipelined
	return h.client.Paused
}

func (h *http1) awaitHead(size int) int {
	if h.headSearched = size; h.headBegan == 0 {
		h.headBegan = h.Now
	}
	if status := h.refusalOfPartialHead(size, h.headBegan); status != 0 {
		return h.answerAndClose(status, false)
	}
	return 0
}

// answerAndClose gives the relay's own answer in its turn, which is after the app's to any earlier requests.
func (h *http1) answerAndClose(status int, toHEAD bool) int {
	if h.first != nil {
		h.client.Paused = true
	} else if !h.passOn() {
		h.answer(status, toHEAD)
		h.Finish()
	}
	return 0
}

func (h *http1) forward(head *h1.Head, raw []byte, isProbe, toHEAD bool) {
	// The loop may be too busy to have run the timer that does this.
	if h.first == nil && h.checkIdleApp() {
		h.link.DropApp(false)
	}
	var q *ledger.Request
	if !isProbe && looksLikeCheck(head, raw) {
		// It may be a client's, so it is waited for. But it is an arrival only among more than health checks could explain.
		q = h.Ledger.Open(false)
		h.OpaqueMeter.Hear(new(drain.OpaqueConn), h.Running())
		h.Ledger.LastOpaqueArrival = h.Wall
	} else {
		q = h.open(isProbe)
	}
	ledger.Label(q, head.Method, head.Target)
	q.ToHEAD, q.ToGET, q.IsConnect = toHEAD, string(head.Method) == http.MethodGet, string(head.Method) == http.MethodConnect
	q.MayTunnel = q.IsConnect || len(head.Upgrade) > 0
	if h.queued++; h.first == nil {
		h.first = q
	} else {
		h.last.Next, h.MustStay = q, true
	}
	h.last = q
	h.requestBody, h.clientCloses, h.bound = head.Body, head.Closes, h.bound || head.BindsConnection
	h.MustStay = h.MustStay || h.bound

	h.link.NeedApp(isProbe)
	if h.Options.ForwardedFor {
		h.edited = head.AppendForwarded(h.edited[:0], raw, h.link.ClientAddress())
		h.app.QueueOwn(h.edited)
	} else {
		h.app.Pass(raw)
	}
}

// becomeIdle is called when no exchange is left in either direction.
func (h *http1) becomeIdle() {
	h.idleSince, h.appIdleSince = h.Now, h.Wall
	if h.retired || h.client.EOF {
		h.Finish()
	} else {
		h.tickIdle()
	}
}

func (h *http1) Tick() {
	if h.headBegan != 0 && !h.client.Paused && !h.retired {
		if status := h.refusalOfPartialHead(0, h.headBegan); status != 0 {
			h.answerAndClose(status, false)
		}
	}
	switch {
	case h.Protocol != h:
	case h.events != nil && h.tickEventStream():
	case h.first != nil && h.mustCut(h.first):
		h.link.DropApp(true)
		h.BreakOff()
	case h.first == nil && h.requestBody.Done():
		h.tickIdle()
	}
}

func (h *http1) tickIdle() {
	switch dropApp := h.checkIdleApp(); {
	case h.Mode.Closed && h.client.Held.Empty(), dropApp && (h.clientCloses || h.appCloses), h.bound && h.Mode.Holding:
		h.Finish()
	case dropApp:
		h.link.DropApp(false)
	}
}

// checkIdleApp gets ahead of the app's own keep-alive timer, whose close could cross a request.
func (h *http1) checkIdleApp() bool {
	idle := h.Options.UpstreamIdle
	if !h.app.Open || h.bound {
		return false
	}
	// After an early response, the end of the request may not have gone out yet.
	if h.app.Queued() > 0 {
		h.idleSince, h.appIdleSince = h.Now, h.Wall
		h.link.Wake(h.Now + unsentRecheck)
		return false
	}
	return h.Mode.Holding || idle > 0 && h.ReachedOrWake(h.Now+h.appIdleSince+idle-h.Wall)
}

func (h *http1) ClientEnded() {
	switch {
	case h.headBegan != 0 && h.passOn():
		h.Protocol.ClientEnded()
	case h.first == nil:
		h.Finish()
	default:
		h.app.FinWanted = true
	}
}

func (h *http1) Work() (w Work) {
	for q := h.first; q != nil; q = q.Next {
		w.add(q, h.Now)
	}
	if h.headBegan != 0 && !h.retired {
		w.Requests, w.partialHead = w.Requests+1, true
	} else if h.first == nil && h.requestBody.Done() {
		w.IdleSince = h.idleSince
	}
	return w
}

func (h *http1) after() Protocol {
	if h.clientCloses || h.client.EOF {
		return Discarding{}
	}
	if h.late == nil {
		h.late = &lateHTTP1{Conn: h.Conn, body: h.requestBody}
	}
	return h.late
}

func (h *http1) eachRequest(visit func(*ledger.Request)) {
	for q := h.first; q != nil; q = q.Next {
		visit(q)
	}
}
