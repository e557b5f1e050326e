// Package sockdiag reads the kernel's table of the TCP sockets in this network namespace, as ss does.
// It needs no privilege. sock_diag(7) describes the interface, which only Linux has.
package sockdiag

import (
	"errors"
	"net/netip"
	"time"
)

// State is a socket's TCP state, as the kernel numbers them.
type State uint8

// The states.
const (
	Established State = iota + 1
	SynSent
	SynReceived
	FinWait1
	FinWait2
	TimeWait
	Closed
	CloseWait
	LastAck
	Listen
	Closing
)

// ErrMissed means that sockets ended faster than their ends were read.
var ErrMissed = errors.New("the kernel dropped notices of ended connections")

// Socket is one row of the table. IPv4 addresses are never in their IPv6 form.
type Socket struct {
	// Cookie names the socket until the machine restarts.
	Cookie        uint64
	Local, Remote netip.AddrPort
	State         State
	// Inode is zero while no process holds the socket: before it is accepted, and after it is closed.
	Inode uint32
	// Unread is what has come and not been read, and Unacknowledged what has been written and not
	// acknowledged. Each counts a FIN as a byte. For a listener, Unread counts the connections to accept, and Unacknowledged is its backlog.
	Unread, Unacknowledged uint32
	// HasInfo is false for a connection that is not yet open, or of which only a trace is left.
	HasInfo bool
	Info
}

// QueueIsFull says whether a listener turns new connections away.
func (s *Socket) QueueIsFull() bool { return s.Unread > s.Unacknowledged }

// Info is the history of a connection.
type Info struct {
	// Received and Acknowledged count a FIN as a byte. Sent does not, nor what was sent again.
	Received, Sent, Acknowledged uint64
	// Unsent is what has been written and still waits for its first turn.
	Unsent uint32
	// DataIn counts the segments that brought data.
	DataIn uint32
	// These are the ages of the last data each way. They come in the kernel's ticks, of 1 to 10 ms.
	SinceReceived, SinceSent time.Duration
}

// Opens counts the namespace's connections, over all ports, by the side from which they were opened.
type Opens struct{ Accepted, Dialled uint64 }
