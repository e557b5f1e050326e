package health_test

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
)

// outlasted is a timeout that a pause outlasts.
const outlasted = 1500 * time.Millisecond

// pause stops this process, and so the monitor and its app, as a frozen cgroup would.
func pause(t *testing.T) {
	require.NoError(t, exec.Command("sh", "-c", "kill -STOP $PPID; sleep 2; kill -CONT $PPID").Run())
}

func TestAPauseIsNoEvidenceForEitherStallRule(t *testing.T) {
	app := newSwitchable(t)
	app.healthy.Store(true)
	failing, _ := run(t, health.Config{Liveness: app.probe, Period: 5 * time.Millisecond, Timeout: waitLimit, StallTimeout: outlasted})
	var polls atomic.Int64
	idle, _ := run(t, health.Config{StallTimeout: outlasted, Activity: func() (health.Activity, bool) {
		polls.Add(1)
		return health.Activity{}, true
	}})
	eventually(t, failing.Live)
	began := time.Now()
	app.healthy.Store(false)
	idle.Enter(drain.Stopping)
	eventually(t, func() bool { return !failing.Live() && polls.Load() > 1 })
	pause(t)

	for rule, monitor := range map[string]*health.Monitor{"liveness": failing, "idle": idle} {
		eventually(t, func() bool { return monitor.Stall(time.Time{}) != nil })
		// However slowly the test runs, the evidence is no more than the time that was left beside the pause.
		assert.Less(t, monitor.Stall(time.Time{}).Seconds, (time.Since(began) - outlasted).Seconds(), rule)
	}
}

func TestAProbeThatAPauseOutlastsIsNoFailure(t *testing.T) {
	asked, resumed := make(chan struct{}, 1), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		asked <- struct{}{}
		<-resumed
	}))
	defer server.Close()
	_, logs := run(t, health.Config{Liveness: newProbe(t, server.URL, health.ProbeOptions{}), Period: time.Hour, Timeout: outlasted})
	<-asked
	pause(t)
	close(resumed)
	eventually(t, func() bool { return logs.Len() > 0 })
	assert.Equal(t, "liveness passes", logs.All()[0].Message)
}
