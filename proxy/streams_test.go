package proxy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const (
	goingAway    = "\x88\x02\x03\xe9"
	clientsClose = "\x88\x82\x00\x00\x00\x00\x03\xe9"
)

func (r *rig) endStreamsNow() {
	r.Age(2 * time.Second)
	r.Retire()
	r.EndStreams(0)
}

func (r *rig) websocket() (client, app *peer) {
	client, app = r.open(wsRequest)
	app.tell(client, wsAccepted)
	return client, app
}

func TestAWebSocketGets1001BetweenMessagesAndTheAppSeesTheClose(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.websocket()
	app.tell(client, "\x01\x03a")
	assert.Equal(t, 1, r.Load().Streams)
	r.endStreamsNow()
	app.tell(client, "bc"+"\x89\x00")
	client.expectSilence()
	app.send("\x80\x01d" + "\x81\x07dropped")
	client.expect("\x80\x01d" + goingAway)

	client.tell(app, "\x81\x84MASKlate"+clientsClose)
	app.send(goingAway)
	client.expectEnd("")
	app.expectEnd("")
	assert.Equal(t, drain.Counters{StreamsClosed: 1, Total: 1}, r.Counters())
}

func TestAWebSocketThatIgnoresTheCloseIsEndedAnyway(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.websocket()
	r.endStreamsNow()
	client.expect(goingAway)
	r.Age(5 * time.Second)
	client.expectEnd("")
	app.expectEnd("")
}

func TestAWebSocketThatTheAppHasClosedGetsNoSecondClose(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.websocket()
	app.tell(client, "\x88\x02\x03\xe8")
	r.endStreamsNow()
	client.tell(app, clientsClose)
	client.expectEnd("")
	assert.Zero(t, r.Counters().StreamsClosed)
}

func TestAMalformedWebSocketFrameClosesItsConnection(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.websocket()
	client.send("\x09\x00")
	client.expectEnd("")
	app.expectEnd("")
	assert.Equal(t, 1, r.logs.Len())
}

func TestStreamsAreEndedEvenlyOverTheSpread(t *testing.T) {
	r := newRig(t, proxy.Config{})
	var clients []*peer
	for range 4 {
		client, _ := r.websocket()
		clients = append(clients, client)
	}
	r.Age(time.Second)
	r.Retire()
	r.EndStreams(4 * time.Hour)
	for i, client := range clients {
		client.expect(goingAway)
		client.reset()
		r.await("its end", func(load drain.Load) bool { return load.Streams == len(clients)-i-1 })
		assert.EqualValues(t, i+1, r.Counters().StreamsClosed)
		r.Age(time.Hour)
	}
}

func TestAnEventStreamEndsAfterAWholeEvent(t *testing.T) {
	const byClose = "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\n"
	for name, c := range map[string]struct{ before, after, want string }{
		"between events":      {eventsOK + "9\r\ndata: a\n\n\r\n", "", "0\r\n\r\n"},
		"inside a chunk":      {eventsOK + "9\r\ndata", ": a\n\n\r\n9\r\ndata: b\n\n\r\n", ": a\n\n\r\n0\r\n\r\n"},
		"chunks cross events": {eventsOK + "4\r\ndata\r\n", "3\r\n: a\r\nb\r\n\n\ndata: b\n\n\r\n", "3\r\n: a\r\n2\r\n\n\n\r\n0\r\n\r\n"},
		"the app ends first":  {eventsOK + "4\r\ndata\r\n", "0\r\n\r\n", "0\r\n\r\n"},
		"body ends by close":  {byClose + "data: a\r\n", "\r\ndata: b\r\n\r\n", "\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			client, app := r.open(get)
			app.tell(client, c.before)
			heard := r.Load().LastResponse
			assert.Equal(t, 1, r.Load().Streams)
			r.endStreamsNow()
			if c.after != "" {
				app.send(c.after)
			}
			client.expect(c.want)
			r.awaitIdle()
			assert.False(t, r.Load().LastResponse.After(heard), "a stream's bytes do not show that the app is alive")
			r.Close()
			client.expectEnd("")
			app.expectEnd("")
		})
	}
}

func TestAClientMayReconnectOnTheConnectionOfAnEndedEventStream(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	app.tell(client, eventsOK)
	r.endStreamsNow()
	client.expect("0\r\n\r\n")
	client.send(post)
	app = r.accept()
	app.expect(post)
	app.send(okay)
	client.expectEnd(okayLast)
}

func TestAFiniteEventStreamCompletesDuringADrain(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	app.tell(client, eventsOK+"9\r\ndata: a\n\n\r\n")
	r.Retire()
	r.Age(time.Minute)
	app.tell(client, "9\r\ndata: b\n\n\r\n0\r\n\r\n")
	assert.Equal(t, drain.Counters{Served: 1, Total: 1}, r.Counters())
}

func TestATCPRouteLetsTheServerSpeakFirstAndPassesHalfCloses(t *testing.T) {
	r := newRig(t, proxy.Config{Routes: []proxy.Route{{TCP: true}}})
	client, app := r.dial(), r.accept()
	app.tell(client, "220 ready\r\n")
	assert.Zero(t, r.Load().LastOpaqueArrival)
	app.halfClose()
	client.expectEnd("")
	client.tell(app, get)
	client.tell(app, get)
	assert.NotZero(t, r.Load().LastOpaqueArrival)
	client.halfClose()
	app.expectEnd("")
	r.awaitIdle()
}

func TestBytesThatCouldStartAnythingReachTheAppOnceTheClientWaits(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client := r.dial()
	client.send("PING")
	r.awaitBuffered()
	r.Age(time.Second)
	r.accept().expect("PING")

	client = r.dial()
	client.send("BYE")
	client.halfClose()
	r.accept().expectEnd("BYE")
}

func TestAnEventStreamGoesOnWholeIfItsEndIsCalledOff(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	app.tell(client, eventsOK+"8\r\ndata: a\n\r\n")
	r.endStreamsNow()
	r.Resume()
	app.tell(client, "a\r\n\ndata: b\n\n\r\n9\r\ndata: c\n\n\r\n0\r\n\r\n")
}
