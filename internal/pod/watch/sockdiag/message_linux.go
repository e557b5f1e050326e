package sockdiag

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The layouts and numbers of linux/inet_diag.h.
type (
	socketID struct {
		localPort, remotePort [2]byte
		local, remote         [16]byte
		_                     uint32
		cookie                [2]uint32
	}
	request struct {
		family, protocol, extensions, _ uint8
		states                          uint32
		_                               socketID
	}
	row struct {
		family, state, _, _                 uint8
		id                                  socketID
		_, unread, unacknowledged, _, inode uint32
	}
)

const (
	attributeInfo = 2
	// tcp_info has grown over the years. What is needed here was complete in Linux 4.19.
	infoNeeded = int(unsafe.Offsetof(unix.TCPInfo{}.Dsack_dups))
)

var (
	errMalformed = errors.New("the kernel's socket table is not in the form expected")
	errOldKernel = errors.New("the kernel's socket table lacks the byte counts of Linux 4.19")
)

// bytesOf is the memory of a struct that the kernel shares. Decoding by reflection would be most of a poll's cost.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func aligned(size int) int { return (size + unix.NLMSG_ALIGNTO - 1) &^ (unix.NLMSG_ALIGNTO - 1) }

// parse visits the sockets of one datagram, reusing socket for each, and says whether a listing ended in it.
func parse(datagram []byte, socket *Socket, visit func(*Socket)) (done bool, err error) {
	for len(datagram) > 0 {
		var header unix.NlMsghdr
		copy(bytesOf(&header), datagram)
		size := int(header.Len)
		if size < unix.SizeofNlMsghdr || size > len(datagram) {
			return false, errMalformed
		}
		body := datagram[unix.SizeofNlMsghdr:size]
		if header.Type == unix.NLMSG_DONE || header.Type == unix.NLMSG_ERROR {
			var code int32
			if copy(bytesOf(&code), body); code != 0 {
				return true, unix.Errno(-code)
			}
			return true, nil
		}
		if err := socket.decode(body); err != nil {
			return false, err
		}
		visit(socket)
		datagram = datagram[min(len(datagram), aligned(size)):]
	}
	return false, nil
}

func (s *Socket) decode(body []byte) error {
	var r row
	if copy(bytesOf(&r), body) < len(bytesOf(&r)) {
		return errMalformed
	}
	*s = Socket{
		Cookie: uint64(r.id.cookie[1])<<32 | uint64(r.id.cookie[0]),
		Local:  address(r.family, r.id.local, r.id.localPort), Remote: address(r.family, r.id.remote, r.id.remotePort),
		State: State(r.state), Inode: r.inode, Unread: r.unread, Unacknowledged: r.unacknowledged,
	}
	for attributes := body[unsafe.Sizeof(r):]; len(attributes) >= unix.SizeofRtAttr; {
		size, kind := int(binary.NativeEndian.Uint16(attributes)), binary.NativeEndian.Uint16(attributes[2:])
		if size < unix.SizeofRtAttr || size > len(attributes) {
			return errMalformed
		}
		switch value := attributes[unix.SizeofRtAttr:size]; {
		case kind == attributeInfo && len(value) < infoNeeded:
			return errOldKernel
		case kind == attributeInfo:
			s.HasInfo, s.Info = true, decodeInfo(value)
		}
		attributes = attributes[min(len(attributes), aligned(size)):]
	}
	return nil
}

func address(family uint8, ip [16]byte, port [2]byte) netip.AddrPort {
	host := netip.AddrFrom16(ip).Unmap()
	if family == unix.AF_INET {
		host = netip.AddrFrom4([4]byte(ip[:4]))
	}
	return netip.AddrPortFrom(host, binary.BigEndian.Uint16(port[:]))
}

func decodeInfo(value []byte) Info {
	var info unix.TCPInfo
	copy(bytesOf(&info), value)
	age := func(milliseconds uint32) time.Duration { return time.Duration(milliseconds) * time.Millisecond }
	return Info{
		Received: info.Bytes_received, Sent: info.Bytes_sent - info.Bytes_retrans, Acknowledged: info.Bytes_acked, Unsent: info.Notsent_bytes,
		DataIn: info.Data_segs_in, SinceReceived: age(info.Last_data_recv), SinceSent: age(info.Last_data_sent),
	}
}
