package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"
)

const (
	// An app changes its user as it starts, if ever, so it is checked less and less often.
	firstUserCheck, lastUserCheck = 20 * time.Millisecond, 30 * time.Second
	// A process that cannot be signalled may be a short one, such as a command under sudo.
	deniedCheck = time.Second
)

func denied(pid int) bool { return errors.Is(syscall.Kill(pid, 0), syscall.EPERM) }

// logDenied names the cause and the fix.
func logDenied(log *zap.Logger, pid int, fix string) {
	log.Error(fmt.Sprintf("the app cannot be signalled (operation not permitted): it runs as user %s, and shutdownproxy as user %d without CAP_KILL; %s",
		cmp.Or(statusField(pid, "Uid"), "unknown"), os.Geteuid(), fix), zap.Int("pid", pid))
}

// WatchPermission says, as soon as it is so, that a process of the app cannot be signalled. It returns when ctx ends.
func (c *Child) WatchPermission(ctx context.Context) {
	if mayKillAnyone() {
		return
	}
	for pause := firstUserCheck; ; pause = min(pause+pause/2, lastUserCheck) {
		processes, _ := descendants()
		c.mu.Lock()
		if c.checkPermission(processes); c.refused {
			pause = min(pause, deniedCheck)
		}
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (c *Child) checkPermission(processes []process) {
	i := slices.IndexFunc(processes, func(p process) bool { return denied(p.PID) })
	if c.refused = false; i >= 0 {
		c.noteDenied(processes[i].PID)
	}
}

func (c *Child) noteDenied(pid int) {
	if c.refused = true; !c.denialLogged {
		c.denialLogged = true
		logDenied(c.log, pid, "add KILL to the container's capabilities, or run the whole container as the app's user")
	}
}

// signal sends to a child of this process that has not been reaped, or to a group.
func (c *Child) signal(pid int, sig syscall.Signal) {
	if errors.Is(syscall.Kill(pid, sig), syscall.EPERM) && pid > 0 {
		c.noteDenied(pid)
	}
}
