package rehearse

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/supervise"
)

// KeeperCommand is the hidden command by which a rehearsal calls [Keep].
const KeeperCommand = "rehearse-keeper"

// A keeper's first argument says what becomes of the processes that its command leaves when it exits.
const killLeftovers, spareLeftovers = "kill", "spare"

// lifelineFD is a pipe from the rehearsal. Each byte is a signal for the command.
const lifelineFD = 3

// Keep stands in for a container's runtime, in a process of its own, and returns the command's exit code.
// When its lifeline closes, as it does however the rehearsal ends, it ends every descendant, even one that has detached.
func Keep(args []string) (int, error) {
	if len(args) < 2 {
		return 2, errors.New(KeeperCommand + " is internal; use rehearse")
	}
	syscall.CloseOnExec(lifelineFD)
	child, err := supervise.StartChild(args[1:], os.Environ(), supervise.Signals{}, zap.NewNop())
	if failed, ok := errors.AsType[*supervise.StartError](err); ok {
		return failed.ExitCode, err
	} else if err != nil {
		return 1, fmt.Errorf("starting %s: %w", args[1], err)
	}
	abandoned := make(chan struct{})
	go func() {
		defer close(abandoned)
		for lifeline, signal := os.NewFile(lifelineFD, "lifeline"), []byte{0}; ; child.Forward(syscall.Signal(signal[0])) {
			if _, err := lifeline.Read(signal); err != nil {
				return
			}
		}
	}()
	select {
	case <-abandoned:
	case <-child.Exited():
		if args[0] == spareLeftovers {
			return *child.State().ExitCode, nil
		}
		child.Kill()
	}
	code := child.Close()
	reapAll(child)
	return code, nil
}

// reapAll waits for the killed to be gone, and kills again in case one was forking.
func reapAll(child *supervise.Child) {
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid <= 0 {
			child.Kill()
			time.Sleep(5 * time.Millisecond)
		}
	}
}
