package supervise

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// terminal is the controlling terminal on stdin, which the child is given so that it can read from it
// and gets Ctrl-C itself. A nil terminal does nothing.
type terminal struct{ group int }

// foregroundTerminal returns nil unless this process is in a terminal's foreground.
func foregroundTerminal() *terminal {
	t := &terminal{group: syscall.Getpgrp()}
	if !t.isOurs() {
		return nil
	}
	return t
}

func (t *terminal) isOurs() bool {
	group, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	return err == nil && group == t.group
}

// lent lets this process write to the terminal, and take it back, from the background.
// It must follow the fork: the child would inherit the ignored signal.
func (t *terminal) lent() {
	if t != nil {
		signal.Ignore(syscall.SIGTTOU)
	}
}

func (t *terminal) takeBack() {
	if t != nil {
		giveTerminal(t.group)
	}
}

// suspendWith stops this process along with its child (Ctrl-Z), so that the shell gets its prompt back.
func (t *terminal) suspendWith(child int) {
	if t == nil {
		return
	}
	t.takeBack()
	// PID 1 cannot be stopped, and has no shell to continue it.
	if os.Getpid() != 1 {
		continued := make(chan os.Signal, 1)
		signal.Notify(continued, syscall.SIGCONT)
		defer signal.Stop(continued)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		<-continued
	}
	if t.isOurs() {
		giveTerminal(child)
	}
	_ = syscall.Kill(-child, syscall.SIGCONT)
}

func giveTerminal(group int) { _ = unix.IoctlSetPointerInt(syscall.Stdin, unix.TIOCSPGRP, group) }
