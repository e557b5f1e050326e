package proxy

import (
	"errors"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/preamble"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

const (
	redialPause = 50 * time.Millisecond
	// A local dial that is not answered at once has met a full queue, and the kernel would repeat it only
	// after a second. It is made afresh after this long, and then less and less often.
	firstRetry, retryDoublings = 2 * time.Millisecond, 6
	// Descriptors and ports come back as other connections end.
	shortageTimeout = 10 * time.Second
	// The kernel gives up on a dial after about this long.
	dialQueueTimeout = 2 * time.Minute
)

// dialState is how far a link is with getting a connection to the app.
type dialState uint8

const (
	notDialling dialState = iota
	// awaitingApp waits for the app to come back, or for the means to dial.
	awaitingApp
	// queued waits behind a dial that the app has not taken yet. Dialling too would only overflow its queue.
	queued
	firstQueued
)

// upstream is a link's way to the app.
type upstream struct {
	// needed is when the app was asked for, and dialAt when to try next.
	needed, dialAt loop.Instant
	// address is the client's, as text, once it has been needed.
	address *string
	// index is the link's place in the relay's links. It and size stand here, where they fill the padding.
	index     int32
	size      size
	dialState dialState
	probe     bool
	// retries counts the dials that the app's queue had no room for, up to the longest pause.
	retries uint8
}

func (l *link) NeedApp(probe bool) {
	if l.app.Open || l.dialState != notDialling {
		return
	}
	if l.Preamble.Empty() && l.port.relay.config.ProxyProtocol {
		l.Memory.Keep(&l.Preamble, preamble.Append(nil, l.client.FD.Remote(), l.client.FD.Local()))
	}
	l.app.QueueOwn(l.Preamble.Bytes())
	l.needed, l.probe, l.retries = l.Now, probe, 0
	// A failure is left to the timer, so that the caller's protocol is still the link's when this returns.
	if l.dial() != nil {
		l.dialLater(awaitingApp, 0)
	}
}

func (l *link) mayWaitForApp() bool {
	return !l.probe && l.Now < l.needed+l.port.relay.config.RestartWait && !l.Mode.Closed
}

func (l *link) dialLater(state dialState, pause time.Duration) {
	l.dialState, l.dialAt = state, l.Now+pause
	l.Wake(l.dialAt)
}

func (l *link) dial() error {
	port := &l.port.app
	switch {
	case l.Mode.Holding && l.mayWaitForApp():
		l.dialLater(awaitingApp, redialPause)
		return nil
	case len(port.dialQueue) > 0 && port.dialQueue[0] != l:
		l.dialState, port.dialQueue = queued, append(port.dialQueue, l)
		return nil
	}
	l.dialState = notDialling
	dial := l.dialMoved
	if l.port.captured != 0 {
		dial = l.dialCaptured
	}
	fd, err := dial(l.port.relay.limiter.admit(l))
	if err != nil {
		return err
	}
	l.app.Attach(fd)
	// A captured connection may have nothing to write yet, which is how the others learn that they are through.
	l.app.Connecting = l.port.captured == 0 || !fd.Remote().IsValid()
	return nil
}

// dialMoved dials an app that has a port of its own.
func (l *link) dialMoved(lean bool) (socket.FD, error) {
	config, port := &l.port.relay.config, &l.port.app
	chosen, err := port.pathFor(config.Source, l.client.FD)
	if err != nil {
		return socket.None, err
	}
	fd, err := port.dial(chosen, lean)
	if err == nil && config.Dialled != nil {
		config.Dialled(int(fd), port.address.Port(), netip.Addr{})
	}
	return fd, err
}

// updateDialQueue starts a line when a dial is not taken at once, and lets the next link go when the first is through.
func (l *link) updateDialQueue() {
	port := &l.port.app
	first := len(port.dialQueue) > 0 && port.dialQueue[0] == l
	switch {
	case l.app.Connecting && port.local && l.dialState == notDialling:
		if !first {
			port.dialQueue = append(port.dialQueue, l)
		}
		l.dialLater(firstQueued, firstRetry<<l.retries)
		if l.retries = min(l.retries+1, retryDoublings); l.retries == retryDoublings {
			l.port.relay.capture.noteAppIsFull()
		}
	case first && !l.app.Connecting && l.dialState != queued:
		if l.dialState == firstQueued {
			l.dialState = notDialling
		}
		// Those that have left the line meanwhile are taken out only here.
		for len(port.dialQueue) > 0 && port.dialQueue[0].dialState != queued {
			port.dialQueue[0], port.dialQueue = nil, port.dialQueue[1:]
		}
		if len(port.dialQueue) > 0 {
			port.dialQueue[0].dialLater(queued, 0)
		}
	}
}

func (l *link) tickDial() {
	waitsItsTurn := l.dialState == queued && l.port.app.dialQueue[0] != l
	if l.dialState == notDialling || waitsItsTurn || !l.ReachedOrWake(l.dialAt) {
		return
	}
	if l.dialState == firstQueued {
		if l.app.Connecting = l.app.Connecting && !l.app.FD.Remote().IsValid(); !l.app.Connecting {
			return
		}
		l.app.Detach(false)
	}
	if l.dialState != awaitingApp && l.Now-l.needed > dialQueueTimeout+l.port.relay.config.RestartWait {
		l.dialFailed(unix.ETIMEDOUT)
	} else if err := l.dial(); err != nil {
		l.dialFailed(err)
	}
}

// appFailed handles an error on the app's socket.
func (l *link) appFailed(errno unix.Errno) {
	if l.app.Connecting && errno != unix.ECONNRESET && errno != unix.EPIPE {
		l.dialFailed(errno)
		return
	}
	if l.app.Break(); l.app.EOF {
		l.Protocol.AppEnded(true)
	}
}

// dialFailed may try again: no byte has reached the app, so that is no replay.
func (l *link) dialFailed(err error) {
	l.app.Detach(false)
	refused := errors.Is(err, unix.ECONNREFUSED)
	if refused {
		if l.port.app.refused(); l.port.followsApp {
			l.port.close()
		}
	} else if isShortage(err) {
		l.port.relay.capture.overload(shortOfConnections)
	}
	switch {
	case l.lingering != nil:
		l.DropApp(false)
	case refused && l.mayWaitForApp(), isShortage(err) && l.Now < l.needed+shortageTimeout:
		l.dialLater(awaitingApp, redialPause)
	default:
		if !errors.Is(err, errNotCaptured) {
			l.port.relay.warn(protocol.DialFailed, zap.Stringer("upstream", l.port.app.address), zap.Error(err))
		}
		l.DropApp(false)
		// A client is not read while its bytes wait, and may have left meanwhile.
		l.client.EOF = l.client.EOF || l.client.FD.PeerFinished()
		l.NoApp()
	}
}

func isShortage(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return errno == unix.EMFILE || errno == unix.ENFILE || errno == unix.ENOBUFS || errno == unix.ENOMEM || errno == unix.EADDRNOTAVAIL
}

func (l *link) DropApp(reset bool) {
	if port := &l.port.app; port.how.Sparing && l.app.FinSent() && l.app.EOF && len(port.spent) < maxSpentPorts {
		port.spent = append(port.spent, l.app.FD.Local())
	}
	// No port is needed any more, and the reset that spares one would be counted as a late client's.
	if l.port.app.how.Sparing && l.Mode.Closed && l.app.Open {
		l.app.FD.Unspare()
	}
	l.port.relay.limiter.resize(l, unsized)
	l.app.Drop(reset)
	l.dialState = notDialling
}

func (l *link) ClientAddress() string {
	if l.address == nil {
		l.address = new("unknown")
		if remote := l.client.FD.Remote(); remote.IsValid() {
			*l.address = remote.Addr().String()
		}
	}
	return *l.address
}
