package envoy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func answer(status int, body string) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func hang(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

func TestAFaultyEnvoyIsUnreadableUntilItRecovers(t *testing.T) {
	for name, test := range map[string]struct {
		path   string
		fault  func(http.ResponseWriter, *http.Request, http.Handler)
		reason string
	}{
		"an error":         {"/stats", answer(500, ""), "/stats failed (status 500)"},
		"a redirect":       {"/stats", answer(302, ""), "status 302"},
		"another program":  {"/", answer(200, "<html>"), "not Envoy's JSON"},
		"half a reply":     {"/stats", answer(200, `{"stats":[{"name":"server.live","value":0}`), "not Envoy's JSON"},
		"an endless reply": {"/stats", answer(200, strings.Repeat(" ", 9<<20)), "over 8 MiB"},
		"no statistics":    {"/stats", answer(200, `{"stats":[]}`), "only 0 of Envoy's 1 listeners"},
		"no listeners yet": {"/listeners", answer(200, "{}"), "no active listener"},
		"no answer":        {"/stats", hang, "no answer in 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, setup{}).drain()
			p.spoil(test.path, test.fault)
			p.awaitUnreadable(test.reason)
			assert.NotContains(t, p.source.Load().Unreadable, "filter", "queries stay out of logs")
			p.fault.Store(nil)
			p.await(func(drain.Load) bool { return true })
			assert.NotZero(t, p.logs.FilterMessageSnippet("Envoy cannot be read").Len())
		})
	}
}

func TestAHiddenStatisticIsNotZero(t *testing.T) {
	for hide, reason := range map[string]string{
		"http.":                                  "http.ingress.http.downstream_rq_total is missing",
		"http.second.":                           "http.second.downstream_rq_total is missing",
		"http.second.downstream_rq_active":       "http.second.downstream_rq_active is missing",
		"http.second.downstream_cx_tx":           "http.second.downstream_cx_tx_bytes_buffered is missing",
		"http.second.tracing":                    "http.second.tracing.health_check is missing",
		"listener.":                              "only 0 of Envoy's 3 listeners",
		"listener.0.0.0.0_5432":                  "only 2 of Envoy's 3 listeners",
		"listener.0.0.0.0_5432.downstream_cx_ac": "listener.0.0.0.0_5432.downstream_cx_active is missing",
	} {
		t.Run(hide, func(t *testing.T) {
			p := newPod(t, setup{hide: hide, listeners: []string{
				ingress, listener("second", 8443, "", manager("second", "")), listener("tcp", 5432, "", tcpProxy),
			}}).run()
			p.awaitUnreadable(reason)
			p.awaitUnreadable("stats_matcher")
		})
	}
}

func TestAnEnvoyWithNothingToCountIsUnreadable(t *testing.T) {
	p := newPod(t, setup{listeners: []string{listener("tcp", 5432, "stat_prefix: uncounted,", tcpProxy)}}).run()
	p.awaitUnreadable("rename the one that carries the pod's traffic")
}

func TestAnEnvoyThatRefusesToFailIsUnreadable(t *testing.T) {
	p := newPod(t, setup{})
	p.spoil("/healthcheck", answer(403, ""))
	p.run().source.Retire()
	p.awaitUnreadable("/healthcheck/fail failed (status 403)")
	p.fault.Store(nil)
	p.awaitFailing(true)
}

func TestAnEnvoyThatHasGoneIsUnreadableAndItsRequestsAreCut(t *testing.T) {
	p := newPod(t, setup{}).drain()
	go p.get("ingress", "/slow", "")
	p.await(func(load drain.Load) bool { return load.InFlight == 1 })
	p.spoil("/", func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	p.awaitUnreadable("check --envoy-admin")
	load := p.source.Load()
	assert.True(t, load.Open, "a drain is skipped for traffic that never opened")
	assert.Zero(t, load.InFlight, "there is nothing left to wait for")
	assert.EqualValues(t, 1, p.source.Counters().Cut)
}

func TestTrafficIsOpenAndUnreadableBeforeTheFirstReading(t *testing.T) {
	load := newPod(t, setup{}).source.Load()
	assert.True(t, load.Open)
	assert.NotEmpty(t, load.Unreadable)
}

func TestAReadingGoesStaleWhileTheNextIsAwaited(t *testing.T) {
	p := newPod(t, setup{}).drain()
	p.spoil("/stats", hang)
	p.awaitUnreadable("takes over 1s")
}

func TestAReadingBegunBeforeAStepOfTheDrainCannotEndIt(t *testing.T) {
	steps := []func(drain.Traffic){drain.Traffic.Retire, drain.Traffic.Hold, drain.Traffic.Close}
	for i, name := range []string{"Retire", "Hold", "Close"} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, setup{}).run()
			for _, earlier := range steps[:i] {
				earlier(p.source)
			}
			p.await(func(drain.Load) bool { return true })

			// Each reading is taken at once, and delivered when the test says.
			taken, deliver := make(chan struct{}, 16), make(chan struct{})
			p.spoil("/stats", func(w http.ResponseWriter, r *http.Request, admin http.Handler) {
				reply := httptest.NewRecorder()
				admin.ServeHTTP(reply, r)
				taken <- struct{}{}
				select {
				case <-deliver:
					fmt.Fprint(w, reply.Body)
				case <-r.Context().Done():
				}
			})
			<-taken
			go p.get("ingress", "/slow", "")
			steps[i](p.source)
			require.NotEmpty(t, p.source.Load().Unreadable)
			deliver <- struct{}{}
			<-taken
			require.NotEmpty(t, p.source.Load().Unreadable, "the idle reading has come in, and is void")

			p.fault.Store(nil)
			close(deliver)
			p.await(func(load drain.Load) bool { return load.InFlight == 1 })
		})
	}
}
