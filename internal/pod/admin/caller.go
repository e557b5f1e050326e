package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Even in a crowd, a caller has this long to speak, and a request to be answered.
	turn = 100 * time.Millisecond
	// net/http answers a malformed request itself, so a handler that is expected may never come.
	handlerPatience = time.Second
)

// caller is a connection that knows whether closing it could lose a hook: one in the kernel's buffer, on its way to its handler, or waiting.
type caller struct {
	net.Conn
	raw syscall.RawConn
	// life ends when the connection is closed.
	life  context.Context
	end   context.CancelFunc
	hooks atomic.Int32

	// mu is held during each read from the kernel, so that no byte is between there and here when a dismissal looks.
	mu sync.Mutex
	// starved means that the last read found nothing, so everything before it has been parsed.
	starved bool
	// lingering means that the last answer has been sent.
	lingering bool
	// safeUntil is the end of its turn, and expectedUntil that of the wait for a handler.
	safeUntil, expectedUntil time.Time
}

func newCaller(conn *net.TCPConn) *caller {
	c := &caller{Conn: conn}
	c.life, c.end = context.WithCancel(context.Background())
	c.raw, _ = conn.SyscallConn() // It fails only for a nil connection.
	// Time in the kernel's queue counts, or a long queue of silent callers would take a turn each.
	_ = c.raw.Control(func(fd uintptr) { c.safeUntil = time.Now().Add(turn - age(fd)) })
	return c
}

func (c *caller) Read(p []byte) (n int, err error) {
	try := func(fd uintptr) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		n, err = unix.Read(int(fd), p)
		c.starved = n <= 0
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
func (c *caller) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lingering = true
	return c.Conn.(*net.TCPConn).CloseWrite()
}

func (c *caller) Close() error {
	c.end()
	return c.Conn.Close()
}

func (c *caller) expectHandler(expected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expectedUntil = (time.Time{}); expected {
		c.expectedUntil = time.Now().Add(handlerPatience)
	}
}

// handling gives a fresh turn only to a request that its caller cannot drag out.
func (c *caller) handling(r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.URL.Path != hookPath && r.URL.Path != appHookPath {
		c.expectedUntil = time.Time{}
	}
	if r.ProtoMajor == 1 && r.ContentLength == 0 {
		c.safeUntil = time.Now().Add(turn)
	}
}

// busy says whether the connection is waiting for us, not we for it.
func (c *caller) busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life.Err() == nil && c.owed()
}

func (c *caller) owed() bool {
	unread := !c.starved
	_ = c.raw.Control(func(fd uintptr) {
		n, _, _ := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		// One that does not read its answers is not owed more of them.
		unread = (unread || n > 0) && ready(fd, unix.POLLOUT)
	})
	return c.hooks.Load() > 0 || time.Now().Before(c.expectedUntil) || unread && !c.lingering
}

// dismiss closes the connection if it has had its turn, and is owed nothing.
func (c *caller) dismiss() bool {
	c.mu.Lock()
	dismissed := c.life.Err() == nil && time.Now().After(c.safeUntil) && !c.owed()
	if dismissed {
		c.end()
	}
	c.mu.Unlock()
	if dismissed {
		// This waits for a read that is under way, which needs the lock.
		_ = c.Close()
	}
	return dismissed
}

func ready(fd uintptr, event int16) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
	return n > 0 || errors.Is(err, unix.EINTR)
}
