package supervise

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
)

const (
	exitBySignal = 128
	// Not every descendant's exit sends this process a SIGCHLD.
	descendantPoll = 50 * time.Millisecond
	// What an app leaves behind when it exits by itself gets this long to obey the stop signal.
	leftoverTimeout = time.Second
)

// Signals are the ones that the app is sent. Zero means TERM for Stop, and none for Dump.
type Signals struct{ Stop, Dump syscall.Signal }

func (s Signals) stop() syscall.Signal { return cmp.Or(s.Stop, syscall.SIGTERM) }

// Child is an app that this process has started. It reaps every child and orphan of the process, so
// there can be only one, and nothing else may wait for a child.
type Child struct {
	meter    activityMeter
	pid      int
	log      *zap.Logger
	terminal *terminal
	exited   chan struct{}
	quit     chan struct{}
	reaper   sync.WaitGroup

	// mu is held while reaping and while signalling, so a child's PID is never used after it is free.
	mu       sync.Mutex
	signals  Signals
	exitCode *int
	// asked means that the app's end is wanted, so its descendants are awaited too.
	asked, stopSent, killed bool
	// signalled holds the processes that have had the stop signal.
	signalled map[int]bool
	// readers holds the orphans that are spared it for now.
	readers     map[int]bool
	pipelines   *pipelines
	lastReaders lastReaders
	// refused means that a process of the app cannot be signalled.
	refused, denialLogged bool
	// alone means that no descendant is left.
	alone, gone bool
}

// StartChild runs a command in its own process group, with this process's stdio.
func StartChild(command, environment []string, signals Signals, log *zap.Logger) (*Child, error) {
	path, err := exec.LookPath(command[0])
	// A shell, too, runs a command that PATH finds in the present directory.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, startError(command[0], err)
	}
	adoptOrphans()
	c := &Child{
		signals: signals, log: log, terminal: foregroundTerminal(),
		signalled: map[int]bool{}, readers: map[int]bool{}, exited: make(chan struct{}), quit: make(chan struct{}),
	}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	c.pid, err = syscall.ForkExec(path, command, &syscall.ProcAttr{
		Env:   environment,
		Files: []uintptr{uintptr(syscall.Stdin), uintptr(syscall.Stdout), uintptr(syscall.Stderr)},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: c.terminal != nil, Ctty: syscall.Stdin},
	})
	c.terminal.lent()
	if err != nil {
		signal.Stop(deaths)
		c.terminal.takeBack()
		if errors.Is(err, syscall.ENOENT) {
			err = errNoInterpreter
		}
		return nil, startError(command[0], err)
	}
	c.reaper.Go(func() { c.reapUntilClosed(deaths) })
	return c, nil
}

func (c *Child) reapUntilClosed(deaths chan os.Signal) {
	defer signal.Stop(deaths)
	for {
		var poll <-chan time.Time
		if c.reap() {
			poll = time.After(descendantPoll)
		}
		select {
		case <-deaths:
		case <-poll:
		case <-c.quit:
			return
		}
	}
}

// reap says whether descendants have outlived the child.
func (c *Child) reap() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	signalledOneEnded, childless := c.collect()
	if c.exitCode == nil {
		return false
	}
	c.alone = childless && syscall.Kill(-c.pid, 0) != nil
	switch {
	case c.alone:
	case c.killed:
		c.signalAll(syscall.SIGKILL)
	case c.stopSent && signalledOneEnded:
		c.stopOrphans()
	default:
		c.stopReaders()
	}
	if !c.gone && (c.alone || !c.asked) {
		c.gone = true
		close(c.exited)
	}
	return !c.alone
}

func (c *Child) collect() (signalledOneEnded, childless bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
			continue
		case pid <= 0:
			return signalledOneEnded, err != nil
		case status.Stopped():
			if pid == c.pid && status.StopSignal() != syscall.SIGSTOP {
				c.terminal.suspendWith(c.pid)
			}
			continue
		}
		signalledOneEnded = signalledOneEnded || c.signalled[pid] || c.readers[pid]
		delete(c.signalled, pid)
		delete(c.readers, pid)
		if pid == c.pid && c.exitCode == nil {
			c.exitCode = new(status.ExitStatus())
			if status.Signaled() {
				c.exitCode = new(exitBySignal + int(status.Signal()))
			}
		}
	}
}

// Exited closes when the app has gone: the child and, if it was asked to stop, its descendants.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// State implements [drain.App].
func (c *Child) State() drain.AppState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gone {
		return drain.AppState{Presence: drain.Exited, ExitCode: c.exitCode}
	}
	if c.exitCode == nil {
		// A helper that cannot be signalled, such as one under sudo, does not make the app itself unkillable.
		c.signal(c.pid, 0)
		return drain.AppState{Presence: drain.Running, Killable: !denied(c.pid)}
	}
	return drain.AppState{Presence: drain.Running, Killable: !c.refused}
}

// PreferStopSignal sets the stop signal, unless there is one already.
func (c *Child) PreferStopSignal(sig syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.signals.Stop = cmp.Or(c.signals.Stop, sig)
}

// Forward sends a signal to the child alone.
func (c *Child) Forward(sig syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exitCode == nil {
		c.signal(c.pid, sig)
	}
}

// Stop implements [drain.App].
func (c *Child) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopSent || c.alone {
		return
	}
	c.asked, c.stopSent = true, true
	c.survey()
	if c.exitCode == nil {
		c.sendStop(c.pid, c.signals.stop())
	} else {
		c.stopOrphans()
	}
}

// Dump implements [drain.App]. Every process gets the signal, since the child may be only a wrapper.
func (c *Child) Dump() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.signals.Dump != 0 {
		c.asked = true
		c.dump()
	}
	return c.signals.Dump != 0
}

// Kill implements [drain.App].
func (c *Child) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked, c.killed = true, true
	c.signalAll(syscall.SIGKILL)
}

// Activity measures the app's processes.
func (c *Child) Activity() (health.Activity, bool) {
	processes, _ := descendants()
	return c.meter.measure(processes)
}

// Close ends whatever is left of the app, as the end of its container would, and returns its exit code.
func (c *Child) Close() int {
	c.Stop()
	for waited := time.Duration(0); !c.finishedStopping(waited); waited += descendantPoll / 5 {
		time.Sleep(descendantPoll / 5)
	}
	c.Kill()
	close(c.quit)
	c.reaper.Wait()
	c.terminal.takeBack()
	return *cmp.Or(c.exitCode, new(exitBySignal+int(syscall.SIGKILL)))
}

func (c *Child) finishedStopping(waited time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Readers may hold the last words of an app that crashed.
	if len(c.readers) > 0 {
		waited -= readerIdleTimeout
	}
	return c.alone || c.killed || waited >= leftoverTimeout
}
