package watch

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// activity is what a connection means for a drain.
type activity uint8

const (
	idle activity = iota
	// settling is a silence that may be a pause in an answer, or before a first request.
	settling
	// streaming is in flight for so long, or on such weak evidence, that it may never finish.
	streaming
	inFlight
)

func (c *connection) opening() bool { return !c.reused && c.info.DataIn <= openingSegments }

// couldBeTickets says whether the app's last bytes may have been TLS session tickets, which go out after a first request has come in.
func (c *connection) couldBeTickets() bool {
	return c.turn == answered && c.opening() && c.info.DataIn > 1 && c.info.DataOut > 1 &&
		c.info.Received >= tlsReceived && c.info.Sent >= tlsSent && c.spoke.Sub(c.heard) <= ticketDelay
}

// mayOweAnswer says whether the app's last word may have been no answer.
func (c *connection) mayOweAnswer() bool {
	return c.turn == answered && (c.terse || c.couldBeGreeting()) || c.couldBeTickets()
}

// followsUpload says whether the app's last word came so close to an upload that it may have been
// only HTTP/2's flow control, or the previous answer: an upload's own acknowledgements hide who was last.
func (c *connection) followsUpload() bool {
	return c.turn == answered && !c.uploaded.IsZero() && c.spoke.Sub(c.uploaded) < pause
}

// couldBeGreeting says whether all that a first request has had may be a 100 Continue, or HTTP/2's settings, which its client acknowledges.
func (c *connection) couldBeGreeting() bool {
	return c.opening() && c.info.Received >= chatter && (c.info.Sent < shortestAnswer || c.info.DataIn > 1 && c.info.Sent < 2*chatter)
}

// owesAnswer says whether the client's last bytes were certainly a request, and certainly not answered.
func (c *connection) owesAnswer() bool {
	return c.turn == asked && (c.unanswered >= chatter || c.info.Sent == 0 && c.unanswered >= shortestRequest)
}

// undelivered is what the app has written and the client has not acknowledged.
func (c *connection) undelivered() int {
	queued := uint64(c.unacknowledged)
	if c.state == sockdiag.Closed {
		queued = c.info.Sent - min(c.info.Sent, c.info.Acknowledged) + uint64(c.info.Unsent)
	}
	if c.closedByApp() {
		queued -= min(queued, 1)
	}
	return int(queued)
}

func (c *connection) closedByApp() bool {
	return c.state != sockdiag.Established && c.state != sockdiag.CloseWait
}

// activity is as of now. A silence that may be a pause is waited on for patience, and any other for usualPause.
func (c *connection) activity(now time.Time, patience, usualPause time.Duration) activity {
	fin := uint32(0)
	if c.state == sockdiag.CloseWait {
		fin = 1
	}
	silence := now.Sub(c.spoke)
	streamAfter := func(limit time.Duration) activity {
		if now.Sub(c.heard) < limit {
			return inFlight
		}
		return streaming
	}
	switch {
	case c.undelivered() > 0 && c.longestPause == 0:
		return inFlight
	case c.closedByApp() && c.undelivered() == 0:
		return idle
	case !c.accepted || c.unread > fin:
		return inFlight
	case c.owesAnswer():
		return streamAfter(longestRequest)
	case c.turn == asked || c.turn == tied:
		return streamAfter(patience)
	case c.undelivered() > 0 || c.longestPause > 0 && silence < max(pause, 2*c.longestPause):
		return streamAfter(longestPatience)
	case c.turn == silent && c.state == sockdiag.Established && now.Sub(c.opened) < pause:
		// Its request is most likely on its way.
		return settling
	case c.turn == silent:
		return idle
	case c.mayOweAnswer() && c.state == sockdiag.Established:
		return streamAfter(patience)
	case silence < max(pause, usualPause) || silence < patience && (c.opening() || c.overlaps || c.longestPause > 0 || c.followsUpload()):
		return settling
	default:
		return idle
	}
}
