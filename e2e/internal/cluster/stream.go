package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A stream collects the lines of a running command, so that tests wait on events and never poll.
type stream[T any] struct {
	t testing.TB

	mu      sync.Mutex
	items   []T
	ended   error         // Why no more will come.
	changed chan struct{} // Closed and replaced at each change.
}

var errFinished = errors.New("the command finished")

func startStream[T any](t testing.TB, cmd *exec.Cmd, decode func(line []byte) (T, error)) *stream[T] {
	t.Helper()
	s := &stream[T]{t: t, changed: make(chan struct{})}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // It may have just ended.

	done := make(chan struct{})
	go func() {
		defer close(done)
		var err error
		lines := bufio.NewScanner(stdout)
		lines.Buffer(nil, 16<<20)
		for err == nil && lines.Scan() {
			var item T
			if item, err = decode(lines.Bytes()); err == nil {
				s.update(func() { s.items = append(s.items, item) })
			}
		}
		if err = errors.Join(err, lines.Err()); err != nil {
			kill()
		}
		ended := errFinished
		if err = errors.Join(err, cmd.Wait()); err != nil {
			ended = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
		}
		s.update(func() { s.ended = ended })
	}()
	t.Cleanup(func() {
		select {
		case <-done:
		default:
			kill()
			<-done
		}
	})
	return s
}

func (s *stream[T]) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *stream[T]) snapshot() (items []T, changed <-chan struct{}, ended error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.items, s.changed, s.ended
}

// await returns the items so far as soon as they satisfy done. A nil done waits for the command's success.
func (s *stream[T]) await(what string, done func([]T) bool) []T {
	s.t.Helper()
	timeout := time.After(waitTimeout)
	for {
		items, changed, ended := s.snapshot()
		if done != nil && done(items) || done == nil && errors.Is(ended, errFinished) {
			return items
		}
		require.NoError(s.t, ended, "waiting for %s", what)
		select {
		case <-changed:
		case <-timeout:
			s.t.Fatalf("waited %s for %s", waitTimeout, what)
		}
	}
}
