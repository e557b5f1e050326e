//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	smallBody = 128
	largeBody = 8 << 20
)

// bed is what all measurements share: a scratch folder and the backend, an nginx.
type bed struct {
	folder, http1, http2 string
	duration             time.Duration
	backend              *server
}

func newBed(ctx context.Context, duration time.Duration) (*bed, error) {
	folder, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	b := &bed{folder: folder, duration: duration}
	if err := b.startBackend(ctx); err != nil {
		return nil, errors.Join(err, os.RemoveAll(folder))
	}
	return b, nil
}

func (b *bed) startBackend(ctx context.Context) error {
	addresses, err := testport.Free(2)
	if err != nil {
		return err
	}
	b.http1, b.http2 = addresses[0], addresses[1]
	if err := os.WriteFile(filepath.Join(b.folder, "large"), make([]byte, largeBody), 0o600); err != nil {
		return err
	}
	command, err := nginxCommand(filepath.Join(b.folder, "backend"), fmt.Sprintf(
		`server { listen %s backlog=4096; listen %s backlog=4096 http2; root %s; location = / { return 200 %s; } }`,
		b.http1, b.http2, b.folder, strings.Repeat("x", smallBody)))
	if err == nil {
		b.backend, err = startServer(ctx, loadCore, b.http1, command)
	}
	return err
}

func (b *bed) close() {
	b.backend.stop()
	_ = os.RemoveAll(b.folder)
}

// measure gives each measurement a fresh process.
func (b *bed) measure(ctx context.Context, c contender, w workload) ([]figure, error) {
	backend := b.http1
	if w.http2 {
		backend = b.http2
	}
	if c.command == nil {
		return w.run(ctx, target{address: backend, duration: b.duration})
	}
	addresses, err := testport.Free(2)
	if err != nil {
		return nil, err
	}
	command, err := c.command(endpoints{listen: addresses[0], admin: addresses[1], backend: backend, http2: w.http2, folder: b.folder})
	if err != nil {
		return nil, err
	}
	proxy, err := startServer(ctx, proxyCore, addresses[0], command)
	if err != nil {
		return nil, err
	}
	defer proxy.stop()
	t := target{address: addresses[0], duration: b.duration, proxy: proxy}
	if c.binary != "" {
		t.admin = addresses[1]
	}
	figures, err := w.run(ctx, t)
	if err != nil {
		return nil, fmt.Errorf("%w; the proxy said: %s", err, proxy.Output())
	}
	return figures, nil
}

func pinned(ctx context.Context, core int, command ...string) *exec.Cmd {
	if core == anyCore {
		return exec.CommandContext(ctx, command[0], command[1:]...)
	}
	return exec.CommandContext(ctx, "taskset", append([]string{"-c", strconv.Itoa(core)}, command...)...)
}

type server struct{ *testproc.Session }

func startServer(ctx context.Context, core int, address string, command []string) (*server, error) {
	session, err := testproc.Launch(pinned(ctx, core, command...))
	if err != nil {
		return nil, err
	}
	s := &server{session}
	if err := s.Until("its port", func() bool { return testproc.Accepts(address) }); err != nil {
		s.stop()
		return nil, fmt.Errorf("%w: %s", err, s.Output())
	}
	return s, nil
}

func (s *server) stop() { s.Stop(syscall.SIGKILL) }

// usage is the time, in user and kernel mode, that the scheduler has given a process's threads, and in how many runs.
type usage struct {
	cpu  time.Duration
	runs uint64
}

func (s *server) usage() (total usage, err error) {
	threads, err := procfs.AllThreads(s.PID())
	for _, thread := range threads {
		stat, err := thread.Schedstat()
		if err != nil {
			return total, err
		}
		total.cpu += time.Duration(stat.RunningNanoseconds)
		total.runs += stat.RunTimeslices
	}
	return total, err
}

// memory has the resident set and its parts.
func (s *server) memory() (procfs.ProcSMapsRollup, error) {
	proc, err := procfs.NewProc(s.PID())
	if err != nil {
		return procfs.ProcSMapsRollup{}, err
	}
	return proc.ProcSMapsRollup()
}
