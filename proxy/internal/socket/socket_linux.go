package socket

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	keepAliveIdleOption = unix.TCP_KEEPIDLE
	noSignal            = unix.MSG_NOSIGNAL

	// A lean connection's window and unsent bytes. The kernel doubles the first, for its own overhead.
	leanWindow, leanUnsent = 8 << 10, 8 << 10
	wideWindow, wideUnsent = 128 << 10, 128 << 10
	// The app's kernel sizes its send buffer by the segment, and on loopback would make it megabytes.
	leanSegment, modestSegment = 1400, 7400
)

// WriteShowsConnect says that a write may be tried before a connection is known to be made. On
// loopback it nearly always is, which saves a round of the event loop.
const WriteShowsConnect = true

func open(family int) (FD, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	return FD(fd), err
}

func (fd FD) prepare(how Dialling) {
	if how.From.IsValid() {
		// This leaves the choice of port to connect, which can give one port to many connections.
		fd.set(unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	}
	if how.Speaking {
		fd.set(unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	}
	if how.Sparing {
		fd.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		fd.set(unix.IPPROTO_TCP, unix.TCP_LINGER2, -1)
	}
	if how.Lean {
		fd.set(unix.SOL_SOCKET, unix.SO_RCVBUF, leanWindow)
		fd.set(unix.IPPROTO_TCP, unix.TCP_MAXSEG, leanSegment)
		// What the kernel does not take of a large head would have to be kept in our own memory.
		fd.LimitUnsent(true)
	} else if how.Modest {
		fd.set(unix.IPPROTO_TCP, unix.TCP_MAXSEG, modestSegment)
	}
}

// Unspare undoes [Dialling.Sparing].
func (fd FD) Unspare() { fd.set(unix.IPPROTO_TCP, unix.TCP_LINGER2, 0) }

// LimitUnsent bounds what waits in the kernel for a peer to make room, and not what is on its way.
func (fd FD) LimitUnsent(wide bool) {
	limit := leanUnsent
	if wide {
		limit = wideUnsent
	}
	fd.set(unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, limit)
}

// Widen gives a local connection bounds that cost it little speed.
func (fd FD) Widen() {
	fd.set(unix.SOL_SOCKET, unix.SO_RCVBUF, wideWindow)
	fd.set(unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, wideWindow)
	fd.LimitUnsent(true)
}

// Backlog counts the connections that wait on a listener.
func (fd FD) Backlog() int { return int(fd.info().Unacked) }

// Answers says whether the peer has replied to all that was sent to it, if only to say that it has no room.
func (fd FD) Answers() bool {
	info := fd.info()
	return CountsUnacknowledged() && info.Probes == 0 && (info.Retransmits == 0 || info.Last_ack_recv <= info.Last_data_sent)
}

// PeerFinished says whether the peer's FIN has come, read or not.
func (fd FD) PeerFinished() bool { return fd.info().State == unix.BPF_TCP_CLOSE_WAIT }

func (fd FD) info() *unix.TCPInfo {
	// It is filled with zeros on failure.
	info, _ := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	return info
}

// Memory is what the kernel holds for the socket, in both directions.
func (fd FD) Memory() int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return int(info[unix.SK_MEMINFO_RMEM_ALLOC] + info[unix.SK_MEMINFO_WMEM_QUEUED] + info[unix.SK_MEMINFO_FWD_ALLOC])
}

// These calls cannot block, so they are made raw, without telling Go's scheduler. Told, it would
// take the slower ones for blocked, and keep a thread awake to hand the processor round.

func (fd FD) connect(address netip.AddrPort) error {
	var to unix.RawSockaddrInet6
	size := unsafe.Sizeof(to)
	if address.Addr().Is4() {
		four := (*unix.RawSockaddrInet4)(unsafe.Pointer(&to))
		four.Addr, size = address.Addr().As4(), unsafe.Sizeof(*four)
	} else {
		to.Addr = address.Addr().As16()
	}
	to.Family = uint16(family(address))
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&to.Port))[:], address.Port())
	if _, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&to)), size); errno != 0 {
		return errno
	}
	return nil
}

// CloseWrite sends FIN. A failure means a reset, which the next read or wait reports.
func (fd FD) CloseWrite() bool {
	_, _, errno := unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0)
	return errno == 0
}

// Close releases the socket.
func (fd FD) Close() { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

// Accept takes one waiting connection.
func (fd FD) Accept() (FD, unix.Errno) {
	accepted, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return FD(accepted), errno
}

// Read uses recvfrom, which skips the file layer's checks that read goes through.
func (fd FD) Read(p []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

// Write sends what the kernel will take of p. The last bytes wait to share a packet with the FIN.
func (fd FD) Write(p []byte, last bool) (int, unix.Errno) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if last {
		flags |= unix.MSG_MORE
	} else if len(p) >= leanSegment {
		// Otherwise the next write could join this one's packet, past the limit on what is unsent.
		flags |= unix.MSG_EOR
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	return int(n), errno
}

// CountsUnacknowledged says whether the kernel answers SIOCOUTQ. gVisor does not, and there
// [FD.Unacknowledged] and [FD.Unsent] are always zero.
var CountsUnacknowledged = sync.OnceValue(func() bool {
	fd, err := open(unix.AF_INET)
	if err != nil {
		return true
	}
	defer fd.Close()
	_, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
	return err == nil
})

// Fin says what has become of our FIN, which a peer acknowledges only once it has every byte before it.
// Both are false if none was sent, or the kernel does not say.
func (fd FD) Fin() (pending, acknowledged bool) {
	switch fd.info().State {
	case unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_CLOSING, unix.BPF_TCP_LAST_ACK:
		return true, false
	case unix.BPF_TCP_FIN_WAIT2, unix.BPF_TCP_TIME_WAIT, unix.BPF_TCP_CLOSE:
		return false, true
	default:
		return false, false
	}
}

// Unacknowledged counts the bytes written that the peer has not acknowledged, and a FIN as one.
func (fd FD) Unacknowledged() int { return fd.count(unix.SIOCOUTQ) }

// Unsent counts those of them that have not left yet.
func (fd FD) Unsent() int { return fd.count(unix.SIOCOUTQNSD) }

func (fd FD) count(request uintptr) int {
	var n int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&n)))
	return int(n)
}

// Nap blocks the thread for a moment, which Go's timers are too coarse for.
func Nap(d time.Duration) {
	length := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
}
