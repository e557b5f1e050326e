//go:build linux

package main

import (
	"encoding/json"
	"flag"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// The test binary plays three parts: the tests, shutdownproxy, and the app.
const asProgram, asApp = "as-shutdownproxy", "as-app"

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == asProgram:
		os.Args = os.Args[1:]
		main()
	case len(os.Args) > 1 && os.Args[1] == asApp:
		runApp(os.Args[2:])
	case len(os.Args) > 2 && os.Args[1] == asVariedApp:
		runVariedApp(os.Args[2] == "true")
	}
	// These tests wait for real timers and use little CPU, so many can run at once.
	_ = flag.Set("test.parallel", "16")
	os.Exit(m.Run())
}

// realTime keeps a test out of `make test`, because it aims a sleep at a window that a busy machine can miss.
func realTime(t *testing.T) {
	if testing.Short() {
		t.Skip("runs in `make e2e-full`, or without -short")
	}
}

func app(behaviour ...string) []string { return append([]string{os.Args[0], asApp}, behaviour...) }

// newProcess does not start it. Its output is a pipe, as in a container, since supervise follows pipes.
func newProcess(t *testing.T, command ...string) *testproc.Process {
	p := testproc.New(t, exec.Command(command[0], command[1:]...))
	p.Stdout, p.Stderr, p.WaitDelay = p, p, time.Second
	// Without this, a binary with the race detector sleeps for a second before it exits.
	p.Env = []string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	return p
}

// instance is shutdownproxy on ports of its own.
type instance struct {
	*testproc.Process
	listen, upstream, admin string
}

// prepare sets the ports by environment variables, which flags override.
func prepare(t *testing.T, command, flags string, child ...string) *instance {
	s := &instance{listen: testport.Address(t), upstream: testport.Address(t), admin: testport.Address(t)}
	args := append([]string{os.Args[0], asProgram, command}, strings.Fields(flags)...)
	if len(child) > 0 {
		args = append(append(args, "--"), child...)
	}
	s.Process = newProcess(t, args...)
	s.Env = append(s.Env, "SHUTDOWNPROXY_ADMIN="+s.admin, "SHUTDOWNPROXY_TERMINATION_LOG="+t.TempDir()+"/absent")
	if !strings.Contains(flags, "--listen none") {
		s.Env = append(s.Env, "SHUTDOWNPROXY_LISTEN="+s.listen, "SHUTDOWNPROXY_UPSTREAM="+s.upstream)
	}
	return s
}

func (s *instance) serving() *instance {
	s.Start()
	s.awaitPhase(drain.Serving)
	if !strings.Contains(strings.Join(s.Args, " "), "--listen none") {
		s.AwaitOutput(`"relaying"`)
	}
	return s
}

func run(t *testing.T, flags string, child ...string) *instance {
	return prepare(t, "run", flags, child...).serving()
}

func (s *instance) status() (status drain.Status) {
	_, body := testproc.Fetch(http.MethodGet, s.admin, "/status")
	_ = json.Unmarshal([]byte(body), &status)
	return status
}

func (s *instance) await(holds func(drain.Status) bool) {
	s.T.Helper()
	s.Await("a status", func() bool { return holds(s.status()) })
}

func (s *instance) awaitPhase(phase drain.Phase) {
	s.T.Helper()
	s.await(func(status drain.Status) bool { return status.Phase == phase })
}

func (s *instance) terminate() {
	s.Signal(syscall.SIGTERM)
	s.AwaitOutput(`"draining"`)
}

// slowRequest returns once a request that takes this long is with the app; its status comes later.
func (s *instance) slowRequest(takes string) <-chan int {
	result := make(chan int, 1)
	go func() { result <- code(http.MethodPost, s.listen, "/slow?for="+takes) }()
	s.await(func(status drain.Status) bool { return status.InFlight > 0 })
	return result
}

func (s *instance) reports() (reports []drain.Report) {
	for line := range strings.Lines(s.Output()) {
		if _, record, found := strings.Cut(line, `"msg":"shutdown report",`); found {
			var report drain.Report
			require.NoError(s.T, json.Unmarshal([]byte("{"+record), &report))
			reports = append(reports, report)
		}
	}
	return reports
}

// report waits for the exit, and returns the one report.
func (s *instance) report() drain.Report {
	s.T.Helper()
	s.Wait()
	reports := s.reports()
	require.Len(s.T, reports, 1)
	return reports[0]
}

func code(method, address, target string, header ...string) int {
	status, _ := testproc.Fetch(method, address, target, header...)
	return status
}
