package proxy

import (
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

// link is a client's connection and, when there is one, the app's. It does the I/O of their protocol.
type link struct {
	protocol.Conn
	port        *listener
	client, app loop.Socket
	timer       loop.Timer
	upstream
	// lingering is set once the protocol has ended.
	lingering *lingering
	share
}

func (r *Relay) newLink(port *listener, fd socket.FD) {
	l := &link{port: port}
	l.index = int32(len(r.links))
	l.timer = r.loop.NewTimer(l)
	l.client, l.app = l.timer.NewSocket(), l.timer.NewSocket()
	r.links = append(r.links, l)
	l.client.Attach(fd)
	l.guard(func(l *link) {
		l.Start(&r.shared, &port.protocolRoute, l, &l.client.SocketState, &l.app.SocketState)
		// A handshake that waits for the first bytes must end before the next dial, or a burst could overfill the app's queue.
		if l.app.Open && port.app.how.Speaking {
			l.read(&l.client, false)
		}
	})
}

func (l *link) closed() bool { return !l.client.Open }

// guard runs one step of a link and then does the I/O that it called for. A panic ends only this
// link: the process may be its container's PID 1.
func (l *link) guard(step func(*link)) {
	defer func() {
		if cause := recover(); cause != nil {
			l.port.relay.warn(protocol.Panic, zap.Any("panic", cause), zap.Stack("stack"))
			l.abandonAfterPanic()
		}
	}()
	step(l)
	l.flush()
}

// abandonAfterPanic trusts nothing of the protocol's state, so it counts one loss if it cannot count them.
func (l *link) abandonAfterPanic() {
	defer l.release()
	defer l.close(true)
	defer func() {
		if recover() != nil {
			l.Ledger.Add(ledger.Cut, 1)
		}
	}()
	if work := l.Protocol.Work(); work.Requests+work.Streams == 0 && l.lingering == nil {
		// It was reading one.
		l.Ledger.Add(ledger.Cut, 1)
	}
	l.StopRelaying(ledger.Cut)
}

func (l *link) Ready(s *loop.Socket, events socket.Events) {
	l.guard(func(l *link) { l.handle(s, events) })
}

func (l *link) Due() { l.guard((*link).tick) }

func (l *link) Wake(at loop.Instant) {
	if !l.closed() {
		l.port.relay.loop.Wake(&l.timer, at)
	}
}

func (l *link) tick() {
	l.tickDial()
	l.Protocol.Tick()
}

func (l *link) wantsRead(s *loop.Socket) bool {
	if s == &l.client {
		return s.WantsRead(&l.app)
	}
	return s.WantsRead(&l.client)
}

// handle leaves writing to flush.
func (l *link) handle(s *loop.Socket, events socket.Events) {
	switch {
	case s.Connecting:
		if errno := s.FD.Fault(); errno != 0 {
			l.appFailed(errno)
		} else {
			s.Connecting = false
		}
	case events&(socket.Readable|socket.Faulted) != 0 && l.wantsRead(s):
		l.read(s, events&(socket.Finished|socket.Faulted) == socket.Finished)
	case events&socket.Faulted != 0:
		s.HungUp = true
		if errno := s.FD.Fault(); errno != 0 && s == &l.client {
			l.clientFailed()
		} else if errno != 0 {
			l.appFailed(errno)
		}
	}
}

// read takes what has arrived. finished says that the peer's FIN has too.
func (l *link) read(s *loop.Socket, finished bool) {
	room := 0
	// An ordinary head must fit in one read, or it would need the very memory that is short.
	if s == &l.client && l.Memory.Total() > 0 && l.Protocol.Work().IdleSince != 0 {
		room = loop.LargeHead
	}
	most := l.port.relay.limiter.mostRead(l, s)
	switch p, all, errno := s.Read(room, most); {
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case len(p) > 0:
		l.port.relay.limiter.spend(l, len(p))
		l.offer(s, p, finished && all && s.Held.Empty())
		// Left for the next round, a burst of long heads would all be held at once, and some refused.
		if len(p) == most && !s.Held.Empty() && !l.closed() && l.wantsRead(s) {
			l.read(s, finished)
		}
	case s == &l.app:
		s.EOF, s.Broken = true, s.Broken || errno != 0
		l.Protocol.AppEnded(s.Broken)
	case errno != 0:
		l.clientFailed()
	default:
		s.EOF = true
		l.Protocol.ClientEnded()
	}
}

// offer gives the protocol what a socket has held and what has just been read from it, which may be known to be its last.
func (l *link) offer(s *loop.Socket, fresh []byte, last bool) {
	s.Offer(fresh, func(p []byte) int {
		taken := l.Take(&s.SocketState, p)
		// Knowing of the app's close before writing lets the response and the FIN share a packet.
		if last && taken == len(p) && s == &l.app && s.Open && !s.Broken && l.IsHTTP1() {
			s.EOF = true
			l.Protocol.AppEnded(false)
		}
		l.write()
		return taken
	})
}

func (l *link) write() {
	if errno := l.app.Flush(); errno != 0 {
		l.appFailed(errno)
	}
	if l.client.Flush() != 0 {
		l.clientFailed()
	}
}

// flush does the I/O that the last step called for, and tells the poller what to wait for next.
func (l *link) flush() {
	for (l.client.Retry || l.app.Retry) && !l.closed() {
		s := &l.app
		if !s.Retry {
			s = &l.client
		}
		s.Retry = false
		l.offer(s, nil, false)
	}
	if l.write(); l.PendingACKs.Full() {
		l.confirm()
	}
	l.updateDialQueue()
	if l.lingering != nil && !l.closed() {
		l.linger()
	}
	for _, s := range [...]*loop.Socket{&l.client, &l.app} {
		if err := s.Watch(l.wantsRead(s)); err != nil {
			l.port.relay.warn(protocol.Full, zap.Error(err))
			l.abort()
		}
	}
	if l.closed() {
		l.release()
	}
}

// confirm counts the responses that the client has. Outside a drain, those that have left are taken
// to arrive: an acknowledgement may be delayed, and nothing is about to stop their delivery.
func (l *link) confirm() {
	switch s := &l.client; {
	case l.PendingACKs.Empty():
	case s.Undelivered() > 0 && !l.Draining():
		l.Ledger.Confirm(&l.PendingACKs, s.Sent())
	case !s.Broken:
		l.Ledger.Confirm(&l.PendingACKs, s.Acknowledged())
	default:
		// A reset acknowledges nothing. What had left was received, unless the client had closed before it.
		position := s.Acknowledged()
		if !s.EOF {
			position = s.Sent()
		}
		l.Ledger.Confirm(&l.PendingACKs, position)
		l.Ledger.Forfeit(&l.PendingACKs, true)
	}
}

// clientFailed passes a client's reset on to the app.
func (l *link) clientFailed() {
	l.client.Break()
	l.StopRelaying(ledger.Abandoned)
	l.close(true)
}

// abort resets both connections.
func (l *link) abort() {
	l.StopRelaying(ledger.Cut)
	l.close(true)
}

// close ends the link at once. Its buffers may be in use until release.
func (l *link) close(reset bool) {
	if l.closed() {
		return
	}
	r := l.port.relay
	l.Protocol = protocol.Discarding{}
	l.confirm()
	l.Ledger.Forfeit(&l.PendingACKs, false)
	l.Ledger.Unsure = l.Ledger.Unsure || l.Draining() && l.client.DeliveryUnknown()
	l.client.Drop(reset)
	l.DropApp(reset)
	l.updateDialQueue()
	r.loop.Cancel(&l.timer)
	last := len(r.links) - 1
	r.links[l.index] = r.links[last]
	r.links[l.index].index = l.index
	r.links[last], r.links = nil, r.links[:last]
	r.roomMade()
}

func (l *link) release() {
	l.client.Release()
	l.app.Release()
	l.Preamble.Release()
}
