// Package testproc runs real processes for the tests, the benchmark and the demo.
//
//	server := testproc.Start(t, exec.Command("./app", "-listen", testport.Address(t)))
//	server.AwaitOutput("listening")
//	server.Signal(syscall.SIGTERM)
//	code := server.Wait()
//
// Whatever a test starts is killed when it ends, and its output is shown if the test has failed.
package testproc

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// Timeout bounds every wait. Only a failure uses it up.
	Timeout    = 90 * time.Second
	pollPeriod = 10 * time.Millisecond
)

// Session is a program in a session of its own, which stands for its container: when it exits, the rest is killed.
// It returns its errors, for use outside a test. Tests use [Process].
type Session struct {
	*exec.Cmd
	output    *os.File
	exited    chan struct{}
	leftovers []Member
}

// Launch starts cmd. Its stdout and stderr are recorded, unless they are already set.
func Launch(cmd *exec.Cmd) (*Session, error) {
	s := &Session{Cmd: cmd}
	return s, s.launch()
}

func (s *Session) launch() (err error) {
	// Unlike a pipe, a file shows a line as soon as it is written, and does not make Wait depend on the descendants.
	if s.output, err = appendOnlyFile(); err != nil {
		return err
	}
	if s.Stdout == nil {
		s.Stdout = s.output
	}
	if s.Stderr == nil {
		s.Stderr = s.output
	}
	if s.SysProcAttr == nil {
		s.SysProcAttr = new(syscall.SysProcAttr)
	}
	s.SysProcAttr.Setsid = true
	stopWithParent(s.SysProcAttr)
	if err := s.Start(); err != nil {
		return err
	}
	s.exited = make(chan struct{})
	go func() {
		_ = s.Wait()
		s.leftovers = s.killMembers()
		close(s.exited)
	}()
	return nil
}

// appendOnlyFile has no name, so that nothing is left to clean up.
func appendOnlyFile() (*os.File, error) {
	named, err := os.CreateTemp("", "output")
	if err != nil {
		return nil, err
	}
	defer named.Close()
	defer os.Remove(named.Name())
	return os.OpenFile(named.Name(), os.O_RDWR|os.O_APPEND, 0)
}

// PID returns the process's ID.
func (s *Session) PID() int { return s.Process.Pid }

// Write adds to the recorded output. A session that is its own Stdout is given a pipe, as a container is.
func (s *Session) Write(text []byte) (int, error) { return s.output.Write(text) }

// Output returns what the process and its descendants have written so far.
func (s *Session) Output() string {
	text, _ := io.ReadAll(io.NewSectionReader(s.output, 0, math.MaxInt64))
	return string(text)
}

// Count says how often the output has this text.
func (s *Session) Count(text string) int { return strings.Count(s.Output(), text) }

// Exited closes when the process has ended.
func (s *Session) Exited() <-chan struct{} { return s.exited }

// HasExited reports whether the process has ended.
func (s *Session) HasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// Until polls until a condition holds. It fails at once if the process ends without that.
func (s *Session) Until(what string, holds func() bool) error {
	for deadline := time.Now().Add(Timeout); time.Now().Before(deadline); {
		exited := s.HasExited()
		if holds() {
			return nil
		}
		if exited {
			return fmt.Errorf("%s ended during the wait for %s", s.Path, what)
		}
		select {
		case <-s.exited:
		case <-time.After(pollPeriod):
		}
	}
	return fmt.Errorf("%s: waited %v for %s", s.Path, Timeout, what)
}

// Stop sends a signal, and returns once the process has ended. One that outlasts Timeout is killed.
func (s *Session) Stop(sig syscall.Signal) {
	_ = s.Process.Signal(sig)
	defer time.AfterFunc(Timeout, func() { _ = s.Process.Kill() }).Stop()
	<-s.exited
}
