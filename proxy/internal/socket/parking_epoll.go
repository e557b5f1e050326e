//go:build linux && !portablepoll

package socket

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Traffic is dense for denseLasts after it last brought this many events within denseWindow.
	denseEvents, denseWindow = 100, time.Second
	// The kernel visits every socket when parking begins, so that must be rare.
	denseLasts = 10 * time.Second
)

// density tells dense traffic from thin.
type density struct {
	events            int
	windowEnds, until time.Time
}

func (d *density) note(now time.Time, events int) {
	if now.After(d.windowEnds) {
		d.events, d.windowEnds = 0, now.Add(denseWindow)
	}
	if d.events += events; d.events >= denseEvents {
		d.until = now.Add(denseLasts)
	}
}

func (d *density) isDense(now time.Time) bool { return now.Before(d.until) }

// parking waits for an epoll descriptor in Go's own poller, as a goroutine waits for a connection. Each wait in a system
// call instead wakes Go's monitor thread some fifty times, which doubles the CPU that thin traffic takes.
// Parking does not suit dense traffic: each event passes two pollers, and each new socket takes a lock that the whole node shares.
type parking struct {
	file *os.File
	raw  syscall.RawConn
}

// begin puts the descriptor in Go's poller, and says whether it could. It cannot when descriptors have run out.
func (p *parking) begin(epoll int) bool {
	if p.file != nil {
		return true
	}
	// Only closing takes a descriptor out of Go's poller, so that poller is given a copy.
	duplicate, err := unix.FcntlInt(uintptr(epoll), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return false
	}
	_ = unix.SetNonblock(duplicate, true)
	p.file = os.NewFile(uintptr(duplicate), "epoll")
	// Only a file that Go's poller has taken can have a deadline.
	if p.raw, err = p.file.SyscallConn(); err != nil || p.file.SetReadDeadline(time.Time{}) != nil {
		p.end()
	}
	return p.file != nil
}

// wait returns when found returns true, or at the deadline, if that is not zero.
func (p *parking) wait(deadline time.Time, found func(uintptr) bool) {
	_ = p.file.SetReadDeadline(deadline)
	_ = p.raw.Read(found)
}

func (p *parking) end() {
	if p.file != nil {
		_ = p.file.Close()
		*p = parking{}
	}
}
