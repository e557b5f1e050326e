package proxy_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

func TestATrafficPortRefusesConnectionsUntilTheAppAcceptsOne(t *testing.T) {
	upstream := testport.Address(t)
	r := startRelay(t, proxy.Config{}, upstream)
	_, err := net.Dial("tcp", r.Addr())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = net.Listen("tcp", r.Addr())
	require.ErrorIs(t, err, syscall.EADDRINUSE, "an app that ignores PORT cannot take it")

	listen(t, upstream)
	r.await("the traffic port", func(load drain.Load) bool { return load.Open })
	r.dial()
	assert.Zero(t, r.Load().Arrivals, "a connection that sends nothing is no arrival")
}

func TestClosingServesWhatHasBegunAndEndsWhatIsIdle(t *testing.T) {
	r := newRig(t, proxy.Config{})
	idle, idlesApp := r.idle()
	busy, busysApp := r.open(get)
	silent, justAccepted, inHead := r.dial(), r.dial(), r.dial()
	inHead.send(post[:40])
	address := r.Addr()
	r.Age(-testTimeout)
	r.Retire()
	r.Close()

	_, err := net.Dial("tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	idle.expectEnd("")
	idlesApp.expectEnd("")
	assert.Equal(t, 2, r.Load().Closing)
	for client, rest := range map[*peer]string{justAccepted: post, inHead: post[40:]} {
		client.send(rest)
		app := r.accept()
		app.expect(post)
		app.send(okay)
		client.expectEnd(okayLast)
	}
	r.Age(testTimeout + time.Second)
	silent.expectEnd("")
	busysApp.send(okay)
	busy.expectEnd(okayLast)
	r.awaitIdle()
}

func TestARequestOnAConnectionClosedAsIdleIsNotForwardedAndCountsAsCut(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, _ := r.idle()
	r.Retire()
	r.Close()
	client.send(post)
	r.eventually("the loss", func() bool { return r.Counters().Cut == 1 })
	r.expectNoDial()
}

func TestClientsBeyondTheLimitWaitAndAreTakenBeforeTheListenerCloses(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.LimitConnections(1)
	first, _ := r.idle()
	second, third := dial(t, r.Addr()), dial(t, r.Addr())
	second.send(get)
	third.send(post)
	r.eventually("the limit", func() bool { return r.Stats().Problems["connection_limit"] > 0 })
	r.expectNoDial()
	first.Close()
	r.accept().expect(get)
	r.Retire()
	r.Close()
	r.accept().expect(post)
}

func TestAResponseIsUndeliveredUntilTheClientHasAcknowledgedIt(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	require.NoError(t, client.SetReadBuffer(64<<10))
	body := strings.Repeat("x", 400<<10)
	r.Retire()
	app.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
	r.awaitIdle()
	r.Close()
	r.Age(10 * time.Second)
	assert.Positive(t, r.Load().Undelivered)
	assert.Equal(t, drain.Counters{Cut: 1}, r.Counters(), "an exit now would lose it")

	assert.True(t, strings.HasSuffix(client.readToEOF(), "\r\n\r\n"+body))
	r.await("the acknowledgement", func(load drain.Load) bool { return load.Undelivered == 0 })
	assert.Equal(t, drain.Counters{Served: 1, Total: 1}, r.Counters())
}

func TestCutRequestsStayBrokenAndAreListedWithoutSecrets(t *testing.T) {
	r := newRig(t, proxy.Config{})
	oldest, app := r.open(post)
	app.tell(oldest, "HTTP/1.0 200 OK\r\n\r\npart")
	r.Age(time.Minute)
	r.open("GET http://user:secret@host/absolute?secret HTTP/1.1\r\n\r\n")
	r.Retire()
	r.Cut()
	app.Close()
	oldest.expectReset("")

	counters := r.Counters()
	assert.EqualValues(t, 2, counters.Cut)
	require.Len(t, counters.OldestCut, 2)
	assert.Equal(t, "POST /orders", counters.OldestCut[0].Method+" "+counters.OldestCut[0].Path)
	assert.GreaterOrEqual(t, counters.OldestCut[0].AgeSeconds, 60.0)
	assert.Equal(t, "/absolute", counters.OldestCut[1].Path)
}

func TestAnExitResetsWhatIsInFlight(t *testing.T) {
	r := newRig(t, proxy.Config{})
	idle, _ := r.idle()
	busy, app := r.open(get)
	app.tell(busy, "HTTP/1.0 200 OK\r\n\r\npart")
	r.stop()
	idle.expectEnd("")
	busy.expectReset("")
}

func TestHeldRequestsWaitForTheNextApp(t *testing.T) {
	r := newRig(t, proxy.Config{RestartWait: time.Hour})
	client, oldApp := r.idle()
	r.Retire()
	r.Hold()
	oldApp.expectEnd("")
	client.send(post)
	r.awaitBuffered()
	r.expectNoDial()
	assert.Zero(t, r.Load().InFlight, "the old app is not kept waiting for it")
	assert.Zero(t, r.Counters().Cut)

	r.open("GET / HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\n\r\n")

	r.Resume()
	app := r.accept()
	app.expect(post)
	app.tell(client, okay)
}

func TestARequestWaitsForARefusingAppOnlySoLong(t *testing.T) {
	upstream := testport.Address(t)
	r := startRelay(t, proxy.Config{RestartWait: time.Hour}, upstream)
	r.appPort = listen(t, upstream)
	r.await("the traffic port", func(load drain.Load) bool { return load.Open })
	r.appPort.Close()

	unlucky := r.dial()
	unlucky.send(get)
	unlucky.expectSilence()
	r.awaitBuffered()
	r.Age(time.Hour)
	unlucky.expectStatus(502)

	lucky := r.dial()
	lucky.send(post)
	r.awaitBuffered()
	r.appPort = listen(t, upstream)
	r.accept().expect(post)
}

func TestUnfinishedHeadsAreRefusedBeforeTheyExhaustMemory(t *testing.T) {
	r := newRig(t, proxy.Config{})
	head := "GET / HTTP/1.1\r\nA: " + strings.Repeat("x", 200<<10)
	for range 100 {
		r.dial().send(head)
		assert.LessOrEqual(t, r.Stats().BufferedBytes, 12<<20)
	}
	r.eventually("refusals", func() bool { return r.Stats().Problems["buffer_limit"] >= 70 })

	client := r.dial()
	client.send(get[:20])
	client.expectSilence()
	client.send(get[20:])
	r.accept().expect(get)
}

func TestAClientThatNeverReadsHoldsTheAppBackInsteadOfFillingMemory(t *testing.T) {
	r := newRig(t, proxy.Config{})
	_, app := r.open(get)
	app.send("HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n")
	require.NoError(t, app.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
	_, err := io.Copy(app, io.LimitReader(zeros{}, 1<<30))
	require.Error(t, err)
	assert.LessOrEqual(t, r.Stats().BufferedBytes, 256<<10)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestAPanicEndsOnlyItsOwnConnection(t *testing.T) {
	r := newRig(t, proxy.Config{Probes: []proxy.Probe{{Path: "/bug", Passes: func() bool { panic("a bug") }}}})
	bystander, app := r.open(get)
	r.Retire()
	client := r.dial()
	client.send("GET /bug HTTP/1.1\r\n\r\n")
	client.expectReset("")
	app.send(okay)
	bystander.expectEnd(okayLast)
	assert.Equal(t, "a bug", r.logs.TakeAll()[0].ContextMap()["panic"])
}

func TestLongIdleConnectionsMakeRoomOnlyAtTheLimit(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.LimitConnections(2)
	busy, app := r.open(get)
	silent := r.dial()
	r.Age(time.Hour)
	silent.expectSilence()
	dial(t, r.Addr()).send(post)
	silent.expectEnd("")
	silent.Close()
	r.accept().expect(post)
	app.tell(busy, okay)
}
