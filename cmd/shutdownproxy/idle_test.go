//go:build linux

package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// timesRun counts how often the scheduler has run the process's threads.
func timesRun(p *testproc.Process) (count uint64) {
	threads, err := procfs.AllThreads(p.Process.Pid)
	require.NoError(p.T, err)
	for _, thread := range threads {
		if stat, err := thread.Schedstat(); err == nil {
			count += stat.RunTimeslices
		}
	}
	return count
}

func TestAnIdleRelaySleepsAndARequestWakesIt(t *testing.T) {
	t.Parallel()
	sidecar, _ := pod(t, "--liveness / --readiness / --probe-period 1m")
	require.Positive(t, timesRun(sidecar.Process))
	assert.Eventually(t, func() bool {
		before := timesRun(sidecar.Process)
		time.Sleep(1500 * time.Millisecond)
		return timesRun(sidecar.Process) == before
	}, testproc.Timeout, time.Millisecond, "it never went a second and a half without running")

	// It is over long before a rest is.
	answered := sidecar.slowRequest("2s")
	sidecar.await(func(status drain.Status) bool { return status.InFlight == 1 })
	<-answered
}

func TestAnIdleRelayNoticesARestartThatFallsBetweenTwoLooks(t *testing.T) {
	realTime(t)
	t.Parallel()
	sidecar, app := pod(t, "--readiness / --probe-period 1m")
	// Well into the first rest, and far from its end.
	time.Sleep(2500 * time.Millisecond)
	app.Signal(syscall.SIGKILL)
	time.Sleep(3 * time.Second)
	startBare(t, sidecar.upstream)
	sidecar.AwaitOutput("holding requests for its replacement")
}
