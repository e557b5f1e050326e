package health_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
)

func TestFailingNeedsAPassAndThenTwoFailuresInARow(t *testing.T) {
	asked := make(chan chan int)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := make(chan int)
		select {
		case asked <- status:
		case <-r.Context().Done():
			return
		}
		select {
		case code := <-status:
			w.WriteHeader(code)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	monitor, _ := run(t, health.Config{Liveness: newProbe(t, server.URL, health.ProbeOptions{}), Period: time.Millisecond, Timeout: waitLimit})
	waiting := <-asked
	failingAfter := func(statuses ...int) bool {
		for _, status := range statuses {
			waiting <- status
			waiting = <-asked
		}
		since, answered := monitor.Failing()
		assert.Equal(t, !since.IsZero(), answered)
		return answered
	}
	assert.False(t, failingAfter(500, 500), "it is still starting")
	assert.False(t, failingAfter(200, 500))
	assert.False(t, failingAfter(200, 500))
	assert.True(t, failingAfter(500))
	monitor.Enter(drain.Draining)
	assert.True(t, failingAfter())
	assert.False(t, failingAfter(200))
	assert.True(t, failingAfter(500, 500))
	monitor.Enter(drain.Stopping)
	assert.False(t, failingAfter())
}

func TestTimeoutsAreFailuresButNoAnswers(t *testing.T) {
	var hung atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if hung.Load() {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	monitor, _ := run(t, health.Config{Liveness: newProbe(t, server.URL, health.ProbeOptions{}), Period: time.Millisecond, Timeout: 50 * time.Millisecond})
	eventually(t, monitor.Live)
	hung.Store(true)
	eventually(t, func() bool { since, _ := monitor.Failing(); return !since.IsZero() })
	_, answered := monitor.Failing()
	assert.False(t, answered)
}
