package watch

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// Fewer bytes than this may be no more than a ping, an acknowledgement or a farewell of HTTP/2, TLS or a WebSocket.
	chatter = 64
	// Segments that are this large on average are those of a download.
	bulkSegment = 1000
	// An HTTP/2 server may make room for more once it has read this much.
	shortestUpload = 4000
	// No HTTP/1 request is shorter, nor one that names its host, nor any answer that gives its length.
	shortestRequest, shortestKeptRequest, shortestAnswer = 16, 27, 38
	// An acknowledgement is delayed by 200 ms at most, so one has been sent by now.
	ackDelay = 250 * time.Millisecond
	// A gap this long is a pause in a conversation, and not the network's round trip.
	pause = 500 * time.Millisecond
	// A request that has had no answer for this long may never get one. It is the default --stall-timeout.
	longestRequest = time.Minute

	// A handshake and a first request take no more segments than this.
	openingSegments = 6
	// The least that a TLS 1.3 client sends up to its first request, and a server up to its session tickets.
	tlsReceived, tlsSent = 280, 400
	// Session tickets follow the handshake within this long, even from an app that is busy.
	ticketDelay = 100 * time.Millisecond
)

// turn is what the order of a connection's bytes says about it.
type turn uint8

const (
	// silent means that the client has sent nothing.
	silent turn = iota
	// answered means that the app spoke last.
	answered
	// asked means that the client did.
	asked
	// tied means that both spoke in one tick of the kernel's clock, and nothing yet shows who was last.
	tied
)

// connection is what successive looks have shown of one client's connection.
type connection struct {
	peer netip.Addr
	// info, state, unread and unacknowledged are as of the latest look that showed it, which was at seen.
	info                   sockdiag.Info
	state                  sockdiag.State
	unread, unacknowledged uint32
	accepted               bool
	seen                   time.Time

	turn turn
	// opened is known only of one that was first seen silent.
	opened time.Time
	// heard and spoke are when the client and the app last sent data.
	heard, spoke time.Time
	// uploaded is when the client last sent in bulk.
	uploaded time.Time
	// unanswered is how many bytes of requests are known to have come since the app last spoke.
	unanswered uint64
	// bareBeforeTie is how many bare acknowledgements had gone out before the client's bytes that are tied.
	bareBeforeTie uint32
	// requests counts arrivals, of which a look shows at most one.
	requests int
	// reused means that the client has come back after a pause, so that no handshake is in question.
	reused bool
	// longestPause is the longest silence after which the app went on unprompted. If there was one, its silences prove nothing.
	longestPause time.Duration
	// overlaps means that the client may send requests without waiting for answers, as over HTTP/2, so one answer need not be all.
	overlaps bool
	// terse means that a request has had only a few bytes in reply, where the app usually says more.
	terse bool
	// atAnswer counts the segments up to the app's latest last word, and step those since the one before.
	atAnswer, step segments
	// probe means that all it has brought is one probe from the kubelet.
	probe bool
	// counted is set once the present drain has counted it among those that brought traffic.
	counted bool

	release atRelease
}

type segments struct{ in, out uint64 }

// news is what one look showed of a connection.
type news struct {
	arrival, completion bool
	// response means that the app sent more than chatter.
	response bool
}

// update takes in a connection's row.
func (c *connection) update(socket *sockdiag.Socket, now time.Time) (n news) {
	before, was, mayOwe := c.info, c.turn, c.mayOweAnswer()
	heard, spoke, delivered := c.heard, c.spoke, c.undelivered() == 0
	c.info, c.state, c.accepted = socket.Info, socket.State, socket.Inode != 0
	c.unread, c.unacknowledged = socket.Unread, socket.Unacknowledged
	received, sent := c.info.Received-before.Received, c.info.Sent-before.Sent
	// Either count can rise without the other: by a FIN, or by a segment that came twice.
	clientSpoke := received > 0 && c.info.DataIn != before.DataIn
	if clientSpoke {
		c.weighRequest(before)
		c.heard = now.Add(-c.info.SinceReceived)
		if received >= max(shortestUpload, bulkSegment*uint64(c.info.DataIn-before.DataIn)) {
			c.uploaded = c.heard
		}
		c.reused = c.reused || was == answered && c.heard.Sub(spoke) >= pause
	}
	if sent > 0 {
		c.weighReply(before, c.unanswered >= chatter || clientSpoke && received >= chatter)
		c.spoke, c.unanswered = now.Add(-c.info.SinceSent), 0
	}

	switch {
	case clientSpoke && sent > 0:
		c.orderOfBoth(before, was)
	case clientSpoke:
		c.turn = asked
		c.overlaps = c.overlaps || was == asked && !c.opening() && c.heard.Sub(heard) >= clockError
		if !c.couldBeFlowControl(received / uint64(c.info.DataIn-before.DataIn)) {
			c.unanswered += received
		}
	case sent > 0 && was != silent:
		c.turn = answered
		if gap := c.spoke.Sub(spoke); was == answered && delivered && gap >= clockError && !mayOwe {
			c.longestPause = max(c.longestPause, gap)
		}
	}
	if c.turn == tied && c.tieIsAnswered() {
		c.turn = answered
	}
	if c.turn == answered && (sent > 0 || was == tied) {
		c.weighSegments()
	}

	// More bytes from a client that is being waited on belong to its request, unless the app answered in between.
	waiting := was == asked || was == tied
	n.arrival = clientSpoke && (!waiting || sent > 0)
	n.completion = sent > 0 && (waiting || clientSpoke)
	n.response = sent >= chatter
	if n.arrival {
		c.requests++
	}
	return n
}

// couldBeFlowControl says whether the client's latest segments, of this mean size, may only have made room for more, as HTTP/2's do after a download.
func (c *connection) couldBeFlowControl(size uint64) bool {
	return c.info.Sent > 0 && (size < chatter || c.info.Sent >= bulkSegment*uint64(c.info.DataOut) && c.info.SinceSent-c.info.SinceReceived < pause)
}

// weighSegments looks for more requests than answers, which shows overlap however rare the looks are.
func (c *connection) weighSegments() {
	total := segments{uint64(c.info.DataIn), uint64(c.info.DataOut)}
	step := segments{total.in - c.atAnswer.in, total.out - c.atAnswer.out}
	if c.atAnswer.out > 0 {
		// A client that sends each request in the same few segments, as many do with a head and a body, keeps one ratio.
		usual := cmp.Or(c.step, segments{2, 1})
		c.overlaps = c.overlaps || !c.opening() && step.in > step.out && step.in*usual.out != step.out*usual.in
		c.step = step
	}
	c.atAnswer = total
}

// weighRequest looks at what the client has sent since the last look. HTTP/2's acknowledgements and
// compressed requests are shorter than anything that HTTP/1 says on a kept connection.
func (c *connection) weighRequest(before sockdiag.Info) {
	size := (c.info.Received - before.Received) / uint64(c.info.DataIn-before.DataIn)
	c.overlaps = c.overlaps || size < shortestKeptRequest || size < chatter && before.Received >= chatter*uint64(max(1, before.DataIn))
}

// weighReply looks at what the app has sent since the last look. HTTP/2 replies to a request at
// once with a few bytes of flow control, and no other HTTP has anything so short to say.
func (c *connection) weighReply(before sockdiag.Info, toRequest bool) {
	size := (c.info.Sent - before.Sent) / uint64(max(1, c.info.DataOut-before.DataOut))
	unusual := size < chatter && before.Sent >= chatter*uint64(max(1, before.DataOut))
	c.overlaps = c.overlaps || unusual || size < shortestAnswer
	c.terse = unusual && (toRequest || c.terse)
}

// orderOfBoth decides the turn when both sides have spoken since the last look.
func (c *connection) orderOfBoth(before sockdiag.Info, was turn) {
	switch {
	case c.info.SinceReceived < c.info.SinceSent:
		c.turn = asked
	case c.info.SinceSent < c.info.SinceReceived:
		c.turn = answered
	case c.info.DataIn-before.DataIn == 1 && (was == silent || was == answered && c.longestPause == 0):
		// The app owed nothing, so what it sent was for that one segment.
		c.turn = answered
	default:
		c.turn, c.bareBeforeTie = tied, before.BareOut
		if before.DataIn == 0 {
			// A connection's first segment is acknowledged at once, answered or not.
			c.bareBeforeTie++
		}
	}
}

// tieIsAnswered reads the acknowledgements. Data that comes last is acknowledged by a segment
// that carries nothing, and other data by the reply to it.
func (c *connection) tieIsAnswered() bool {
	if c.state != sockdiag.Established {
		return false
	}
	// A much later acknowledgement is the reply to a TCP keep-alive.
	if later := c.info.SinceReceived - c.info.SinceAcknowledged; later > 0 && later <= pause {
		return true
	}
	return c.info.SinceReceived >= ackDelay && c.info.BareOut <= c.bareBeforeTie
}
