package protocol

import (
	"cmp"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h2"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

const (
	// A client's ack can overtake a stream that it began just before it read the GOAWAY, by as long as
	// a throttled process can be kept waiting. Clients close a warned connection themselves, so
	// waiting costs nothing until the drain is ending.
	ackDelay, lastAckDelay = 3 * time.Second, 250 * time.Millisecond
	// A client that has not acknowledged by now is not waited for, where anything depends on it.
	ackTimeout = time.Second
	// Less than a drain leaves its last stream.
	messageTimeout = 200 * time.Millisecond
	// A few turns of a client's event loop.
	idleAckDelay = 20 * time.Millisecond
	// A call becomes a stream by growing old, which is no event.
	streamRecheck = 100 * time.Millisecond

	// The payloads tell the acks of the relay's PINGs from those that are meant for the app.
	idlePing, warningPing = "quieting", "shutdown"
)

// retirement is the state of the two-step GOAWAY of RFC 9113, section 6.8.
//
// The first GOAWAY refuses nothing, and a PING follows it: its ack shows that the client knows. Every stream
// is forwarded until then. The final GOAWAY waits until none is open, since Go's client sends a POST again
// if it reads a GOAWAY below that stream, even when the app has already begun on it.
type retirement struct {
	// appSpoke is set by the app's SETTINGS, which must be the first frame that the client reads.
	appSpoke           bool
	idleCheck, warning roundTrip
	// streamsWereDue is when only streams were left, and their time was up.
	streamsWereDue loop.Instant
	// appWarned means that the app has sent a GOAWAY of its own.
	appWarned bool
	// lastStream is the identifier in the last GOAWAY sent. It may never rise.
	lastStream uint32
}

// roundTrip is one of the relay's PINGs.
type roundTrip struct{ sent, acked loop.Instant }

func (r *roundTrip) answeredBy(ping []byte, payload string, now loop.Instant) bool {
	answered := r.sent != 0 && r.acked == 0 && h2.Acknowledges(ping, payload)
	if answered {
		r.acked = now
	}
	return answered
}

func (h *http2) canSpeak() bool { return h.appSpoke && h.toClient.BetweenFrames() }

// speak sends frames that an exit need not wait for: a client that has vanished has lost nothing by them.
func (h *http2) speak(frames []byte) {
	h.client.QueueOwn(frames)
	h.client.Expendable += uint16(len(frames))
}

func (h *http2) Tick() {
	if h.pieceBegan != 0 && h.app.Queued() == 0 && h.ReachedOrWake(h.pieceBegan+headTimeout) {
		if !h.passOn() {
			h.link.Warn(HeadTimeout, nil)
			h.goAway(h2.ProtocolError)
		}
		return
	}
	if h.Mode.Cutting && h.onlyEndlessLeft() {
		h.endStreams()
		return
	}
	if h.warning.sent == 0 && h.idleCheck.sent == 0 && (!h.retiring() || h.WaitsForNextApp()) {
		return
	}
	if !h.canSpeak() {
		// An app that has said nothing has no request either, and is not waited for.
		if !h.appSpoke && len(h.streams) == 0 && h.Finishing() && h.ReachedOrWake(h.Accepted+ackTimeout) {
			h.Finish()
		}
		return
	}
	if h.warning.sent == 0 && h.awaitIdleClient() {
		h.warn()
	}
	if h.warning.sent == 0 || !h.clientKnows() {
		return
	}
	if len(h.streams) == 0 || (h.Mode.EndingStreams || h.Finishing()) && h.onlyEndableStreamsLeft() {
		h.endStreams()
	}
}

func (h *http2) onlyEndlessLeft() bool {
	found := false
	for _, q := range h.streams {
		if !q.Uncounted && !h.mustCut(q) {
			h.link.Wake(h.Now + streamRecheck)
			return false
		}
		found = found || !q.Uncounted
	}
	return found
}

// endStreams closes the connection. That makes gRPC say UNAVAILABLE, which clients retry, where a reset of each
// stream would say CANCELLED. So even a call that is in the middle of a message has had its end.
func (h *http2) endStreams() {
	h.giveStreamsTheirEnds()
	for id, q := range h.streams {
		if _, isEventStream := h.events[id]; !isEventStream && h.canSpeak() && q.IsStream(h.Now) {
			h.remove(id)
			h.countWhenDelivered(q, ledger.StreamClosed)
		}
	}
	h.goAway(h2.NoError)
}

// giveStreamsTheirEnds is for a connection that is about to close. A proxy in front, such as Knative's, would pass
// the close alone on as a reset.
func (h *http2) giveStreamsTheirEnds() {
	for id, q := range h.streams {
		switch events, isEventStream := h.events[id]; {
		case !h.canSpeak() || !q.IsStream(h.Now):
			continue
		case isEventStream && (events == nil || events.BetweenEvents()):
			h.client.QueueOwn(h2.AppendEndStream(nil, id))
		case q.IsGRPC && q.Messages.Between():
			h.client.QueueOwn(h2.AppendUnavailable(nil, id))
		default:
			continue
		}
		h.client.Expendable = 0
		h.remove(id)
		h.countWhenDelivered(q, ledger.StreamClosed)
	}
}

// saveStreams gives streams their proper ends when their connection is lost in a drain.
func (h *http2) saveStreams() {
	if h.Draining() {
		h.giveStreamsTheirEnds()
	}
}

// awaitIdleClient holds the app's frames back for one round trip on a busy connection. nghttp2, and so Node,
// fails a call that it has queued but not written when it reads any GOAWAY, and a response that comes just
// before the GOAWAY is what makes a caller queue its next one.
func (h *http2) awaitIdleClient() bool {
	switch now := h.Now; {
	case h.idleCheck.acked != 0:
		return h.ReachedOrWake(h.idleCheck.acked + idleAckDelay)
	case h.idleCheck.sent != 0:
		return h.ReachedOrWake(h.idleCheck.sent + ackTimeout)
	case h.appWarned || h.answered == 0 || now-h.answered >= ackTimeout:
		return true
	default:
		h.speak(h2.AppendPing(nil, idlePing))
		h.idleCheck.sent, h.app.Paused = now, true
		return h.ReachedOrWake(now + ackTimeout)
	}
}

func (h *http2) warn() {
	h.app.Unpause()
	if h.warning.sent = h.Now; !h.appWarned {
		h.speak(h2.AppendPing(h2.AppendGoAway(nil, h2.MaxStream, h2.NoError), warningPing))
	}
}

func (h *http2) clientKnows() bool {
	ending := h.Finishing() || h.OutOfRoom() || h.Mode.EndingStreams && len(h.streams) > 0
	switch {
	case h.warning.acked == 0:
		return ending && h.ReachedOrWake(h.warning.sent+ackTimeout)
	case ending:
		return h.ReachedOrWake(h.warning.acked + lastAckDelay)
	default:
		return h.ReachedOrWake(h.warning.acked + ackDelay)
	}
}

func (h *http2) onlyEndableStreamsLeft() bool {
	streaming := false
	for _, q := range h.streams {
		if !q.Uncounted && !q.IsStream(h.Now) {
			h.link.Wake(h.Now + streamRecheck)
			return false
		}
		streaming = streaming || !q.Uncounted
	}
	for _, events := range h.events {
		if events != nil && !events.BetweenEvents() {
			return false
		}
	}
	if streaming {
		return h.streamsDue() && h.awaitWholeMessages()
	}
	return h.Finishing()
}

// awaitWholeMessages waits for a moment when every gRPC call can be given its trailers, but not for long.
func (h *http2) awaitWholeMessages() bool {
	h.streamsWereDue = cmp.Or(h.streamsWereDue, h.Now)
	for _, q := range h.streams {
		if q.IsGRPC && !q.Messages.Between() {
			return h.ReachedOrWake(h.streamsWereDue + messageTimeout)
		}
	}
	return true
}

// goAway stops forwarding and names the last stream forwarded, in one step.
func (h *http2) goAway(code h2.ErrorCode) {
	if h.canSpeak() && (!h.appWarned || h.highest < h.lastStream) {
		h.speak(h2.AppendGoAway(nil, min(h.highest, h.lastStream), code))
	}
	h.Finish()
}

func (h *http2) appGoesAway(piece []byte) {
	h.appWarned, h.lastStream = true, h2.ClampGoAway(piece, h.lastStream)
	for id := range h.streams {
		if id%2 == 1 && id > h.lastStream {
			h.forget(id, h.endByReset(h2.RefusedStream))
		}
	}
}

func (h *http2) fail(from *loop.SocketState, err error) {
	if !h.passOn() {
		h.malformed(from, err)
		h.goAway(h2.ProtocolError)
	}
}
