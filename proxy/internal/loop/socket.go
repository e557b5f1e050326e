package loop

import (
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

// Socket is a socket in the loop, or the place of one.
type Socket struct {
	SocketState
	// home is the timer of its owner.
	home *Timer
	// acknowledged counts the bytes last known to have arrived.
	acknowledged uint64
	FD           socket.FD
	// round is the round of the loop in which FD was opened.
	round uint32

	watching                                  socket.Events
	registered, finSent, finQueued, checkSent bool
	Connecting                                bool
	// HungUp stops a fault, which cannot be masked, from being reported over and over while reading waits.
	HungUp bool
	// Broken means that the peer has reset the connection. What it sent before can still be read.
	Broken bool
}

// NewSocket returns a Socket with no descriptor yet, whose events go to the timer's owner.
func (t *Timer) NewSocket() Socket {
	return Socket{SocketState: NewSocketState(&t.loop.Memory), FD: socket.None, home: t}
}

// Read returns what has arrived, valid until the next read, and whether that is all.
// It reads up to most bytes, or fewer when memory is short, but that limit is never below room.
func (s *Socket) Read(room, most int) (p []byte, all bool, errno unix.Errno) {
	p = s.home.loop.scratch[:max(room, min(most, s.memory.readSize()))]
	n, errno := s.FD.Read(p)
	if errno != 0 {
		return nil, false, errno
	}
	return p[:n], n < len(p), 0
}

// Flush writes what the kernel will take, and keeps the rest.
func (s *Socket) Flush() (errno unix.Errno) {
	view, n := s.takeView(), 0
	switch {
	case s.Broken:
		s.out.Release()
		return 0
	case !s.Open || s.Connecting && !socket.WriteShowsConnect:
		s.memory.queue(&s.out, view)
		return 0
	case s.out.Empty():
		n, errno = s.write(view)
		s.memory.queue(&s.out, view[n:])
	default:
		s.memory.queue(&s.out, view)
		n, errno = s.write(s.out.Bytes())
		s.out.discard(n)
	}
	if s.checkWanted && s.out.Empty() && errno == 0 {
		var sent bool
		if s.checkWanted = false; !s.finSent {
			sent, errno = s.FD.CheckPeer()
		}
		if s.checkSent = sent; sent {
			s.written++
		}
	}
	if s.FinWanted && !s.finSent && s.out.Empty() && !s.Connecting {
		s.finSent, s.finQueued = true, s.FD.CloseWrite()
	}
	return errno
}

func (s *Socket) write(p []byte) (int, unix.Errno) {
	if len(p) == 0 {
		return 0, 0
	}
	switch n, errno := s.FD.Write(p, s.FinWanted); errno {
	case 0:
		s.Connecting, s.written = false, s.written+uint64(n)
		return n, 0
	case unix.EAGAIN, unix.EINTR:
		return 0, 0
	default:
		return 0, errno
	}
}

// Break notes the peer's reset.
func (s *Socket) Break() {
	s.Connecting, s.Broken, s.checkWanted = false, true, false
	s.out.Release()
}

// Acknowledged is the position up to which the peer's TCP has the bytes.
func (s *Socket) Acknowledged() uint64 {
	if s.acknowledged < s.written {
		s.acknowledged = s.less(s.FD.Unacknowledged())
	}
	return s.acknowledged
}

// Sent is the position up to which they have left, which they do only as the peer has room.
func (s *Socket) Sent() uint64 {
	if s.acknowledged == s.written {
		return s.written
	}
	return s.less(s.FD.Unsent())
}

func (s *Socket) less(outstanding int) uint64 {
	if s.finQueued && outstanding > 0 {
		outstanding-- // FIN takes a sequence number.
	}
	return s.written - min(s.written, uint64(outstanding))
}

// Undelivered counts the bytes that the peer has not acknowledged, and still can.
func (s *Socket) Undelivered() int {
	// The poller no longer reports on a socket that has hung up, so a later reset has to be asked for.
	// So has the answer to CheckPeer, which a report may need before the loop has come to it.
	if (s.HungUp || s.checkSent) && s.FD.Fault() != 0 {
		s.Break()
	}
	if s.Broken {
		return 0
	}
	// Where the kernel gives no count, one byte stands for whatever is ahead of a FIN that has not arrived.
	if s.finQueued && s.written > 0 && !socket.CountsUnacknowledged() {
		if pending, _ := s.FD.Fin(); pending {
			return 1
		}
	}
	return int(s.Position() - s.Acknowledged())
}

// DeliveryUnknown says whether the kernel may hold bytes that [Socket.Acknowledged] has had to take for delivered.
func (s *Socket) DeliveryUnknown() bool {
	if s.written == 0 || s.Broken || socket.CountsUnacknowledged() {
		return false
	}
	_, acknowledged := s.FD.Fin()
	return !acknowledged
}

// FinSent says whether this socket has finished sending.
func (s *Socket) FinSent() bool { return s.finSent }

// WantsRead holds a sender back while its last bytes wait for the other socket.
func (s *Socket) WantsRead(other *Socket) bool {
	return !s.EOF && !s.Paused && !s.Connecting && other.out.Empty()
}

// Watch tells the poller what to wait for: room for what is queued and, if asked, bytes to read.
func (s *Socket) Watch(read bool) (err error) {
	if !s.Open {
		return nil
	}
	var events socket.Events
	if read {
		events |= socket.Readable
	}
	if s.Connecting || !s.out.Empty() {
		events |= socket.Writable
	}
	switch poller := s.home.loop.poller; {
	case events == 0 && s.HungUp:
		if s.registered {
			poller.Remove(s.FD)
		}
		s.registered = false
	case !s.registered:
		err, s.registered = poller.Add(s.FD, events), true
	case events != s.watching:
		err = poller.Change(s.FD, events)
	}
	s.watching = events
	return err
}

// Attach gives the socket its descriptor.
func (s *Socket) Attach(fd socket.FD) {
	l := s.home.loop
	for int(fd) >= len(l.sockets) {
		l.sockets = append(l.sockets, nil)
	}
	l.sockets[fd], s.FD, s.Open, s.round = s, fd, true, l.round
}

// Detach closes the socket. What is queued stays, for another.
func (s *Socket) Detach(reset bool) {
	if !s.Open {
		return
	}
	if reset {
		s.FD.ResetOnClose()
	}
	s.home.loop.sockets[s.FD] = nil
	s.home.loop.poller.Forget(s.FD)
	s.FD.Close()
	*s = Socket{SocketState: SocketState{Held: s.Held, out: s.out, memory: s.memory, FinWanted: s.FinWanted}, FD: socket.None, home: s.home}
}

// Drop closes the socket and forgets what was to be written to it.
func (s *Socket) Drop(reset bool) {
	s.Detach(reset)
	s.out.Release()
	s.takeView()
	s.FinWanted, s.checkWanted = false, false
}
