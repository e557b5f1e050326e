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

func TestEachProbeKeepsItsOwnPeriodUntilADrain(t *testing.T) {
	var live, ready atomic.Int32
	counting := func(count *atomic.Int32) *health.Probe {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { count.Add(1) }))
		t.Cleanup(server.Close)
		return newProbe(t, server.URL, health.ProbeOptions{})
	}
	monitor, _ := run(t, health.Config{Liveness: counting(&live), Readiness: counting(&ready), Period: time.Millisecond, LivenessPeriod: time.Hour, Timeout: waitLimit})
	eventually(t, func() bool { return monitor.Live() && ready.Load() > 20 })
	assert.EqualValues(t, 1, live.Load())

	monitor.Enter(drain.Draining)
	eventually(t, func() bool { return live.Load() > 2 })
}
