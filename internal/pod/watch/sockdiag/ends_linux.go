package sockdiag

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// The groups SKNLGRP_INET_TCP_DESTROY and SKNLGRP_INET6_TCP_DESTROY, as a mask.
	endGroups = 1<<0 | 1<<2
	// Room for some 1,500 notices, where net.core.rmem_max allows it. The usual limit gives 300.
	endsBuffer = 1 << 20
	// Read must return even if notices come as fast as it takes them.
	endsAtOnce = 4096
)

// Ends gives the last state of each socket that the kernel frees, as ss --events does. That shows
// the connections that come and go between two listings. While it is open, the kernel spends a
// few microseconds more on every socket of the namespace.
type Ends struct {
	fd     int
	ports  []uint16
	buffer []byte
}

// FollowEnds starts to collect the ends of the sockets with these local ports.
func FollowEnds(ports ...uint16) (*Ends, error) {
	fd, err := openNetlink()
	if err == nil {
		e := &Ends{fd: fd, ports: ports, buffer: make([]byte, unix.Getpagesize())}
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, endsBuffer)
		if err = e.filter(nil); err == nil {
			err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: endGroups})
		}
		if err == nil {
			return e, nil
		}
		e.Close()
	}
	return nil, fmt.Errorf("cannot follow the ends of connections: %w", err)
}

// AddDialsTo also collects, from now on, the ends of the sockets with these remote ports.
func (e *Ends) AddDialsTo(ports ...uint16) error { return e.filter(ports) }

func (e *Ends) filter(remotePorts []uint16) error {
	const id = unix.SizeofNlMsghdr + uint32(unsafe.Offsetof(row{}.id))
	var program []unix.SockFilter
	accept := func(offset uint32, ports []uint16) {
		program = append(program, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: offset})
		for _, port := range ports {
			program = append(program,
				unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(port), Jf: 1},
				unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: datagramSize})
		}
	}
	accept(id, e.ports)
	accept(id+uint32(unsafe.Offsetof(socketID{}.remotePort)), remotePorts)
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K})
	return unix.SetsockoptSockFprog(e.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// Read visits the sockets that have ended since the last call, and never waits. Their ages count
// from their ends, and their queues read as empty. It returns [ErrMissed] if there were more.
func (e *Ends) Read(visit func(*Socket)) (missed error) {
	var socket Socket
	for range endsAtOnce {
		n, err := unix.Read(e.fd, e.buffer)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return missed
		case errors.Is(err, unix.ENOBUFS):
			missed = ErrMissed
		case err != nil:
			return err
		default:
			if _, err := parse(e.buffer[:n], &socket, visit); err != nil {
				return err
			}
		}
	}
	return ErrMissed
}

// Pending says whether Read may have anything to tell.
func (e *Ends) Pending() bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(e.fd), Events: unix.POLLIN}}, 0)
	return n > 0 || err != nil
}

// Close stops collecting.
func (e *Ends) Close() { _ = unix.Close(e.fd) }
