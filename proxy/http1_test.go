package proxy_test

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

func (p *peer) expectStatus(status int) {
	p.t.Helper()
	got := p.readToEOF()
	assert.True(p.t, strings.HasPrefix(got, fmt.Sprint("HTTP/1.1 ", status, " ")), got)
	assert.Contains(p.t, got, "\r\nConnection: close\r\n")
}

func TestARequestCostsNoAllocationAndAnIdleConnectionNoBuffer(t *testing.T) {
	r := newRig(t, proxy.Config{UpstreamIdle: time.Hour, Probes: []proxy.Probe{{Path: "/healthz"}}})
	client, app := r.idle()
	request := []byte("POST /a HTTP/1.1\r\nConnection: keep-alive\r\nAuthorization: Bearer x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n")
	response, scratch := []byte(okay), make([]byte, 1024)
	var before, after runtime.MemStats
	const requests = 2000
	runtime.ReadMemStats(&before)
	for range requests {
		_, _ = client.Write(request)
		_, _ = io.ReadFull(app.TCPConn, scratch[:len(request)])
		_, _ = app.Write(response)
		_, _ = io.ReadFull(client.TCPConn, scratch[:len(response)])
	}
	runtime.ReadMemStats(&after)
	assert.EqualValues(t, requests+1, r.Stats().Served)
	assert.LessOrEqual(t, proxy.LinkSize, uintptr(416), "the allocator's next size is 448")
	assert.Less(t, after.Mallocs-before.Mallocs, uint64(requests/10))
	assert.Zero(t, r.Stats().BufferedBytes)
}

func TestAnIdleConnectionServesOneMoreRequestAndIsToldToClose(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.idle()
	r.Retire()
	client.expectSilence()
	client.tell(app, post)
	app.tell(client, "HTTP/1.1 100 Continue\r\n\r\n")
	app.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\nok")
	client.expectEnd(okayLast)
	app.expectEnd("")
	assert.Equal(t, drain.Counters{Served: 1, Total: 2}, r.Counters())
}

func TestAResponseThatHasBegunIsNotTheLast(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	app.tell(client, okay[:len(okay)-1])
	r.Retire()
	app.tell(client, "k")
	client.tell(app, post)
	app.send(okay)
	client.expectEnd(okayLast)
}

func TestOnlyTheLastOfPipelinedRequestsIsToldToClose(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get + get)
	r.Retire()
	client.tell(app, post)
	app.send(okay + okay + okay)
	client.expectEnd(okay + okay + okayLast)
	app.expectEnd("")
}

func TestADeepPipelineIsForwardedAsRoomIsMade(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client := r.dial()
	client.send(strings.Repeat(get, 200))
	client.halfClose()
	app := r.accept()
	for range 200 {
		app.expect(get)
		app.send(okay)
	}
	client.expectEnd(strings.Repeat(okay, 200))
}

func TestAConnectionMadeDuringADrainLivesASecond(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.Retire()
	client, app := r.open(get)
	// Going back makes sure that a slow machine has not used the second up.
	r.Age(-testTimeout)
	app.tell(client, okay)
	r.Age(testTimeout + time.Second)
	client.tell(app, get)
	app.send(okay)
	client.expectEnd(okayLast)
}

func TestTheAppGetsTheWholeBodyAfterAnEarlyLastResponse(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(post[:len(post)-1])
	r.Retire()
	app.send(okay)
	client.expectEnd(okayLast)
	r.awaitIdle()
	client.send("i" + get)
	app.expectEnd("i")
}

func TestEnvoyIsToldToDropTheHostOnlyDuringADrain(t *testing.T) {
	r := newRig(t, proxy.Config{EnvoyHealthHeader: true})
	client, app := r.idle()
	r.Retire()
	client.tell(app, get)
	app.send(okay)
	client.expectEnd("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nx-envoy-immediate-health-check-fail: true\r\nConnection: close\r\n\r\nok")
}

func TestEnvoyIsNotToldDuringTheUnreadyDelayUnlessTheDrainIsOver(t *testing.T) {
	for _, pass := range []func(*rig){func(r *rig) { r.Age(time.Hour) }, (*rig).Close} {
		r := newRig(t, proxy.Config{EnvoyHealthHeader: true, UnreadyDelay: time.Hour})
		r.Retire()
		early, earlysApp := r.open(get)
		late, latesApp := r.open(get)
		earlysApp.send(okayLast)
		early.expect(okayLast)
		pass(r)
		latesApp.send(okay)
		assert.Contains(t, late.readToEOF(), "x-envoy-immediate-health-check-fail")
	}
}

func TestAnIdleAppConnectionIsReplacedUnseenWithItsPROXYHeader(t *testing.T) {
	r := newRig(t, proxy.Config{UpstreamIdle: time.Hour, ProxyProtocol: true})
	client, app := r.open(proxyV2 + get)
	r.Age(2 * time.Hour)
	app.tell(client, okay)
	app.expectSilence()
	r.Age(time.Hour)
	app.expectEnd("")
	client.send(post)
	app = r.accept()
	app.expect(proxyV2 + post)
	app.tell(client, okay)
}

func TestAnAuthenticatedConnectionIsNeverReplaced(t *testing.T) {
	for _, scheme := range []string{"NTLM", "Negotiate"} {
		r := newRig(t, proxy.Config{UpstreamIdle: time.Second})
		client, app := r.open("GET / HTTP/1.1\r\nAuthorization: " + scheme + " abc\r\n\r\n")
		app.tell(client, okay)
		r.Age(time.Hour)
		client.tell(app, get)
	}
}

func TestTheAppIsToldTheClientsAddress(t *testing.T) {
	r := newRig(t, proxy.Config{ForwardedFor: true, ProxyProtocol: true})
	client := r.dial()
	client.send(get + "GET / HTTP/1.1\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	r.accept().expect("PROXY TCP4 127.0.0.1 127.0.0.1 " + port(client.LocalAddr().String()) + " " + port(r.Addr()) + "\r\n" +
		"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 127.0.0.1\r\n\r\n" +
		"GET / HTTP/1.1\r\nX-Forwarded-For: 192.0.2.1, 127.0.0.1\r\n\r\n")

	r.dial().send("\x16\x03")
	r.accept()
	assert.Equal(t, 1, r.logs.FilterMessageSnippet("--forwarded-for cannot be honoured").Len())
}

func TestEndsAreMirrored(t *testing.T) {
	t.Run("a client's half-close", func(t *testing.T) {
		client, app := newRig(t, proxy.Config{}).open(get)
		client.halfClose()
		app.expectEnd("")
		app.send(okay)
		client.expectEnd(okay)
	})
	t.Run("a client's reset", func(t *testing.T) {
		r := newRig(t, proxy.Config{})
		client, app := r.open(get)
		client.reset()
		app.expectReset("")
		assert.EqualValues(t, 1, r.Stats().Abandoned)
		assert.Zero(t, r.Stats().Cut)
	})
	t.Run("an app's close without a reply is no 502 and no replay", func(t *testing.T) {
		r := newRig(t, proxy.Config{})
		client, app := r.open("POST / HTTP/1.1\r\nConnection: close\r\n\r\n")
		app.Close()
		client.expectEnd("")
		r.expectNoDial()
		assert.EqualValues(t, 1, r.Stats().Cut)
	})
	t.Run("an app's reset in a body that ends by close", func(t *testing.T) {
		client, app := newRig(t, proxy.Config{}).open(get)
		app.send("HTTP/1.0 200 OK\r\n\r\npart")
		app.reset()
		client.expectReset("HTTP/1.0 200 OK\r\n\r\npart")
	})
	t.Run("an app's early reply and reset, while the client still sends", func(t *testing.T) {
		client, app := newRig(t, proxy.Config{}).open("PUT / HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n")
		client.send(strings.Repeat("x", 1<<20))
		app.send(okayLast)
		app.reset()
		client.send(strings.Repeat("x", 1<<20))
		client.expectEnd(okayLast)
	})
	t.Run("an app's malformed chunk", func(t *testing.T) {
		client, app := newRig(t, proxy.Config{}).open(get)
		app.send(chunkedOK + "1\r\na\r\nzz\r\n")
		client.expectReset(chunkedOK + "1\r\na\r\n")
	})
}

func TestAFailedDialIs502(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.appPort.Close()
	client := r.dial()
	client.send(post)
	client.expectStatus(502)
	assert.Equal(t, r.appPort.Addr().String(), r.logs.FilterMessage("cannot connect to the app").All()[0].ContextMap()["upstream"])
}

func TestABadRequestEndsOnlyItsOwnConnection(t *testing.T) {
	r := newRig(t, proxy.Config{})
	bystander, bystandersApp := r.open(get)
	for request, status := range map[string]int{
		"POST /?secret HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
		"GET / HTTP/1.1\r\nA: " + strings.Repeat("x", 1<<20):                                431,
		"GET /" + strings.Repeat("x", 1<<20):                                                431,
	} {
		client := r.dial()
		client.send(request)
		client.expectStatus(status)
	}
	r.expectNoDial()

	client, app := r.open(chunkedPost)
	client.send("zz\r\n")
	client.expectStatus(400)
	app.expectReset("")

	bystandersApp.tell(bystander, okay)
	require.Equal(t, 1, r.logs.Len(), "one line for all four")
	assert.NotContains(t, fmt.Sprint(r.logs.All()), "secret")
	assert.EqualValues(t, 4, r.Stats().Problems["malformed_request"])
}

func TestARefusalWaitsForTheResponsesBeforeIt(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	client.send("nonsense\r\n\r\n")
	client.expectSilence()
	app.tell(client, okay)
	client.expectStatus(400)
}

func TestAnUnfinishedHeadGets408ButARequestMayTakeAnyTime(t *testing.T) {
	r := newRig(t, proxy.Config{})
	slow, app := r.open(post[:len(post)-1])
	inFirstLine, inFields := r.dial(), r.dial()
	inFirstLine.send("GET /a")
	inFields.send("GET / HTTP/1.1\r\nHo")
	r.await("three requests", func(load drain.Load) bool { return load.InFlight == 3 })
	r.Age(30 * time.Second)
	inFields.send("st")
	inFields.expectSilence()
	r.Age(30 * time.Second)
	inFirstLine.expectStatus(408)
	inFields.expectStatus(408)
	r.Age(24 * time.Hour)
	slow.tell(app, "i")
	app.tell(slow, okay)
}

func TestProbesAreNoArrivalsAndAreAnsweredDuringADrain(t *testing.T) {
	always := func(answer bool) func() bool { return func() bool { return answer } }
	probes := []proxy.Probe{
		{Path: "/ready", Passes: always(false)}, {Path: "/live", Passes: always(true)},
		{Path: "/", Passes: always(false)}, {Path: "/index.php?page=health", Passes: always(true)},
	}
	const forwarded = 0
	for _, c := range []struct {
		line, userAgent string
		arrival         bool
		duringDrain     int
	}{
		{"GET /ready", "curl", false, 503},
		{"HEAD /live?verbose", "curl", false, 200},
		{"GET /", "ELB-HealthChecker/2.0", false, 503},
		{"GET /index.php?page=health", "curl", false, 200},
		{"GET /metrics", "Prometheus/3.0", false, forwarded},
		{"GET /", "curl", true, forwarded},
		{"GET /ready/set", "curl", true, forwarded},
		{"GET /index.php?page=shop", "curl", true, forwarded},
		{"POST /ready", "kube-probe/1.34", true, forwarded},
	} {
		t.Run(c.line+" "+c.userAgent, func(t *testing.T) {
			r := newRig(t, proxy.Config{Probes: probes})
			request := c.line + " HTTP/1.1\r\nUser-Agent: " + c.userAgent + "\r\n\r\n"
			client, app := r.open(request)
			assert.Equal(t, c.arrival, r.Load().Arrivals == 1)
			assert.Equal(t, c.arrival, r.Load().InFlight == 1)
			app.tell(client, "HTTP/1.1 204 OK\r\n\r\n")
			assert.Equal(t, c.arrival, !r.Load().LastResponse.IsZero())

			r.Retire()
			if client.send(request); c.duringDrain == forwarded {
				app.expect(request)
			} else {
				client.expectStatus(c.duringDrain)
				app.expectEnd("")
			}
		})
	}
}

func TestAnAppConnectionGoesIdleAfterAnEarlyResponseToo(t *testing.T) {
	r := newRig(t, proxy.Config{UpstreamIdle: time.Millisecond})
	client, app := r.open(post[:len(post)-1])
	app.tell(client, okay)
	client.send("i")
	app.expectEnd("i")
}

func TestStrayBytesBehindAHeldConnectionsResponseDoNotStrandIt(t *testing.T) {
	r := newRig(t, proxy.Config{RestartWait: time.Hour})
	client, app := r.open("HEAD / HTTP/1.1\r\n\r\n")
	r.Hold()
	app.send(okay)
	client.expect(okay[:len(okay)-2])
	r.Resume()
	client.send(get)
	r.accept().expect(get)
}

func TestNoTextGetsPastForwardedForAsOpaque(t *testing.T) {
	r := newRig(t, proxy.Config{ForwardedFor: true})
	for _, start := range []string{"G", "PRO"} {
		client := r.dial()
		client.send(start)
		r.awaitBuffered()
		r.Age(10 * time.Second)
		client.send("T / HTTP/1.1\r\n\r\n")
		r.accept().expect(start + "T / HTTP/1.1\r\nX-Forwarded-For: 127.0.0.1\r\n\r\n")
	}
	for _, request := range []string{"GET / HTTP/1.1 \r\n\r\n", " " + get, strings.Repeat("\r\n", 40) + get} {
		client := r.dial()
		client.send(request)
		client.expectStatus(400)
	}
}
