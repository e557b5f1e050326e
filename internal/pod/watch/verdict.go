package watch

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// An answer this soon after the release may be the start of one that the app's stop signal then broke off.
const signalDelay = 500 * time.Millisecond

// fate is what became of a connection's last request.
type fate uint8

const (
	fine fate = iota
	unsure
	lost
)

// atRelease is how a connection stood when the app was released.
type atRelease struct {
	activity activity
	sent     uint64
	// waiting means that the client spoke last; doubtful, that the app's silences on it had proved nothing.
	waiting, doubtful bool
	// askedAgain means that the client has sent a request since.
	askedAgain bool
	// gone means that it had ended by then, though that was announced only later.
	gone bool
}

func (c *connection) noteRelease(activity activity) {
	c.release = atRelease{
		activity: activity, sent: c.info.Sent,
		waiting:  c.turn == asked || c.turn == tied,
		doubtful: !c.closedByApp() && (c.longestPause > 0 || c.overlaps || (c.mayOweAnswer() || c.followsUpload()) && c.state == sockdiag.Established),
	}
}

// fateBeforeRelease judges a connection that ended while the app was meant to be serving.
func (c *connection) fateBeforeRelease(first leaver) fate {
	switch {
	case first == theClient || !c.owesAnswer():
		return fine
	case first == theApp:
		return lost
	default:
		return unsure
	}
}

// fateAfterRelease judges a connection that has ended or, as the report is due, is about to.
func (c *connection) fateAfterRelease(released time.Time, first leaver) fate {
	ended, clientLeft := c.closedByApp(), first == theClient
	answeredSince := c.info.Sent-c.release.sent >= chatter
	switch {
	case c.state == sockdiag.Closed && c.info.Unsent >= chatter && !clientLeft:
		// What was sent proves nothing: the reset may only have overtaken its acknowledgement.
		return lost
	case c.owesAnswer() && ended && !clientLeft:
		return lost
	case c.undelivered() >= chatter || c.release.askedAgain || c.release.doubtful:
		return unsure
	case c.info.Received == 0 && ended && released.Sub(c.opened) < pause:
		// The app closed a new connection before its client had spoken.
		return unsure
	case c.release.waiting && answeredSince && c.longestPause == 0 && c.spoke.Sub(released) >= signalDelay:
		return fine
	case c.release.activity != idle:
		// An answer looks the same whole or broken off, and a few bytes may be only the farewell of TLS or HTTP/2.
		return unsure
	default:
		return fine
	}
}
