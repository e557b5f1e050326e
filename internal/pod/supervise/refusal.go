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
	// An app changes its user as it starts, if ever, so it is looked at less and less often.
	firstUserCheck, lastUserCheck = 20 * time.Millisecond, 30 * time.Second
	// A refusal may pass, as that of a command under sudo does.
	refusalCheck = time.Second
)

func refuses(pid int) bool { return errors.Is(syscall.Kill(pid, 0), syscall.EPERM) }

// logRefusal names the cause and the fix.
func logRefusal(log *zap.Logger, pid int, fix string) {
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
			pause = min(pause, refusalCheck)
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
	i := slices.IndexFunc(processes, func(p process) bool { return refuses(p.PID) })
	if c.refused = false; i >= 0 {
		c.noteRefusal(processes[i].PID)
	}
}

func (c *Child) noteRefusal(pid int) {
	if c.refused = true; !c.refusalLogged {
		c.refusalLogged = true
		logRefusal(c.log, pid, "add KILL to the container's capabilities, or run the whole container as the app's user")
	}
}

// signal sends to a process that has not been reaped, or to a group.
func (c *Child) signal(pid int, sig syscall.Signal) {
	if errors.Is(syscall.Kill(pid, sig), syscall.EPERM) && pid > 0 {
		c.noteRefusal(pid)
	}
}
