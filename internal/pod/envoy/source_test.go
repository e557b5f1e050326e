package envoy_test

import (
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy"
)

func TestABadURLIsRefusedWithItsCauseAndNoSecret(t *testing.T) {
	for adminURL, cause := range map[string]string{
		"":                             "not an http:// or https:// URL",
		"127.0.0.1:9901":               "not an http:// or https:// URL",
		"localhost:9901":               "not an http:// or https:// URL",
		"http://127.0.0.1:9901\n":      "not an http:// or https:// URL",
		"http://:9901":                 "names no host",
		"http://127.0.0.1:99010":       "port outside",
		"http://127.0.0.1:0":           "port outside",
		"http://me:secret@127.0.0.1":   "cannot have a user",
		"http://127.0.0.1:9901?secret": "a query",
	} {
		_, err := envoy.New(adminURL, drain.Budget{}, 0, nil)
		require.ErrorContains(t, err, cause, adminURL)
		assert.Contains(t, err.Error(), "such as http://127.0.0.1:9901")
		assert.NotRegexp(t, "secret|\n", err.Error())
	}
}

func TestEachRequestArrivesOnceAndIsInFlightUntilAnswered(t *testing.T) {
	p := newPod(t, setup{}).drain()
	assert.Equal(t, drain.Load{Open: true}, p.settled(), "reading Envoy is not traffic")

	for range 3 {
		require.Equal(t, http.StatusOK, p.get("ingress", "/", "iOS"))
	}
	quick := p.settled()
	assert.EqualValues(t, 3, quick.Arrivals)

	go p.get("ingress", "/slow", "")
	busy := p.await(func(load drain.Load) bool { return load.InFlight == 1 && load.Arrivals == 4 })
	assert.True(t, busy.LastArrival.After(quick.LastArrival))
	assert.Equal(t, drain.Counters{Served: 3, Cut: 1, Total: 3}, p.source.Counters())

	p.finish <- http.StatusOK
	p.await(func(load drain.Load) bool { return load.InFlight == 0 })
	done := p.settled()
	assert.Equal(t, busy.LastArrival, done.LastArrival)
	assert.True(t, done.LastCompletion.After(busy.LastArrival))
	assert.True(t, done.LastResponse.After(busy.LastArrival))
	assert.Equal(t, drain.Counters{Served: 4, Total: 4}, p.source.Counters())
}

func TestProbesAreNotTraffic(t *testing.T) {
	p := newPod(t, setup{listeners: []string{
		ingress,
		listener("probes", 8081, "", manager("uncounted_probes", "")),
		listener("egress", 8082, "stat_prefix: uncounted_egress,", tcpProxy),
	}}).drain()
	for range 20 {
		require.Equal(t, http.StatusServiceUnavailable, p.get("ingress", "/healthz", "kube-probe/1.34"))
		require.Equal(t, http.StatusOK, p.get("probes", "/live", "kube-probe/1.34"))
		require.Equal(t, http.StatusOK, p.get("egress", "/", ""))
		conn, err := net.Dial("tcp", p.envoy.Load().Address("ingress"))
		require.NoError(t, err)
		conn.Close()
	}
	load := p.settled()
	assert.Zero(t, load.Arrivals)
	assert.Zero(t, load.LastArrival)
	assert.Zero(t, load.LastResponse)
}

func TestAServerErrorIsNoSignOfLifeAndAfterCloseIsALostRequest(t *testing.T) {
	p := newPod(t, setup{}).drain()
	go p.get("ingress", "/slow", "")
	p.await(func(load drain.Load) bool { return load.InFlight == 1 })
	p.source.Close()
	p.finish <- http.StatusServiceUnavailable
	assert.Zero(t, p.settled().LastResponse)
	assert.Equal(t, drain.Counters{Cut: 1, ServerErrors: 1, Total: 1}, p.source.Counters())
}

func TestStreamsHoldUpADrainUntilTheyAreToBeEnded(t *testing.T) {
	p := newPod(t, setup{listeners: []string{ingress, listener("tcp", 5432, "", tcpProxy)}}).drain()
	socket, _, err := websocket.Dial(t.Context(), "ws://"+p.envoy.Load().Address("ingress")+"/ws", nil) //nolint:bodyclose // The library closes it.
	require.NoError(t, err)
	defer socket.CloseNow() //nolint:errcheck // Only tidying up.
	for _, name := range []string{"tcp", "ingress"} {
		conn, err := net.Dial("tcp", p.envoy.Load().Address(name))
		require.NoError(t, err)
		defer conn.Close()
	}
	p.await(func(load drain.Load) bool { return load.Streams == 2 && load.Arrivals == 2 })

	p.source.EndStreams(time.Hour)
	assert.Equal(t, 2, p.settled().Streams, "an idle HTTP connection is no stream")
	p.source.EndStreams(0)
	assert.Zero(t, p.source.Load().Streams)
	assert.Equal(t, drain.Counters{Observed: drain.ObservedConnections, StreamsCut: 2}, p.source.Counters())
	p.source.Resume()
	assert.Equal(t, 2, p.source.Load().Streams)
}

func TestARequestAfterCloseMustBeFollowedBySilence(t *testing.T) {
	p := newPod(t, setup{}).drain()
	p.source.Close()
	assert.Zero(t, p.settled().Closing)
	p.get("ingress", "/", "")
	p.await(func(load drain.Load) bool { return load.Arrivals == 1 && load.Closing == 1 })
	load := p.await(func(load drain.Load) bool { return load.Closing == 0 })
	assert.GreaterOrEqual(t, time.Since(load.LastArrival), time.Second)
}

func TestEnvoyIsHealthyAgainOnlyWhenTheLifecycleEndsUpResumed(t *testing.T) {
	p := newPod(t, setup{}).run()
	p.await(func(drain.Load) bool { return true })
	assert.Zero(t, p.count("/healthcheck/fail"))

	p.source.Retire()
	p.source.Retire()
	p.awaitFailing(true)
	for _, next := range []func(){p.source.Hold, p.source.Retire} {
		p.source.Resume()
		p.awaitReadings(2)
		next()
		p.settled()
	}
	assert.Zero(t, p.count("/healthcheck/ok"))

	p.source.Resume()
	p.awaitFailing(false)
	p.source.Hold()
	p.awaitFailing(true)
}

func TestEnvoyStaysHealthyForTheUnreadyDelayOrUntilTheDrainIsOver(t *testing.T) {
	for name, end := range map[string]func(drain.Traffic){"Close": drain.Traffic.Close, "Hold": drain.Traffic.Hold} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, setup{unreadyDelay: time.Hour}).drain()
			p.awaitReadings(2)
			assert.Equal(t, http.StatusOK, p.get("ingress", "/healthz", ""))
			end(p.source)
			p.awaitFailing(true)
		})
	}
	t.Run("the delay passes", func(t *testing.T) {
		const delay = 300 * time.Millisecond
		p := newPod(t, setup{unreadyDelay: delay})
		began := time.Now()
		p.drain().awaitFailing(true)
		assert.GreaterOrEqual(t, time.Since(began), delay)
	})
}

func TestAnEnvoyThatRestartsDuringADrainIsFailedAgain(t *testing.T) {
	p := newPod(t, setup{}).drain()
	for range 3 {
		p.get("ingress", "/", "")
	}
	before := p.settled()
	p.startEnvoy()
	p.awaitFailing(true)
	after := p.settled()
	assert.Equal(t, before.Arrivals, after.Arrivals, "the count never falls")
	assert.True(t, after.LastArrival.After(before.LastArrival), "a restart may have hidden arrivals")

	p.get("ingress", "/", "")
	assert.Equal(t, before.Arrivals+1, p.settled().Arrivals)
}

func TestAnEnvoyThatAnEarlierSidecarLeftFailingIsRestored(t *testing.T) {
	p := newPod(t, setup{})
	response, err := p.admin.Client().Post(p.admin.URL+"/healthcheck/fail", "", nil)
	require.NoError(t, err)
	response.Body.Close()
	require.True(t, p.envoy.Load().Failing())
	p.run().awaitFailing(false)
}

func TestRequestsFromBeforeTheFirstReadingAreARecentArrivalOfUnknownRhythm(t *testing.T) {
	p := newPod(t, setup{})
	for range 20 {
		p.get("ingress", "/", "")
	}
	started := time.Now()
	load := p.drain().settled()
	assert.EqualValues(t, 1, load.Arrivals)
	assert.True(t, load.LastArrival.After(started))
	assert.EqualValues(t, 20, p.source.Counters().Total)
}
