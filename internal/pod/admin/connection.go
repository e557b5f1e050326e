package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	// Even when the port is full, a client has this long to send its request, and a request to be answered.
	minLife = 100 * time.Millisecond
	// net/http answers a malformed request itself, so a handler that is expected may never come.
	handlerTimeout = time.Second
)

// connection knows whether closing it could lose a hook. A hook may be unread in the kernel's buffer, on its way
// to its handler, or waiting for the drain.
type connection struct {
	net.Conn
	raw syscall.RawConn
	// life ends when the connection is closed.
	life  context.Context
	end   context.CancelFunc
	hooks atomic.Int32

	// mu is held during each read from the kernel, so that evict cannot miss bytes that are being read.
	mu sync.Mutex
	// drained means that the last read found nothing, so everything before it has been parsed.
	drained bool
	// lingering means that the last answer has been sent.
	lingering bool
	// The connection is not evicted before safeUntil. Until expectedUntil, a handler may yet be called for it.
	safeUntil, expectedUntil time.Time
}

func newConnection(conn *net.TCPConn) *connection {
	c := &connection{Conn: conn}
	c.life, c.end = context.WithCancel(context.Background())
	c.raw, _ = conn.SyscallConn() // It fails only for a nil connection.
	// Time in the kernel's queue counts, or each silent client in a long queue would hold the port for minLife.
	_ = c.raw.Control(func(fd uintptr) { c.safeUntil = time.Now().Add(minLife - age(fd)) })
	return c
}

func (c *connection) Read(p []byte) (n int, err error) {
	try := func(fd uintptr) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		n, err = unix.Read(int(fd), p)
		c.drained = n <= 0
		return !errors.Is(err, unix.EAGAIN)
	}
	failure := c.raw.Read(try)
	// The deadline may have passed while this process was paused, and the request have come in time.
	if errors.Is(failure, os.ErrDeadlineExceeded) {
		_ = c.raw.Control(func(fd uintptr) {
			if try(fd) {
				failure = nil
			}
		})
	}
	switch {
	case failure != nil:
		return 0, failure
	case err != nil:
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: err}
	case n == 0 && len(p) > 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

// CloseWrite is how net/http begins to linger over a request that it has not read to the end.
func (c *connection) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lingering = true
	return c.Conn.(*net.TCPConn).CloseWrite()
}

func (c *connection) Close() error {
	c.end()
	return c.Conn.Close()
}

func (c *connection) expectHandler(expected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expectedUntil = (time.Time{}); expected {
		c.expectedUntil = time.Now().Add(handlerTimeout)
	}
}

// handling protects the connection for another minLife, unless the client could prolong the request.
func (c *connection) handling(r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !strings.HasPrefix(r.URL.Path, config.HookPath) {
		c.expectedUntil = time.Time{}
	}
	if r.ProtoMajor == 1 && r.ContentLength == 0 {
		c.safeUntil = time.Now().Add(minLife)
	}
}

// busy says whether the client is waiting for an answer.
func (c *connection) busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life.Err() == nil && c.awaitsAnswer()
}

func (c *connection) awaitsAnswer() bool {
	unread := !c.drained
	_ = c.raw.Control(func(fd uintptr) {
		n, _, _ := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		// A client that does not read its answers is not waiting for more.
		unread = (unread || n > 0) && ready(fd, unix.POLLOUT)
	})
	return c.hooks.Load() > 0 || time.Now().Before(c.expectedUntil) || unread && !c.lingering
}

// evict closes the connection if it is past safeUntil and its client is waiting for nothing.
func (c *connection) evict() bool {
	c.mu.Lock()
	evicted := c.life.Err() == nil && time.Now().After(c.safeUntil) && !c.awaitsAnswer()
	if evicted {
		c.end()
	}
	c.mu.Unlock()
	if evicted {
		// This waits for a read that is under way, which needs the lock.
		_ = c.Close()
	}
	return evicted
}

func ready(fd uintptr, event int16) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
	return n > 0 || errors.Is(err, unix.EINTR)
}
