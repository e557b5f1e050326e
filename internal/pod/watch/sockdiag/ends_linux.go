package sockdiag

import (
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// SKNLGRP_INET_TCP_DESTROY and SKNLGRP_INET6_TCP_DESTROY.
	endGroup4, endGroup6 = 1, 3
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

	// mu guards what the timer of FollowFor touches. pause is that timer, if it has been set since the last Follow.
	mu    sync.Mutex
	pause *time.Timer
}

// FollowEnds starts to collect the ends of the sockets with these local ports.
func FollowEnds(ports ...uint16) (*Ends, error) {
	fd, err := openNetlink()
	if err == nil {
		e := &Ends{fd: fd, ports: ports, buffer: make([]byte, unix.Getpagesize())}
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, endsBuffer)
		if err = e.filter(nil); err == nil {
			err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1<<(endGroup4-1) | 1<<(endGroup6-1)})
		}
		if err == nil {
			return e, nil
		}
		e.Close()
	}
	return nil, fmt.Errorf("cannot follow the ends of connections: %w", err)
}

// Follow collects ends from now on, whatever FollowFor asked.
func (e *Ends) Follow() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pause == nil {
		return nil
	}
	e.pause.Stop()
	e.pause = nil
	return e.setMembership(unix.NETLINK_ADD_MEMBERSHIP)
}

// FollowFor collects ends for a while, and then spares the kernel its work until the next Follow or FollowFor.
func (e *Ends) FollowFor(span time.Duration) error {
	err := e.Follow()
	e.mu.Lock()
	defer e.mu.Unlock()
	var pause *time.Timer
	pause = time.AfterFunc(span, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.pause == pause {
			_ = e.setMembership(unix.NETLINK_DROP_MEMBERSHIP)
		}
	})
	e.pause = pause
	return err
}

func (e *Ends) setMembership(option int) error {
	return errors.Join(unix.SetsockoptInt(e.fd, unix.SOL_NETLINK, option, endGroup4), unix.SetsockoptInt(e.fd, unix.SOL_NETLINK, option, endGroup6))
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

// Close stops collecting, if that had begun.
func (e *Ends) Close() {
	if e == nil || e.fd < 0 {
		return
	}
	// This keeps a timer away from the closed descriptor.
	_ = e.Follow()
	_ = unix.Close(e.fd)
	e.fd = -1
}
