package proxy_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

type counts struct{ served, cut, streamsClosed, streamsCut uint64 }

func countsOf(counters drain.Counters) counts {
	return counts{counters.Served, counters.Cut, counters.StreamsClosed, counters.StreamsCut}
}

// expectCounts waits, since an acknowledgement may be delayed.
func (r *rig) expectCounts(want counts) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) { assert.Equal(t, want, countsOf(r.Counters())) }, testTimeout, time.Millisecond)
}

func h2Reset(stream uint32, code http2.ErrCode) string {
	return frames(func(f *http2.Framer) error { return f.WriteRSTStream(stream, code) })
}

func h2Event(stream uint32, text string) string {
	return frames(func(f *http2.Framer) error { return f.WriteData(stream, false, []byte(text)) })
}

var h2EventsOK = h2Headers(1, false, ":status", "200", "content-type", "text/event-stream")

func TestEveryLossInADrainIsCountedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(*rig)
		want   counts
	}{
		"the relay's own 503": {func(r *rig) {
			for range 40 {
				r.dial().send("GET / HTTP/1.1\r\nA: " + strings.Repeat("x", 200<<10))
			}
			r.eventually("refusals", func() bool { return r.Stats().Problems["buffer_limit"] > 0 })
		}, counts{cut: 40}},
		"its own 400": {func(r *rig) {
			client := r.dial()
			client.send("POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n")
			client.expectStatus(400)
		}, counts{cut: 1}},
		"its own 502": {func(r *rig) {
			r.appPort.Close()
			client := r.dial()
			client.send(post + get)
			client.expectStatus(502)
		}, counts{cut: 2}},
		"a panic": {func(r *rig) {
			client := r.dial()
			client.send("GET /bug HTTP/1.1\r\n\r\n")
			client.expectReset("")
			r.logs.TakeAll()
		}, counts{cut: 1}},
		"requests behind the last response": {func(r *rig) {
			client, app := r.open(get)
			r.Age(2 * time.Second)
			app.send(okay[:len(okay)-1])
			client.expect(okayLast[:len(okayLast)-1])
			client.send(post + get[:9])
			app.send("k")
			client.expectEnd("k")
			client.send(get[9:] + post)
		}, counts{served: 1, cut: 3}},
		"requests behind the app's own close": {func(r *rig) {
			client, app := r.open(get + get)
			app.send(okayLast)
			app.Close()
			client.expectEnd(okayLast)
		}, counts{served: 1, cut: 1}},
		"a half-closed client that still waits": {func(r *rig) {
			client, app := r.open(get)
			client.halfClose()
			app.expectEnd("")
			app.Close()
			client.expectEnd("")
		}, counts{cut: 1}},
		"a client that had gone": {func(r *rig) {
			client, app := r.open(get)
			client.Close()
			app.expectEnd("")
			app.Close()
			r.eventually("its end", func() bool { return r.Stats().Abandoned == 1 })
		}, counts{}},
		"an answer to a client that had gone": {func(r *rig) {
			client, app := r.open(get)
			client.Close()
			app.expectEnd("")
			app.send(okay)
			r.eventually("its end", func() bool { return r.Stats().Abandoned == 1 })
		}, counts{}},
		"a stream that the app refuses": {func(r *rig) {
			client, app := r.http2()
			client.tell(app, h2Get(3))
			app.send(h2Reset(1, http2.ErrCodeRefusedStream) + h2GoAway(1))
			r.await("both", func(load drain.Load) bool { return load.InFlight == 0 })
		}, counts{cut: 2}},
		"a WebSocket in the middle of a message": {func(r *rig) {
			client, app := r.websocket()
			app.tell(client, "\x01\x01a")
			r.endStreamsNow()
		}, counts{served: 1, streamsCut: 1}},
		"a WebSocket whose app dies in a message": {func(r *rig) {
			client, app := r.websocket()
			app.tell(client, "\x81\x02a")
			app.Close()
			client.expectEnd("")
		}, counts{served: 1, streamsCut: 1}},
		"a WebSocket that its client leaves": {func(r *rig) {
			client, app := r.websocket()
			client.halfClose()
			app.expectEnd("")
			app.Close()
			client.expectEnd("")
		}, counts{served: 1}},
		"an event stream whose app dies in an event": {func(r *rig) {
			client, app := r.open(get)
			app.tell(client, eventsOK+"4\r\ndata\r\n")
			app.Close()
			client.expectEnd("")
		}, counts{streamsCut: 1}},
		"an opaque stream that the app resets": {func(r *rig) {
			client, app := r.open("\x16")
			app.reset()
			client.expectReset("")
		}, counts{streamsCut: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{Probes: []proxy.Probe{{Path: "/bug", Passes: func() bool { panic("a bug") }}}})
			r.Retire()
			c.happen(r)
			r.Close()
			r.expectCounts(c.want)
		})
	}
}

func TestEachUndeliveredResponseIsCutAndEachDeliveredOneServed(t *testing.T) {
	const responses, size = 60, 10_000
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	r.Retire()
	client.expect(h2Warning)
	var answers strings.Builder
	for i := range uint32(responses) {
		if i > 0 {
			client.tell(app, h2Get(2*i+1))
		}
		answers.WriteString(h2OK(2*i+1, false) + frames(func(f *http2.Framer) error { return f.WriteData(2*i+1, true, make([]byte, size)) }))
	}
	app.send(answers.String())
	r.await("the responses", func(load drain.Load) bool { return load.InFlight == 0 })
	r.Close()
	counters := r.Counters()
	assert.EqualValues(t, responses, counters.Served+counters.Cut)
	assert.Greater(t, counters.Cut, uint64(responses/2), "a socket that is not read takes 128 KB")
	client.expect(answers.String())
	r.expectCounts(counts{served: responses})
}

func TestAStreamedAnswerToAPOSTIsARequestAndLooksBrokenIfItIsBrokenOff(t *testing.T) {
	r := newRig(t, proxy.Config{})
	finite, finitesApp := r.open(post)
	endless, endlessApp := r.open(post)
	finitesApp.tell(finite, eventsOK+"9\r\ndata: a\n\n\r\n")
	endlessApp.tell(endless, eventsOK+"9\r\ndata: a\n\n\r\n")
	multiplexed, multiplexedApp := r.open(h2Preface + h2Settings + h2Headers(1, true, ":method", "POST", ":path", "/"))
	multiplexedApp.tell(multiplexed, h2Settings+h2EventsOK)
	r.endStreamsNow()
	assert.Equal(t, [2]int{3, 0}, [2]int{r.Load().InFlight, r.Load().Streams})
	finitesApp.tell(finite, "9\r\ndata: b\n\n\r\n0\r\n\r\n")

	r.CutEndless()
	endless.expectReset("")
	multiplexed.expectEnd(h2Warning + h2GoAway(1))
	r.expectCounts(counts{served: 1, cut: 2})
}

func TestCuttingFreesTheAppOfWhatMayNeverEndAndOfNothingElse(t *testing.T) {
	r := newRig(t, proxy.Config{})
	var freed []*peer
	for _, response := range []string{chunkedOK, "HTTP/1.0 200 OK\r\n\r\n", eventsOK + "4\r\ndata\r\n"} {
		client, app := r.open(get)
		app.tell(client, response)
		freed = append(freed, app)
	}
	client, app := r.websocket()
	app.tell(client, "\x01\x01a")
	unanswered, unanswersApp := r.open(get)
	sized, sizedApp := r.open(get)
	sizedApp.tell(sized, okay[:len(okay)-1])
	r.endStreamsNow()
	r.CutEndless()

	for _, app := range append(freed, app) {
		_, err := io.ReadAll(app)
		assert.False(t, isTimeout(err))
	}
	unanswersApp.send(okay)
	unanswered.expectEnd(okayLast)
	sizedApp.tell(sized, "k")
	r.expectCounts(counts{served: 2, cut: 2, streamsCut: 2})
}

func isTimeout(err error) bool {
	timeout, is := err.(interface{ Timeout() bool })
	return is && timeout.Timeout()
}

func TestAnEventStreamOverHTTP2EndsAfterAWholeEvent(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	app.tell(client, h2EventsOK+h2Event(1, "data: a"))
	r.endStreamsNow()
	client.expect(h2Warning)
	client.send(h2Ack)
	r.Age(time.Minute)
	client.expectSilence()
	app.send(h2Event(1, "\n\n"))
	client.expectEnd(h2Event(1, "\n\n") + frames(func(f *http2.Framer) error { return f.WriteData(1, true, nil) }) + h2GoAway(1))
	r.expectCounts(counts{streamsClosed: 1})
}

func TestAReportSaysWhenRequestsCouldNotBeSeen(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.websocket()
	r.Retire()
	assert.Empty(t, r.Counters().Observed)
	r.open("\x16")
	assert.Equal(t, drain.ObservedConnections, r.Counters().Observed)
}

func TestOnlyAConnectionThatBringsARequestIsTheLastConnection(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.idle()
	made := r.Load().LastConnection
	r.dial()
	r.open("GET / HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\n\r\n")
	client.tell(app, get)
	assert.False(t, made.IsZero())
	assert.Equal(t, made, r.Load().LastConnection)
	assert.True(t, r.Load().LastArrival.After(made))
}

func TestBalancersHealthChecksAreNoArrivals(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.open("GET /up HTTP/1.1\r\nUser-Agent: Microsoft-Azure-Application-LB/AGC\r\n\r\n")
	call := func(stream uint32, path, userAgent string) string {
		return h2Headers(stream, true, ":method", "POST", ":path", path, "content-type", "application/grpc", "user-agent", userAgent)
	}
	client, app := r.open(h2Preface + call(1, "/AWS.ALB/healthcheck", "") + call(3, "/own.Health/Up", "ELB-HealthChecker/2.0") +
		call(5, "/grpc.health.v1.Health/Check", "grpc-java"))
	assert.Zero(t, r.Load().Arrivals)
	client.tell(app, call(7, "/shop.Cart/Add", "grpc-java"))
	assert.EqualValues(t, 1, r.Load().Arrivals)
}

func TestAProbesPathIsAnsweredOnlyOnItsOwnRoute(t *testing.T) {
	const request = "GET /health HTTP/1.1\r\n\r\n"
	r := newRig(t, proxy.Config{Probes: []proxy.Probe{{Path: "/health", Port: 1, Passes: func() bool { return false }}}})
	r.Retire()
	r.open(request)
	assert.Equal(t, 1, r.Load().InFlight)
}

func TestAStreamThatTheAppEndsIsCutIfItsEndNeverArrives(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open("\x16")
	r.Retire()
	app.send(unread)
	app.Close()
	r.Close()
	r.awaitUndelivered()
	r.eventually("the app's end", func() bool { r.Age(time.Second); return r.Load().Streams == 0 })
	r.expectCounts(counts{streamsCut: 1})
	client.expectEnd(unread)
	r.expectCounts(counts{})
}

func TestAClientThatLeavesWhileItsRequestWaitsForTheAppHasLostNothing(t *testing.T) {
	r := newRig(t, proxy.Config{RestartWait: time.Hour})
	r.Hold()
	client := r.dial()
	client.send(post)
	r.awaitBuffered()
	client.Close()
	r.appPort.Close()
	r.Age(time.Hour)
	r.eventually("its end", func() bool { return r.Stats().Abandoned == 1 })
	assert.Zero(t, r.Stats().Cut)
}
