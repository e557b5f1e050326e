//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const noWait = "--min-wait 0 --quiet 0 "

func underShell(command []string) []string {
	return append([]string{"sh", "-c", `"$@"; true`, "sh"}, command...)
}

// pidOf waits for a process of the app to announce itself.
func pidOf(p *testproc.Process, name string) string {
	p.AwaitOutput(name + " is up as ")
	return regexp.MustCompile(name + ` is up as (\d+)`).FindStringSubmatch(p.Output())[1]
}

func TestAnAppUnderAShellIsSignalledOnceAndAwaited(t *testing.T) {
	t.Parallel()
	s := run(t, noWait, underShell(app("-clean-up", "2s"))...)
	s.terminate()
	assert.GreaterOrEqual(t, s.report().StopSeconds, 2.0)
	assert.Equal(t, 1, s.Count("app got terminated"))
	assert.Equal(t, 1, s.Count("app has finished"))
}

func TestOnlyTheMasterIsSignalled(t *testing.T) {
	t.Parallel()
	master := app("-worker", "-clean-up", "1s")
	for _, command := range [][]string{master, underShell(master)} {
		s := run(t, noWait, command...)
		s.AwaitOutput("worker is up")
		s.terminate()
		s.Wait()
		untilMastersEnd, _, finished := strings.Cut(s.Output(), "app has finished")
		assert.True(t, finished)
		assert.NotContains(t, untilMastersEnd, "worker got")
	}
}

func TestTheAppGetsTheStopSignalOnceAndAfterTheDrain(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flags      string
		sent, want syscall.Signal
	}{
		{"", syscall.SIGQUIT, syscall.SIGQUIT},
		{"", syscall.SIGINT, syscall.SIGINT},
		{"--stop-signal quit", syscall.SIGTERM, syscall.SIGQUIT},
		{"--stop-signal SIGWINCH", syscall.SIGWINCH, syscall.SIGWINCH},
	} {
		t.Run(fmt.Sprint(c.sent, c.flags), func(t *testing.T) {
			t.Parallel()
			s := run(t, noWait+c.flags, app("-catch-quit", "-clean-up", "300ms")...)
			slow := s.slowRequest("2s")
			s.Signal(c.sent)
			s.AwaitOutput(`"draining"`)
			_ = s.Cmd.Process.Signal(syscall.SIGTERM)
			assert.Equal(t, http.StatusOK, <-slow)
			assert.Zero(t, s.Wait())
			assert.Equal(t, 1, s.Count("app got "))
			assert.Equal(t, 1, s.Count(fmt.Sprint("app got ", c.want)))
			assert.Zero(t, s.Count("goroutine "), "no stack dump")
		})
	}
}

func TestABackgroundJobThatIgnoresTheStopSignalDoesNotHoldTheExit(t *testing.T) {
	t.Parallel()
	for _, sig := range []string{"QUIT", "WINCH"} {
		s := run(t, noWait+"--grace 30 --stop-signal "+sig, append([]string{"sh", "-c", `sleep 100 & exec "$@"`, "sh"}, app("-catch-quit")...)...)
		s.terminate()
		assert.Equal(t, drain.OutcomeClean, s.report().Outcome, sig)
	}
}

func TestACrashReportsTheRequestsThatItCut(t *testing.T) {
	t.Parallel()
	s := run(t, "", app()...)
	pid, err := strconv.Atoi(pidOf(s.Process, "app"))
	require.NoError(t, err)
	cut := s.slowRequest("1h")
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	assert.Zero(t, <-cut)
	report := s.report()
	assert.Equal(t, []any{drain.OutcomeAppExited, uint64(1), 1}, []any{report.Outcome, report.RequestsCut, len(report.OldestCut)})
}

func TestOtherSignalsAreForwarded(t *testing.T) {
	t.Parallel()
	s := run(t, noWait, app()...)
	pidOf(s.Process, "app")
	for _, sig := range []syscall.Signal{syscall.SIGPIPE, syscall.SIGURG, syscall.SIGCHLD, syscall.SIGHUP, syscall.SIGUSR1} {
		s.Signal(sig)
	}
	s.AwaitOutput("app got hangup")
	s.AwaitOutput("app got user defined signal 1")
	assert.Equal(t, drain.Serving, s.status().Phase)
	s.terminate()
	assert.Zero(t, s.Wait())
}

func TestTheExitCodeIsTheApps(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]int{"exit 0": 0, "exit 3": 3, "kill -SEGV $$": 139, "sleep 100 & exit 4": 4} {
		s := prepare(t, "run", "", "sh", "-c", script)
		assert.Equal(t, want, s.Start().Wait(), script)
		report := s.report()
		assert.Equal(t, []any{drain.OutcomeAppExited, want}, []any{report.Outcome, *report.ExitCode})
		assert.Less(t, report.DrainSeconds, 5.0, "no minimum wait")
	}
}

func TestOrphansAreReaped(t *testing.T) {
	t.Parallel()
	s := run(t, "--listen none", "sh", "-c", `(sleep 0.2 & echo "orphan is up as $!"); exec sleep 100`)
	orphan := pidOf(s.Process, "orphan")
	require.Eventually(t, func() bool { _, err := os.Stat("/proc/" + orphan); return err != nil }, testproc.Timeout, 10*time.Millisecond)
	s.terminate()
	assert.Equal(t, 128+15, s.Wait())
}

func TestAtTheDeadlineEveryDescendantIsKilled(t *testing.T) {
	t.Parallel()
	s := run(t, "--listen none --grace 3", "sh", "-c", `trap "" TERM; setsid sleep 100 & echo "daemon is up as $!"; wait`)
	daemon := pidOf(s.Process, "daemon")
	s.terminate()
	assert.Equal(t, 128+9, s.Wait())
	assert.Equal(t, drain.OutcomeDeadline, s.report().Outcome)
	require.Eventually(t, func() bool {
		status, err := os.ReadFile("/proc/" + daemon + "/stat")
		return err != nil || strings.Contains(string(status), ") Z ")
	}, testproc.Timeout, 10*time.Millisecond)
}

func TestADeadlockedAppIsKilledWithItsStacksLongBeforeTheGraceEnds(t *testing.T) {
	t.Parallel()
	for flags, wantStacks := range map[string]bool{"--dump-signal QUIT": true, "": false, "--watchdog": false} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			s := run(t, "--grace 300s --liveness /healthz --stall-timeout 3s "+flags, underShell(app("-clean-up", "1h"))...)
			s.AwaitOutput("liveness passes")
			require.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/deadlock"))
			s.AwaitOutput("liveness fails")
			stuck := s.slowRequest("0s")
			if flags != "--watchdog" {
				s.terminate()
			}
			report := s.report()
			assert.Equal(t, drain.OutcomeStalled, report.Outcome)
			assert.Equal(t, "liveness", report.Stall.Rule)
			assert.Zero(t, <-stuck)
			assert.Equal(t, wantStacks, s.Count("sync.(*RWMutex).RLock") > 0)
			assert.Equal(t, []drain.Request{{Method: "POST", Path: "/slow", AgeSeconds: report.OldestCut[0].AgeSeconds}}, report.OldestCut)
		})
	}
}

func TestAnAppThatIsSlowButWorkingIsNotKilled(t *testing.T) {
	t.Parallel()
	t.Run("one worker busy across the signal", func(t *testing.T) {
		t.Parallel()
		s := run(t, "--liveness /healthz", app("-serial")...)
		s.AwaitOutput("liveness passes")
		slow := s.slowRequest("20s")
		s.terminate()
		s.AwaitOutput("no answer in time")
		assert.Equal(t, http.StatusOK, code(http.MethodGet, s.admin, "/livez"))
		assert.Equal(t, http.StatusOK, <-slow)
		assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
	})
	t.Run("probes time out behind a queue of requests", func(t *testing.T) {
		t.Parallel()
		s := run(t, "--grace 300 --quiet 1 --liveness /healthz --probe-timeout 200ms --stall-timeout 3s", app("-serial")...)
		s.AwaitOutput("liveness passes")
		results := make(chan int)
		for range 14 {
			go func() { results <- code(http.MethodPost, s.listen, "/slow?for=500ms") }()
		}
		s.AwaitOutput("no answer in time")
		s.terminate()
		for range 14 {
			assert.Equal(t, http.StatusOK, <-results)
		}
		assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
	})
}

func TestAfterTheStopSignalAFlushFinishesAndAHangIsKilled(t *testing.T) {
	t.Parallel()
	const flags = noWait + "--grace 300 --stall-timeout 3"
	database, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer database.Close()
	flush := app("-clean-up", "8s", "-flush")
	writing, sending := run(t, flags, flush...), run(t, flags, append(flush, "-send-to", database.Addr().String())...)
	hanging := run(t, flags, app("-clean-up", "1h")...)
	for _, s := range []*instance{writing, sending, hanging} {
		s.terminate()
	}
	for _, s := range []*instance{writing, sending} {
		assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
		assert.Equal(t, 1, s.Count("app has finished"))
	}
	assert.Equal(t, 128+9, hanging.Wait())
	assert.Equal(t, "idle", hanging.report().Stall.Rule)
}

func TestOnATerminalTheAppReadsItAndCtrlCEndsItAtOnce(t *testing.T) {
	t.Parallel()
	keyboard, terminal, err := pty.Open()
	require.NoError(t, err)
	defer keyboard.Close()
	s := prepare(t, "run", "--listen none --min-wait 20", "sh", "-c", `read word; echo "heard $word"; exec sleep 100`)
	s.Stdin, s.Stdout, s.Stderr = terminal, terminal, terminal
	s.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	s.Start()
	terminal.Close()
	var screen sync.WaitGroup
	screen.Go(func() { _, _ = io.Copy(s, keyboard) })

	_, _ = keyboard.WriteString("hello\n")
	s.AwaitOutput("heard hello")
	_, _ = keyboard.WriteString("\x03")
	assert.Equal(t, 128+2, s.Wait())
	screen.Wait()
	assert.Contains(t, s.Output(), `shutdown report {"outcome": "app_exited"`)
}
