package loop

// SocketState is what a protocol sees of a socket: the bytes that wait on it, and its state. It does no I/O.
// Every connection has two, so the small fields here and in [Socket] stand together, which leaves no padding.
type SocketState struct {
	// Held was read from this socket, and the protocol has not taken it yet.
	Held Buffer
	// out is to be written to this socket, and then any view.
	out    Buffer
	memory *Memory
	// written counts the bytes that the kernel has taken.
	written uint64
	// Expendable counts the bytes at the end of all those queued that an exit need not wait for.
	Expendable uint16

	// Open means that there is a socket, and EOF that its peer has finished sending.
	Open, EOF bool
	// Paused means that the protocol will not take Held for now; Retry, that it wants to see it again.
	Paused, Retry bool
	// FinWanted asks for a FIN behind what is queued.
	FinWanted bool
	// checkWanted asks for a byte out of band behind what is queued.
	checkWanted bool
}

// NewSocketState returns a state whose buffers count towards m.
func NewSocketState(m *Memory) SocketState { return SocketState{memory: m} }

// view is bytes that have just been read and are to be written to a socket, so that the usual message goes on
// without a copy. It does not outlive the event, so one serves all sockets.
type view struct {
	bytes []byte
	to    *SocketState
}

func (s *SocketState) viewed() []byte {
	if s.memory.view.to != s {
		return nil
	}
	return s.memory.view.bytes
}

func (s *SocketState) takeView() []byte {
	p := s.viewed()
	if p != nil {
		s.memory.view = view{}
	}
	return p
}

// Pass queues bytes that the protocol was given in this event.
func (s *SocketState) Pass(p []byte) {
	v := &s.memory.view
	switch n := len(v.bytes); {
	case len(p) == 0:
		return
	case v.to == s && n < cap(v.bytes) && &v.bytes[:n+1][n] == &p[0]:
		v.bytes = v.bytes[:n+len(p)]
	case v.to != nil:
		s.memory.queue(&v.to.out, v.bytes)
		fallthrough
	default:
		*v = view{p, s}
	}
	s.Expendable = 0
}

// QueueOwn queues a copy of the relay's own bytes.
func (s *SocketState) QueueOwn(p []byte) {
	s.memory.queue(&s.out, s.takeView())
	s.memory.queue(&s.out, p)
}

// CheckPeer asks whether a peer that has finished sending is still there. It is if it acknowledges the position returned.
func (s *SocketState) CheckPeer() uint64 {
	// Bytes that are queued ask as well. A peer that left once it had read them would answer a further one with a reset.
	s.checkWanted, s.Expendable = s.checkWanted || s.Queued() == 0, 0
	return s.Position()
}

// Unpause has the held bytes offered again.
func (s *SocketState) Unpause() { s.Paused, s.Retry = false, !s.Held.Empty() }

// Queued counts the bytes that the kernel has yet to take.
func (s *SocketState) Queued() int {
	if s.checkWanted {
		return s.out.len() + len(s.viewed()) + 1
	}
	return s.out.len() + len(s.viewed())
}

// Position counts all the bytes that have been queued.
func (s *SocketState) Position() uint64 { return s.written + uint64(s.Queued()) }

// Offer shows take what is held, followed by fresh, and holds what it leaves. Views point into those
// bytes, so take has to flush them.
func (s *SocketState) Offer(fresh []byte, take func([]byte) int) {
	if s.Held.Empty() {
		s.memory.Keep(&s.Held, fresh[take(fresh):])
		return
	}
	s.memory.Keep(&s.Held, fresh)
	s.Held.discard(take(s.Held.Bytes()))
	s.Held.shrink()
}

// Release frees the buffers.
func (s *SocketState) Release() {
	s.takeView()
	s.Held.Release()
	s.out.Release()
}
