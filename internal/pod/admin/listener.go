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
	// The kubelet and a few scrapers need only a handful of connections. Together these two limits fit in the
	// 64 descriptors that the relay leaves free.
	maxConnections, roomForHooks = 32, 8
	// Up to maxHooks hooks are accepted while three quarters of the process's descriptors are free.
	maxHooks, usedShare = 1024, 4
	// pollPeriod is how often a full listener checks for room.
	pollPeriod = 2 * time.Millisecond
)

// limitedListener bounds the number of open connections. It makes room by closing an idle one, since refusing new
// ones would let idle clients lock the kubelet out. While none is idle, new connections wait in the kernel's queue.
type limitedListener struct {
	*net.TCPListener
	descriptors uint64

	mu          sync.Mutex
	connections []*connection
	closed      bool
}

func newLimitedListener(listener *net.TCPListener) *limitedListener {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return &limitedListener{TCPListener: listener, descriptors: limit.Cur}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err == nil {
			return l.admit(newConnection(conn)), nil
		}
		errno, _ := errors.AsType[syscall.Errno](err)
		if !slices.Contains([]syscall.Errno{unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM}, errno) {
			return nil, err
		}
		// Given this error, net/http would back off for up to a second, which is a probe's whole timeout.
		if l.mu.Lock(); l.queued() {
			l.evictOne()
		}
		l.mu.Unlock()
		time.Sleep(5 * pollPeriod)
	}
}

func (l *limitedListener) admit(accepted *connection) *connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	limit := maxConnections + roomForHooks
	// The kernel gives out the lowest descriptor that is free.
	_ = accepted.raw.Control(func(fd uintptr) {
		if uint64(fd) < l.descriptors/usedShare {
			limit = maxConnections + maxHooks
		}
	})
	l.connections = append(l.connections, accepted)
	for !l.closed && (l.withoutHooks() > maxConnections || len(l.connections) > limit) {
		if !l.evictOne() {
			l.mu.Unlock()
			time.Sleep(pollPeriod)
			l.mu.Lock()
		}
	}
	return accepted
}

// withoutHooks forgets the closed connections, and counts those on which no hook is waiting.
func (l *limitedListener) withoutHooks() (n int) {
	l.connections = slices.DeleteFunc(l.connections, func(each *connection) bool { return each.life.Err() != nil })
	for _, each := range l.connections {
		if each.hooks.Load() == 0 {
			n++
		}
	}
	return n
}

func (l *limitedListener) evictOne() bool {
	return slices.ContainsFunc(l.connections, (*connection).evict)
}

func (l *limitedListener) queued() (waiting bool) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { waiting = ready(fd, unix.POLLIN) })
	}
	return waiting
}

// flush waits until every request that has arrived is answered, including hooks that are still in the kernel's queue.
func (l *limitedListener) flush() {
	// It takes two idle polls in a row, since one could come after a connection is accepted and before it is listed.
	for polls, idle := 0, 0; idle < 2 && polls < int(flushTimeout/pollPeriod); polls++ {
		time.Sleep(pollPeriod)
		l.mu.Lock()
		if idle++; l.queued() || slices.ContainsFunc(l.connections, (*connection).busy) {
			idle = 0
		}
		l.mu.Unlock()
	}
}

func (l *limitedListener) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	return l.TCPListener.Close()
}

type connectionKey struct{}

func connectionOf(r *http.Request) *connection {
	return r.Context().Value(connectionKey{}).(*connection)
}

// track makes a server report what each of its connections is doing.
func (l *limitedListener) track(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connectionKey{}, conn)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) { conn.(*connection).expectHandler(state == http.StateActive) }
	routes := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		halfFull := l.withoutHooks() > maxConnections/2
		l.mu.Unlock()
		// Closing makes clients that are never idle give up their place too. It also keeps net/http from waiting
		// for an unwanted body before it answers.
		if r.ProtoMajor == 1 && (halfFull || r.ContentLength != 0) {
			w.Header().Set("Connection", "close")
		}
		connectionOf(r).handling(r)
		routes.ServeHTTP(w, r)
	})
}
