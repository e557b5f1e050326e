package protocol

import (
	"strconv"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/sse"
)

const lastChunk = "0\r\n\r\n"

// eventStream is the state of an HTTP/1 response that is a text/event-stream.
type eventStream struct {
	scanner sse.Scanner
	// encoded hides the events; the stream is then ended between chunks, where a server flushes.
	encoded bool
	// rechunking means that the relay writes the chunk framing itself, because it must be able to stop
	// at the end of an event, and that may be inside one of the app's chunks.
	rechunking bool
}

func (h *http1) relayEvents(p []byte) int {
	events := h.events
	n, data, err := h.responseBody.Next(p)
	run := p[:n]
	switch {
	case data && !events.encoded && (events.rechunking || h.responseBody.EndsByClose()) && h.streamsDue():
		run = run[:events.scanner.ScanToBoundary(run)]
	case data && !events.encoded:
		events.scanner.Scan(run)
	}

	switch {
	case !events.rechunking:
		h.client.Pass(run)
	case data && len(run) > 0:
		h.edited = append(strconv.AppendInt(h.edited[:0], int64(len(run)), 16), "\r\n"...)
		h.client.QueueOwn(h.edited)
		h.client.Pass(run)
		h.client.QueueOwn([]byte("\r\n"))
	case h.responseBody.Done():
		h.client.QueueOwn([]byte(lastChunk))
	}

	if h.afterBody(err); h.Protocol == h && h.events == events && h.tickEventStream() {
		return len(p)
	}
	return n
}

// endEventStream queues the end of the response, if it is between two events, and says whether it did.
func (h *http1) endEventStream() bool {
	events, byClose := h.events, h.responseBody.EndsByClose()
	if !byClose && !events.rechunking && !h.responseBody.BetweenChunks() {
		return false
	}
	if !events.scanner.BetweenEvents() {
		events.rechunking = !byClose
		return false
	}
	if !byClose {
		h.client.QueueOwn([]byte(lastChunk))
	}
	h.countWhenDelivered(h.dequeue(), ledger.StreamClosed)
	return true
}

// tickEventStream ends the stream if it is due and can be, and says whether it did.
func (h *http1) tickEventStream() bool {
	byClose := h.responseBody.EndsByClose()
	if !h.streamsDue() || !h.endEventStream() {
		return false
	}
	h.link.DropApp(false)
	if byClose || h.first != nil || h.bound || h.appCloses || !h.requestBody.Done() {
		h.Finish()
	} else {
		// The client may take the connection for reusable, and a close could cross its next request.
		h.afterResponse()
	}
	return true
}
