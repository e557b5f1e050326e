package protocol

import (
	"fmt"
	"net/http"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h1"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
)

// Problem is a kind of fault that is counted and logged.
type Problem int

// The problems. The last three are the link's own.
const (
	MalformedRequest Problem = iota
	MalformedResponse
	HeadTimeout
	NoMemory
	NoForwardedFor
	Full
	DialFailed
	Panic
	Problems
)

// A head that takes this long is an attack or a dead client. nginx allows the same.
const headTimeout = 60 * time.Second

var errHeadSize = fmt.Errorf("head over %d bytes", h1.MaxHead)

func (c *Conn) malformed(from *loop.SocketState, err error) {
	if from == c.app {
		c.link.Warn(MalformedResponse, err)
	} else {
		c.link.Warn(MalformedRequest, err)
	}
}

// mayHold says whether there is room to wait for the rest of a head, and logs it if not.
func (c *Conn) mayHold(size int) bool {
	room := c.Memory.MayHold(size)
	if !room {
		c.link.Warn(NoMemory, nil)
	}
	return room
}

// refusalOfPartialHead returns the status that an unfinished HTTP/1 head is to be refused with, or 0.
func (c *Conn) refusalOfPartialHead(size int, began loop.Instant) int {
	switch {
	case size > h1.MaxHead:
		c.malformed(c.client, errHeadSize)
		return http.StatusRequestHeaderFieldsTooLarge
	case size > 0 && !c.mayHold(size):
		return http.StatusServiceUnavailable
	case c.ReachedOrWake(began + headTimeout):
		c.link.Warn(HeadTimeout, nil)
		return http.StatusRequestTimeout
	default:
		return 0
	}
}

// answer queues the relay's own HTTP/1 response, which is always the connection's last.
func (c *Conn) answer(status int, toHEAD bool) {
	body := "shutdownproxy: " + http.StatusText(status) + "\n"
	c.edited = fmt.Appendf(c.edited[:0], "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n",
		status, http.StatusText(status), len(body))
	if !toHEAD {
		c.edited = append(c.edited, body...)
	}
	c.client.QueueOwn(c.edited)
}
