package envoy_test

import (
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

// deleteUnderLoad deletes the pod under one slow request, four keep-alive clients, and probes that never stop.
// Each client leaves when its connection is closed, as if its next one were routed elsewhere.
func (p *pod) deleteUnderLoad() (lost int64) {
	var clients, warm, probes sync.WaitGroup
	var losses atomic.Int64
	count := func(status int) {
		if status != http.StatusOK {
			losses.Add(1)
		}
	}
	for range 4 {
		warm.Add(1)
		clients.Go(func() {
			transport, warmed := &http.Transport{}, sync.OnceFunc(warm.Done)
			defer warmed()
			for sent, closed := 0, false; !closed && sent < 1000; sent++ {
				request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodPost, p.ingress+"/echo?delay=100ms", strings.NewReader("work"))
				var status int
				status, closed = exchange(transport, request)
				count(status)
				if sent == 20 {
					warmed()
				}
			}
		})
	}
	probes.Go(func() {
		for send(p.t, http.MethodGet, p.ingress+"/healthz") != 0 {
			time.Sleep(100 * time.Millisecond)
		}
	})
	warm.Wait()
	clients.Go(func() { count(send(p.t, http.MethodPost, p.ingress+"/echo?delay=8s")) })
	p.app.await("msg", "slow request started")
	p.delete()
	clients.Wait()
	probes.Wait()
	return losses.Load()
}

func TestWithoutShutdownproxyEveryClientLosesARequest(t *testing.T) {
	assert.EqualValues(t, 5, startPod(t, "").deleteUnderLoad())
}

func TestTheExampleLosesNothingAndProbesDoNotHoldItUp(t *testing.T) {
	p := startPod(t, "")
	p.startSidecar()
	assert.Zero(t, p.deleteUnderLoad())

	report := p.sidecar.await("msg", "shutdown report")
	assert.Equal(t, "clean", report["outcome"])
	assert.Positive(t, report["requests_served"])
	assert.Less(t, report["drain_seconds"], 24.0, "that is the drain limit")
	assert.Zero(t, p.app.await("msg", "app signalled")["in_flight"])
	assert.Zero(t, p.sidecar.Wait())
	assert.NotContains(t, p.sidecar.Output(), "Envoy's drain time")
}

func TestAnEnvoyThatCannotBeReadGetsTheWholeDrainLimit(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		bootstrap string
		signal    syscall.Signal
		reason    string
	}{
		"gone":   {signal: syscall.SIGKILL, reason: "check --envoy-admin"},
		"frozen": {signal: syscall.SIGSTOP, reason: "no answer in 2s"},
		"hiding": {bootstrap: "stats_config: {stats_matcher: {exclusion_list: {patterns: [{prefix: http.}]}}}", reason: "stats_matcher"},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPod(t, test.bootstrap)
			p.startSidecar("--max-wait=8s", "--min-wait=1s")
			if test.signal != 0 {
				p.sidecar.await("msg", "reading Envoy's statistics")
				p.envoy.Signal(test.signal)
			}
			var hooks sync.WaitGroup
			for name := range p.containers {
				hooks.Go(func() { p.hook(name) })
			}
			hooks.Wait()
			p.sidecar.stop()

			report := p.sidecar.await("msg", "shutdown report")
			assert.GreaterOrEqual(t, report["drain_seconds"], 8.0)
			assert.Contains(t, report["advice"], test.reason)
		})
	}
}

func TestEnvoyIsHealthyAgainAfterOneContainerRestarts(t *testing.T) {
	p := startPod(t, "")
	quick := []string{"--min-wait=0s", "--stop-timeout=3s"}
	p.startSidecar(quick...)
	awaitStatus(t, p.ingress+"/healthz", http.StatusOK)

	p.hook("app")
	assert.Equal(t, http.StatusServiceUnavailable, send(t, http.MethodGet, p.ingress+"/healthz"))
	awaitStatus(t, p.ingress+"/healthz", http.StatusOK)

	p.hook("shutdownproxy")
	p.sidecar.stop()
	assert.Equal(t, http.StatusServiceUnavailable, send(t, http.MethodGet, p.ingress+"/healthz"))
	p.startSidecar(quick...)
	awaitStatus(t, p.ingress+"/healthz", http.StatusOK)
}

func TestEnvoyPassesItsHealthChecksForTheUnreadyDelay(t *testing.T) {
	p := startPod(t, "")
	p.startSidecar("--unready-delay=2s", "--min-wait=4s")
	began := time.Now()
	var hook sync.WaitGroup
	defer hook.Wait()
	hook.Go(func() { p.hook("app") })
	awaitStatus(t, p.ingress+"/healthz", http.StatusServiceUnavailable)
	assert.GreaterOrEqual(t, time.Since(began), 2*time.Second)
}

func TestEnvoysDefaultDrainTimeGetsAWarning(t *testing.T) {
	p := startPod(t, "", "--drain-time-s", "600")
	p.startSidecar()
	assert.Equal(t, "warn", p.sidecar.await("msg", "Envoy's drain time")["level"])
}

func TestABadAdminURLIsRefusedAtStartUp(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), product.Binary(t), "sidecar", "--admin="+testport.Address(t), "--hook-token=none", "--envoy-admin=127.0.0.1:9901")
	output, err := cmd.CombinedOutput()
	require.Error(t, err)
	assert.Equal(t, 2, cmd.ProcessState.ExitCode())
	assert.Contains(t, string(output), "such as http://127.0.0.1:9901")
}
