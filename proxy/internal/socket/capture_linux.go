package socket

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OriginalDestination returns the address that a client called, before any rule redirected it.
// It is invalid if the kernel does not track the connection.
func (fd FD) OriginalDestination(ipv4 bool) netip.AddrPort {
	level := uintptr(unix.IPPROTO_IPV6)
	if ipv4 {
		level = unix.IPPROTO_IP
	}
	var raw unix.RawSockaddrInet6
	size := uint32(unsafe.Sizeof(raw))
	// The option has the same number for both versions of IP.
	if _, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), level, unix.SO_ORIGINAL_DST, uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
		return netip.AddrPort{}
	}
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:])
	if ipv4 {
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(raw.Addr), port)
}

// HasUnread says whether bytes from the peer are waiting.
func (fd FD) HasUnread() bool { return fd.count(unix.SIOCINQ) > 0 }
