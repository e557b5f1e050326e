package supervise

import (
	"errors"
	"syscall"

	"github.com/shutdownproxy/shutdownproxy/health"
)

// withCurrent acts on the app's container, and returns false if that has not been found.
func (a *AppContainer) withCurrent(act func(*container)) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current != nil {
		act(a.current)
	}
	return a.current != nil
}

// Stop implements [drain.App]. It is used only by the watchdog: otherwise the kubelet sends the stop signal.
func (a *AppContainer) Stop() {
	a.withCurrent(func(c *container) {
		if errors.Is(c.main.signal(a.config.Signals.stop()), syscall.EPERM) {
			a.noteDenied(c.first.PID)
		}
	})
}

// Dump implements [drain.App].
func (a *AppContainer) Dump() bool {
	return a.config.Signals.Dump != 0 && a.withCurrent(func(c *container) {
		processes := c.processes()
		a.noteDenied(signalEach(findPipelines(processes).exceptReaders(processes, c.first.PID), a.config.Signals.Dump))
	})
}

// Kill implements [drain.App].
func (a *AppContainer) Kill() {
	a.withCurrent(func(c *container) { a.noteDenied(signalEach(c.processes(), syscall.SIGKILL)) })
}

// Activity measures the app's processes.
func (a *AppContainer) Activity() (health.Activity, bool) {
	var current *container
	if !a.withCurrent(func(c *container) { current = c }) {
		return health.Activity{}, false
	}
	return a.meter.measure(current.processes())
}
