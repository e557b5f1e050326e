package sockdiag

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// The kernel fills no more than this at a time.
	datagramSize = 32 << 10
	// TIME_WAIT sockets carry nothing, and can be many.
	connectionStates = 1<<Established | 1<<SynSent | 1<<SynReceived | 1<<FinWait1 | 1<<FinWait2 | 1<<CloseWait | 1<<LastAck | 1<<Closing
)

var families = []uint8{unix.AF_INET, unix.AF_INET6}

// Some tables are opened for each poll, and a buffer for each would be most of an idle pod's garbage.
var datagrams = sync.Pool{New: func() any { return new([datagramSize]byte) }}

// Table lists sockets. Its methods never wait, and are for one goroutine at a time.
// The socket given to a visitor is valid only during that call.
type Table struct {
	// fd is negative after a failure, which may have left part of a listing unread.
	fd     int
	filter []byte
	// listened has the address families in which the ports have had a listener. Each family is a walk of the whole table.
	listened []uint8
}

// Open returns the table of the sockets with these local ports or, given none, of all.
func Open(ports ...uint16) (*Table, error) {
	t := &Table{fd: -1, filter: portFilter(ports)}
	// A sandbox may give the socket and refuse the question.
	if err := t.Listeners(func(*Socket) {}); err != nil {
		return nil, err
	}
	return t, nil
}

// Connections visits every connection. One can be missed, or come twice, if others open or close meanwhile.
func (t *Table) Connections(visit func(*Socket)) error {
	wanted := t.listened
	if len(wanted) == 0 || t.filter == nil {
		wanted = families
	}
	return t.list(wanted, connectionStates, 1<<(attributeInfo-1), visit)
}

// Listeners visits every listening socket.
func (t *Table) Listeners(visit func(*Socket)) error {
	for _, family := range families {
		if err := t.list([]uint8{family}, 1<<Listen, 1<<(attributeInfo-1), func(socket *Socket) {
			if !slices.Contains(t.listened, family) {
				t.listened = append(t.listened, family)
			}
			visit(socket)
		}); err != nil {
			return err
		}
	}
	return nil
}

// Close releases the table, if there is one.
func (t *Table) Close() {
	if t != nil && t.fd >= 0 {
		_ = unix.Close(t.fd)
		t.fd = -1
	}
}

func openNetlink() (int, error) {
	return unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
}

func (t *Table) list(families []uint8, states uint32, extensions uint8, visit func(*Socket)) (err error) {
	if t.fd < 0 {
		t.fd, err = openNetlink()
	}
	for _, family := range families {
		if err == nil {
			err = t.ask(request{family: family, protocol: unix.IPPROTO_TCP, extensions: extensions, states: states}, visit)
		}
	}
	if err != nil {
		t.Close()
		return fmt.Errorf("cannot read the kernel's socket table: %w", err)
	}
	return nil
}

// ask never finds the socket empty: the kernel writes each part of a listing while the one before is read.
func (t *Table) ask(r request, visit func(*Socket)) error {
	header := unix.NlMsghdr{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	header.Len = uint32(unix.SizeofNlMsghdr + len(bytesOf(&r)) + len(t.filter))
	if _, err := unix.Write(t.fd, slices.Concat(bytesOf(&header), bytesOf(&r), t.filter)); err != nil {
		return err
	}
	var socket Socket
	buffer := datagrams.Get().(*[datagramSize]byte)
	defer datagrams.Put(buffer)
	for {
		n, err := unix.Read(t.fd, buffer[:])
		if err != nil {
			return err
		}
		if done, err := parse(buffer[:n], &socket, visit); done || err != nil {
			return err
		}
	}
}

// portFilter is an attribute with a program for the kernel, so that one walk of its table serves every port.
// Each step says how far to jump if it holds and if not. Landing on the end accepts a socket, and beyond it rejects it.
func portFilter(ports []uint16) []byte {
	const (
		attributeProgram  = 1
		jump, localPortIs = 1, 11
		step, stepsOfPort = 4, 3
	)
	if len(ports) == 0 {
		return nil
	}
	size := step * (stepsOfPort*len(ports) - 1)
	filter := bytesOf(&unix.RtAttr{Len: uint16(unix.SizeofRtAttr + size), Type: attributeProgram})
	add := func(code, yes uint8, no uint16) {
		filter = binary.NativeEndian.AppendUint16(append(filter, code, yes), no)
	}
	for i, port := range ports {
		add(localPortIs, 2*step, stepsOfPort*step)
		add(0, 0, port)
		if left := size - step*(stepsOfPort*i+2); left > 0 {
			add(jump, step, uint16(left))
		}
	}
	return filter
}
