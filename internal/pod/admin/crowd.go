package admin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The kubelet and a few scrapers need a handful. With the hooks' that fits in the 64 descriptors that the relay leaves free.
	maxCallers, roomForHooks = 32, 8
	// More hooks than that are let in while three quarters of the process's descriptors are free.
	maxHooks, plentyShare = 1024, 4
	// How soon a full port is looked at again.
	lookAgain = 2 * time.Millisecond
)

// crowd is a listener that bounds its connections. It makes room by closing one that is keeping it waiting, since
// refusing new ones would let idle callers lock the kubelet out. While none is, newcomers stay in the kernel's queue.
type crowd struct {
	*net.TCPListener
	descriptors uint64

	mu      sync.Mutex
	callers []*caller
	closed  bool
}

func newCrowd(listener *net.TCPListener) *crowd {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return &crowd{TCPListener: listener, descriptors: limit.Cur}
}

func (c *crowd) Accept() (net.Conn, error) {
	for {
		conn, err := c.AcceptTCP()
		if err == nil {
			return c.admit(newCaller(conn)), nil
		}
		errno, _ := errors.AsType[syscall.Errno](err)
		if !slices.Contains([]syscall.Errno{unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM}, errno) {
			return nil, err
		}
		// net/http would wait for up to a second, which is all that a probe has.
		if c.mu.Lock(); c.queued() {
			c.dismissOne()
		}
		c.mu.Unlock()
		time.Sleep(5 * lookAgain)
	}
}

func (c *crowd) admit(newcomer *caller) *caller {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit := maxCallers + roomForHooks
	// The kernel gives out the lowest descriptor that is free.
	_ = newcomer.raw.Control(func(fd uintptr) {
		if uint64(fd) < c.descriptors/plentyShare {
			limit = maxCallers + maxHooks
		}
	})
	c.callers = append(c.callers, newcomer)
	for !c.closed && (c.others() > maxCallers || len(c.callers) > limit) {
		if !c.dismissOne() {
			c.mu.Unlock()
			time.Sleep(lookAgain)
			c.mu.Lock()
		}
	}
	return newcomer
}

// others forgets the closed connections, and counts those on which no hook waits.
func (c *crowd) others() (n int) {
	c.callers = slices.DeleteFunc(c.callers, func(each *caller) bool { return each.life.Err() != nil })
	for _, each := range c.callers {
		if each.hooks.Load() == 0 {
			n++
		}
	}
	return n
}

func (c *crowd) dismissOne() bool { return slices.ContainsFunc(c.callers, (*caller).dismiss) }

func (c *crowd) queued() (waiting bool) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { waiting = ready(fd, unix.POLLIN) })
	}
	return waiting
}

// settle waits until all that has been sent is answered, hooks in the kernel's queue among it.
func (c *crowd) settle() {
	// One calm look could fall between a connection's leaving the queue and its being listed.
	for looks, calm := 0, 0; calm < 2 && looks < int(farewell/lookAgain); looks++ {
		time.Sleep(lookAgain)
		c.mu.Lock()
		if calm++; c.queued() || slices.ContainsFunc(c.callers, (*caller).busy) {
			calm = 0
		}
		c.mu.Unlock()
	}
}

func (c *crowd) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	return c.TCPListener.Close()
}

type callerKey struct{}

func callerOf(r *http.Request) *caller { return r.Context().Value(callerKey{}).(*caller) }

// watch has a server tell the crowd what its connections are doing.
func (c *crowd) watch(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, callerKey{}, conn)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) { conn.(*caller).expectHandler(state == http.StateActive) }
	routes := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		crowded := c.others() > maxCallers/2
		c.mu.Unlock()
		// Callers that are never idle must make room too, and net/http would otherwise wait for an unwanted body before it answers.
		if r.ProtoMajor == 1 && (crowded || r.ContentLength != 0) {
			w.Header().Set("Connection", "close")
		}
		callerOf(r).handling(r)
		routes.ServeHTTP(w, r)
	})
}
