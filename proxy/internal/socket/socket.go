// Package socket is the relay's access to non-blocking TCP sockets and to their readiness.
//
// The relay does without net.Conn because a goroutine and a buffer for each direction cost more
// memory than the rest of a connection, and each read that finds nothing costs a system call.
package socket

import (
	"errors"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// FD is a socket. Its methods return a bare unix.Errno, so that errors cost no allocation.
type FD int32

// None is the absence of a socket.
const None FD = -1

// Events is a set of readiness conditions. Readiness is level-triggered.
type Events uint8

// The conditions. Faulted, an error or a hang-up, is reported whether or not it was asked for.
const (
	Readable Events = 1 << iota
	Writable
	Faulted
	// Finished comes with Readable when the peer's FIN is behind the data. Not every poller can tell.
	Finished
)

// Event reports one ready socket.
type Event struct {
	FD     FD
	Events Events
}

const (
	// The kernel lowers this to net.core.somaxconn.
	backlog = 65535
	// Seconds of silence before the kernel starts asking whether a client still exists.
	keepAliveIdle = 60
)

// Bind reserves an address without listening, so that connections to it are refused.
// The zero netip.Addr means every interface.
func Bind(address netip.AddrPort) (FD, error) {
	if address.Addr().IsValid() {
		return bind(address)
	}
	fd, err := bind(netip.AddrPortFrom(netip.IPv6Unspecified(), address.Port()))
	if errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EADDRNOTAVAIL) {
		return bind(netip.AddrPortFrom(netip.IPv4Unspecified(), address.Port()))
	}
	return fd, err
}

func bind(address netip.AddrPort) (FD, error) {
	fd, err := open(family(address))
	if err != nil {
		return None, err
	}
	if family(address) == unix.AF_INET6 {
		fd.set(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	fd.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if err := unix.Bind(int(fd), sockaddr(address)); err != nil {
		fd.Close()
		return None, err
	}
	// Otherwise an app that ignores PORT could listen here first, and be served with no drain.
	fd.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
	return fd, nil
}

// Listen starts taking connections on a bound socket. They inherit its options.
func (fd FD) Listen() error {
	fd.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	fd.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	fd.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	fd.set(unix.IPPROTO_TCP, keepAliveIdleOption, keepAliveIdle)
	fd.set(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveIdle/4)
	return os.NewSyscallError("listen", unix.Listen(int(fd), backlog))
}

// ListenWithoutQueue is for a listener that never accepts. The kernel holds one connection for it at most.
func (fd FD) ListenWithoutQueue() error {
	fd.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	return os.NewSyscallError("listen", unix.Listen(int(fd), 0))
}

// StopListening undoes that, and keeps the address.
func (fd FD) StopListening() {
	fd.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
	_ = unix.Shutdown(int(fd), unix.SHUT_RD)
}

// Dialling says how to connect.
type Dialling struct {
	// From is the source, if it is valid. Its port may be zero.
	From netip.AddrPort
	// Sparing keeps the connection from taking its port out of use for a minute, which Linux spares only loopback.
	// It leaves no TIME_WAIT when it is closed; after CloseWrite it does, and its port may be given as From.
	Sparing bool
	// Lean leaves the kernel little to buffer for the connection, at both of its ends. Modest bounds only the peer's.
	Lean, Modest bool
	// Speaking means that a write follows at once, which can then carry the end of the handshake.
	Speaking bool
	// HopLimit is the packets' time to live, if it is not zero.
	HopLimit int
}

// Dial starts to connect. The outcome shows in the first write, or in Fault once the socket is ready.
func Dial(address netip.AddrPort, how Dialling) (FD, error) {
	fd, err := open(family(address))
	if err != nil {
		return None, err
	}
	fd.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	if how.HopLimit != 0 {
		err = fd.limitHops(family(address), how.HopLimit)
	}
	if fd.prepare(how); err == nil && how.From.IsValid() {
		err = unix.Bind(int(fd), sockaddr(how.From))
	}
	if err == nil {
		err = fd.connect(address)
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EINTR) {
		fd.Close()
		return None, err
	}
	return fd, nil
}

// limitHops also keeps the connection alive, since connection tracking forgets one that is silent for days.
func (fd FD) limitHops(family, hops int) error {
	fd.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	if family == unix.AF_INET {
		return unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TTL, hops)
	}
	return unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, hops)
}

// CheckPeer sends one byte out of band. A peer's program does not see it, but its kernel acknowledges it
// if that program has only finished sending, and resets the connection if it has gone.
// It returns the error of a connection that has been reset.
func (fd FD) CheckPeer() (sent bool, errno unix.Errno) {
	err := unix.Send(int(fd), []byte{0}, unix.MSG_OOB|noSignal)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return false, unix.ECONNRESET
	}
	return err == nil, 0
}

// Fault returns and clears the socket's pending error.
func (fd FD) Fault() unix.Errno {
	code, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
	return unix.Errno(code)
}

// Local returns the socket's own address. Package unix would make a second system call for it, to learn the protocol.
func (fd FD) Local() netip.AddrPort { return addrPort(syscall.Getsockname(int(fd))) }

// Remote returns the peer's address, which is invalid once the peer has reset the connection.
func (fd FD) Remote() netip.AddrPort { return addrPort(syscall.Getpeername(int(fd))) }

// ResetOnClose makes Close send RST.
func (fd FD) ResetOnClose() {
	_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

// set is for options that a connection can do without.
func (fd FD) set(level, option, value int) { _ = unix.SetsockoptInt(int(fd), level, option, value) }

func family(address netip.AddrPort) int {
	if address.Addr().Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(address netip.AddrPort) unix.Sockaddr {
	if address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

func addrPort(address syscall.Sockaddr, _ error) netip.AddrPort {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	default:
		return netip.AddrPort{}
	}
}
