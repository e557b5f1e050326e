//go:build linux && !portablepoll

package socket

import (
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Poller waits for sockets to become ready. Wait is for one goroutine; the rest may be called while it waits.
type Poller struct {
	epoll, wakeup int
	raw           [256]unix.EpollEvent
	events        []Event
	// ready counts what the last wait put in raw.
	ready   int
	density density
	parking parking
	// look takes the events that are there already, and says whether there were any.
	look func(uintptr) bool
}

// A wait that follows events lasts this long at most, which is less than the time slice of any other goroutine.
// The relay relies on it to tell that it was kept from running.
const busyWait = 5 * time.Millisecond

// NewPoller returns a poller that watches nothing.
func NewPoller() (*Poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	p := &Poller{epoll: epoll}
	p.look = func(uintptr) bool { p.waitAnnounced(0); return p.ready > 0 }
	if p.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err == nil {
		err = p.Add(FD(p.wakeup), Readable)
	}
	if err != nil {
		p.Close()
		return nil, os.NewSyscallError("eventfd", err)
	}
	return p, nil
}

// Add starts watching a socket.
func (p *Poller) Add(fd FD, events Events) error { return p.control(unix.EPOLL_CTL_ADD, fd, events) }

// Change replaces what a socket is watched for.
func (p *Poller) Change(fd FD, events Events) error { return p.control(unix.EPOLL_CTL_MOD, fd, events) }

// Remove stops watching a socket that stays open.
func (p *Poller) Remove(fd FD) { _ = p.control(unix.EPOLL_CTL_DEL, fd, 0) }

// Forget is Remove for a socket that is about to be closed, which epoll notices by itself.
func (*Poller) Forget(FD) {}

func (p *Poller) control(operation int, fd FD, events Events) error {
	event := unix.EpollEvent{Fd: int32(fd)}
	if events&Readable != 0 {
		event.Events |= unix.EPOLLIN | unix.EPOLLRDHUP
	}
	if events&Writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	return unix.EpollCtl(p.epoll, operation, int(fd), &event)
}

// Wait returns the ready sockets, valid until the next call. A negative timeout means none.
func (p *Poller) Wait(timeout time.Duration) []Event {
	p.events = p.events[:0]
	p.wait(timeout)
	for _, raw := range p.raw[:p.ready] {
		if int(raw.Fd) == p.wakeup {
			var count [8]byte
			_, _ = unix.Read(p.wakeup, count[:])
			continue
		}
		events := eventsOf(raw.Events&unix.EPOLLIN != 0, raw.Events&unix.EPOLLOUT != 0, raw.Events&(unix.EPOLLERR|unix.EPOLLHUP) != 0)
		if raw.Events&unix.EPOLLRDHUP != 0 {
			events |= Finished
		}
		p.events = append(p.events, Event{FD(raw.Fd), events})
	}
	return p.events
}

// wait leaves the number of events in ready.
func (p *Poller) wait(timeout time.Duration) {
	now, busy := time.Now(), p.ready > 0
	if busy && (timeout < 0 || timeout > busyWait) {
		timeout = busyWait
	}
	p.density.note(now, p.ready)
	dense := p.density.isDense(now)
	if p.ready = 0; dense {
		p.parking.end()
	}
	switch {
	case dense && busy:
		p.waitUnannounced(timeout)
	case !dense && timeout != 0 && p.parking.begin(p.epoll):
		var deadline time.Time
		if timeout > 0 {
			deadline = now.Add(timeout)
		}
		p.parking.wait(deadline, p.look)
	default:
		p.waitAnnounced(timeout)
	}
}

// waitAnnounced tells Go's scheduler of the call, which wakes its monitor thread. A return from parking does not,
// and while that thread sleeps, a loop that got stuck would keep probes and signals waiting.
func (p *Poller) waitAnnounced(timeout time.Duration) {
	// The only error that a valid epoll descriptor gives is EINTR, which is an early return like any other.
	n, _ := unix.EpollWait(p.epoll, p.raw[:], milliseconds(timeout))
	p.ready = max(n, 0)
}

// waitUnannounced spares Go's scheduler. Told of a blocking call, it hands the processor to another thread
// and takes it back, which adds a tenth to the latency of a request. Not told, it sees a goroutine
// that is running, and can still preempt it, since its signal ends the wait.
func (p *Poller) waitUnannounced(timeout time.Duration) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&p.raw)), uintptr(len(p.raw)), uintptr(milliseconds(timeout)), 0, 0)
	if errno == 0 {
		p.ready = int(n)
	}
}

// Wake makes the present or the next Wait return.
func (p *Poller) Wake() { _, _ = unix.Write(p.wakeup, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// Close releases the poller.
func (p *Poller) Close() {
	p.parking.end()
	FD(p.wakeup).Close()
	FD(p.epoll).Close()
}
