package socket

import (
	"errors"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const keepAliveIdleOption, noSignal = unix.TCP_KEEPALIVE, 0

// WriteShowsConnect is false because a write here does not tell a refusal from a reset.
const WriteShowsConnect = false

// create holds off fork until the new descriptor is marked close-on-exec.
func create(socket func() (int, error)) (FD, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := socket()
	if err != nil {
		return None, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		FD(fd).Close()
		return None, err
	}
	FD(fd).set(unix.SOL_SOCKET, unix.SO_NOSIGPIPE, 1)
	return FD(fd), nil
}

func open(family int) (FD, error) {
	return create(func() (int, error) { return unix.Socket(family, unix.SOCK_STREAM, 0) })
}

// Accept takes one waiting connection.
func (fd FD) Accept() (FD, unix.Errno) {
	accepted, err := create(func() (int, error) {
		accepted, _, err := unix.Accept(int(fd))
		return accepted, err
	})
	return accepted, errnoOf(err)
}

// Read takes what has arrived.
func (fd FD) Read(p []byte) (int, unix.Errno) {
	n, err := unix.Read(int(fd), p)
	return n, errnoOf(err)
}

// Write sends what the kernel will take of p.
func (fd FD) Write(p []byte, _ bool) (int, unix.Errno) {
	n, err := unix.Write(int(fd), p)
	return n, errnoOf(err)
}

// CountsUnacknowledged is always true here.
func CountsUnacknowledged() bool { return true }

// Fin is needed only where CountsUnacknowledged is false.
func (FD) Fin() (pending, acknowledged bool) { return false, false }

// Unacknowledged counts the bytes written that the peer has not acknowledged.
func (fd FD) Unacknowledged() int {
	n, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}

// Unsent cannot be told from Unacknowledged here.
func (fd FD) Unsent() int { return fd.Unacknowledged() }

// The rest is for pods, and a development machine does without it.

func (FD) prepare(Dialling) {}

// LimitUnsent does nothing.
func (FD) LimitUnsent(bool) {}

// Widen does nothing.
func (FD) Widen() {}

// Backlog is not known.
func (FD) Backlog() int { return 0 }

// Answers is not known.
func (FD) Answers() bool { return false }

// PeerFinished is not known.
func (FD) PeerFinished() bool { return false }

// Memory is not known.
func (FD) Memory() int { return 0 }

func errnoOf(err error) unix.Errno {
	var errno unix.Errno
	errors.As(err, &errno)
	return errno
}

// Nap does nothing: it is only an optimisation.
func Nap(time.Duration) {}

func (fd FD) connect(address netip.AddrPort) error { return unix.Connect(int(fd), sockaddr(address)) }

// CloseWrite sends FIN. A failure means a reset, which the next read or wait reports.
func (fd FD) CloseWrite() bool { return unix.Shutdown(int(fd), unix.SHUT_WR) == nil }

// Close releases the socket.
func (fd FD) Close() { _ = unix.Close(int(fd)) }
