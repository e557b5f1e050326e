package envoy_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// failCall makes a gRPC call that the app breaks off, and that Envoy therefore answers itself.
func (p *pod) failCall() {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodPost, "http://"+p.envoy.Load().Address("ingress")+"/abort", nil)
	require.NoError(p.t, err)
	request.Header.Set("Content-Type", "application/grpc")
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(p.t, err)
	response.Body.Close()
	require.Equal(p.t, http.StatusOK, response.StatusCode)
}

func TestAResponseThatEnvoyHasNotSentHoldsUpTheDrain(t *testing.T) {
	for gauge, ifLeft := range map[string]drain.Counters{
		"http.ingress.http.downstream_cx_tx_bytes_buffered": {Cut: 1, Total: 1},
		"http2.pending_send_bytes":                          {Served: 1, Unsure: true, Total: 1},
	} {
		t.Run(gauge, func(t *testing.T) {
			p := newPod(t, setup{}).drain()
			p.get("ingress", "/", "")
			p.settled()
			p.envoy.Load().Adjust(gauge, 4096)
			p.awaitReadings(1)
			assert.Equal(t, 1, p.source.Load().InFlight)
			assert.Equal(t, ifLeft, p.source.Counters())

			p.envoy.Load().Adjust(gauge, -4096)
			p.settled()
			assert.Equal(t, drain.Counters{Served: 1, Total: 1}, p.source.Counters())
		})
	}
}

func TestEnvoysOwnRepliesAreNoSignOfLife(t *testing.T) {
	p := newPod(t, setup{}).drain()
	p.failCall()
	assert.Zero(t, p.settled().LastResponse)

	p.get("ingress", "/", "")
	alive := p.settled().LastResponse
	require.NotZero(t, alive)

	// A reply for which no cluster was asked, such as a redirect, and the app's own call to another service.
	p.envoy.Load().Adjust("http.ingress.http.downstream_rq_completed", 1)
	for _, stat := range []string{"membership_total", "upstream_rq_completed"} {
		p.envoy.Load().Adjust("cluster.uncounted_db."+stat, 1)
	}
	p.failCall()
	assert.Equal(t, alive, p.settled().LastResponse)
}

func TestAGRPCCallThatEnvoyFailsAfterCloseIsLost(t *testing.T) {
	for hide, want := range map[string]drain.Counters{
		"":         {Cut: 1, ServerErrors: 1, Total: 1},
		"cluster.": {Served: 1, Unsure: true, Total: 1},
	} {
		t.Run("hiding "+hide, func(t *testing.T) {
			p := newPod(t, setup{hide: hide}).drain()
			p.source.Close()
			p.failCall()
			p.settled()
			assert.Equal(t, want, p.source.Counters())
		})
	}
}

func TestAnAppWhoseClusterIsHiddenStillShowsSignsOfLife(t *testing.T) {
	p := newPod(t, setup{hide: "cluster.app."})
	for _, stat := range []string{"cluster_manager.active_clusters", "cluster.xds.membership_total", "cluster.xds.upstream_rq_completed"} {
		p.envoy.Load().Adjust(stat, 1)
	}
	before := p.drain().settled()
	p.get("ingress", "/", "")
	assert.True(t, p.settled().LastResponse.After(before.LastResponse))
}

func TestAResponseThatEnvoyGivesUpOnLeavesTheReportUnsure(t *testing.T) {
	const buffered, timeouts = "http.ingress.http.downstream_cx_tx_bytes_buffered", "http.ingress.http.downstream_cx_delayed_close_timeout"
	p := newPod(t, setup{}).drain()
	p.envoy.Load().Adjust(timeouts, 1)
	p.settled()
	assert.Zero(t, p.source.Counters(), "that client had everything, and was only slow to hang up")

	p.envoy.Load().Adjust(buffered, 1)
	p.awaitReadings(1)
	p.envoy.Load().Adjust(timeouts, 1)
	p.envoy.Load().Adjust(buffered, -1)
	p.settled()
	assert.Equal(t, drain.Counters{Unsure: true}, p.source.Counters())
}
