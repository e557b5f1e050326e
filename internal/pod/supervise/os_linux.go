package supervise

import (
	"context"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of the app's orphans, as it is anyway when it is PID 1.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// handle names one process for good, unlike its PID.
type handle int

func openHandle(pid int) (handle, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	return handle(fd), err
}

func (h handle) signal(sig syscall.Signal) error { return unix.PidfdSendSignal(int(h), sig, nil, 0) }

func (h handle) exited() bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(h), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// afterExit has notify called when the process ends, if that is before ctx does. With no descriptor to spare it does nothing.
func (h handle) afterExit(ctx context.Context, notify func()) {
	fd, err := unix.FcntlInt(uintptr(h), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return
	}
	// This has Go's poller take it.
	_ = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "pidfd")
	go func() {
		defer file.Close()
		defer context.AfterFunc(ctx, func() { _ = file.Close() })()
		if raw, err := file.SyscallConn(); err == nil && raw.Read(func(fd uintptr) bool { return handle(fd).exited() }) == nil {
			notify()
		}
	}()
}

func (h handle) close() { _ = unix.Close(int(h)) }
