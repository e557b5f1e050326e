package testproc

import (
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const shownBytes = 64 << 10

// Process is a Session that belongs to a test, and fails it.
type Process struct {
	*Session
	T testing.TB
}

// Require fails the test if a program is not installed.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		_, err := exec.LookPath(program)
		require.NoError(t, err, "run e2e/install-programs")
	}
}

// New returns a process that has not been started, so that its command can still be changed.
func New(t testing.TB, cmd *exec.Cmd) *Process { return &Process{&Session{Cmd: cmd}, t} }

// Start starts cmd.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return New(t, cmd).Start()
}

// Start starts the process, and kills it when the test ends.
func (p *Process) Start() *Process {
	p.T.Helper()
	require.NoError(p.T, p.launch())
	p.T.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		if p.Count("WARNING: DATA RACE") > 0 {
			p.T.Error("the race detector found a race")
		}
		if p.T.Failed() {
			text := p.Output()
			p.T.Logf("output of %s:\n%s", p.Cmd, text[max(0, len(text)-shownBytes):])
		}
		_ = p.output.Close()
	})
	return p
}

// Signal sends a signal to the process alone, as a container runtime does.
func (p *Process) Signal(sig syscall.Signal) {
	p.T.Helper()
	require.NoError(p.T, p.Process.Signal(sig))
}

// Wait waits for the process to end, and returns its exit code: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.T.Helper()
	p.Await("its exit", p.HasExited)
	return p.ProcessState.ExitCode()
}

// Leftovers waits for the process to end, and returns the descendants that had to be killed then.
func (p *Process) Leftovers() []Member {
	p.T.Helper()
	p.Wait()
	return p.leftovers
}

// AwaitOutput waits until the output contains text.
func (p *Process) AwaitOutput(text string) {
	p.T.Helper()
	p.Await(strconv.Quote(text), func() bool { return p.Count(text) > 0 })
}

// Await polls until a condition holds. It fails at once if the process ends without that.
func (p *Process) Await(what string, holds func() bool) {
	p.T.Helper()
	require.NoError(p.T, p.Until(what, holds))
}
