package proxy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// release does what the lifecycle does before the app's stop signal.
func (r *rig) release() {
	r.Age(2 * time.Second)
	r.Retire()
	r.Close()
}

// appsEnds are the ways in which an app that exits leaves a connection.
var appsEnds = map[string]func(*peer){"with FIN": func(app *peer) { app.Close() }, "with RST": (*peer).reset}

func TestAStreamThatTheAppDropsInADrainIsEndedProperly(t *testing.T) {
	const byClose = "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
	overHTTP1 := func(request, response string) func(*rig) (client, app *peer) {
		return func(r *rig) (client, app *peer) {
			client, app = r.open(request)
			app.tell(client, response)
			r.release()
			return client, app
		}
	}
	overHTTP2 := func(response string) func(*rig) (client, app *peer) {
		return func(r *rig) (client, app *peer) {
			client, app = r.http2()
			app.tell(client, response)
			r.release()
			client.expect(h2Warning)
			return client, app
		}
	}
	for name, c := range map[string]struct {
		open func(*rig) (client, app *peer)
		end  string
	}{
		"a WebSocket":              {overHTTP1(wsRequest, wsAccepted+"\x81\x01a"), goingAway},
		"chunked events":           {overHTTP1(get, eventsOK+"9\r\ndata: a\n\n\r\n"), "0\r\n\r\n"},
		"events that end by close": {overHTTP1(get, byClose+"data: a\n\n"), ""},
		"events over HTTP/2":       {overHTTP2(h2EventsOK + h2Event(1, "data: a\n\n")), "\x00\x00\x00\x00\x01\x00\x00\x00\x01"},
		"a gRPC stream":            {overHTTP2(h2GRPCReply(1)), h2Unavailable(1)},
	} {
		for how, leave := range appsEnds {
			t.Run(name+" "+how, func(t *testing.T) {
				r := newRig(t, proxy.Config{})
				client, app := c.open(r)
				client.expectSilence()
				assert.Equal(t, 1, r.Load().Streams)
				leave(app)
				client.expectEnd(c.end)
				r.eventually("its proper end", func() bool {
					counters := r.Counters()
					return counters.StreamsClosed+counters.Served == 1 && counters.StreamsCut == 0
				})
			})
		}
	}
}

func TestAStreamThatTheAppDropsOutsideADrainStaysBroken(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.websocket()
	app.Close()
	client.expectEnd("")
	assert.EqualValues(t, 1, r.Stats().StreamsCut)
}

func TestTheAppsOwnCloseCodeReachesTheClientAlone(t *testing.T) {
	const serviceRestart = "\x88\x02\x03\xf4"
	for how, leave := range appsEnds {
		t.Run(how, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			client, app := r.websocket()
			r.release()
			app.tell(client, serviceRestart)
			leave(app)
			client.expectEnd("")
			r.eventually("its end", func() bool { return r.Counters().StreamsEnded == 1 })
			r.expectCounts(counts{})
		})
	}
}

func TestAnOpaqueConnectionIsNeverClosedByTheRelay(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open("\x16")
	app.tell(client, "\x16")
	r.release()
	r.EndStreams(0)
	r.CutEndless()
	r.Age(time.Hour)
	client.tell(app, "\x17")
	app.tell(client, "\x17")
	assert.Equal(t, 1, r.Load().Opaque)
	app.Close()
	client.expectEnd("")
	assert.Zero(t, r.Load().Opaque)
}

func TestAPortWithOpaqueTrafficStaysOpenForAsLongAsTheAppsOwn(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.open("\x16")
	address := r.dial().RemoteAddr().String()
	r.release()
	client, app := r.open("\x16")
	app.tell(client, "\x16")

	r.appPort.Close()
	r.dial().send("\x16")
	r.eventually("the port to close", func() bool { return !testproc.Accepts(address) })
	client.tell(app, "\x17")
}

func TestAResetOfAnOpaqueConnectionIsACutOnlyIfItsClientWasWaiting(t *testing.T) {
	for answered, cut := range map[bool]uint64{true: 0, false: 1} {
		r := newRig(t, proxy.Config{})
		client, app := r.open("\x16")
		if r.Retire(); answered {
			app.tell(client, "\x17")
		}
		app.reset()
		client.expectReset("")
		counters := r.Counters()
		assert.Equal(t, cut, counters.StreamsCut)
		assert.True(t, counters.Unsure)
	}
}

func TestAQuickOpaqueAnswerInThinTrafficIsNoSignOfLife(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open("\x16")
	app.tell(client, "\x16")
	assert.Zero(t, r.Load().LastResponse)
}

func TestAnOpaqueConnectionHoldsTheDrainByWhoSpokeLast(t *testing.T) {
	r := newRig(t, proxy.Config{})
	holds := func() [2]int { load := r.Load(); return [2]int{load.InFlight, load.Unclear} }
	client, app := r.open("\x16")
	r.Retire()
	r.Age(time.Minute)
	assert.Equal(t, [2]int{1, 0}, holds(), "the client waits for an answer")
	app.tell(client, "\x17")
	assert.NotZero(t, r.Load().LastResponse, "a slow answer is a sign of life")
	r.Age(drain.UnclearWait / 2)
	assert.Equal(t, [2]int{0, 1}, holds(), "more of the answer may follow")
	r.Age(drain.UnclearWait / 2)
	assert.Equal(t, [2]int{0, 0}, holds())
	assert.Zero(t, r.Load().Streams)
}

func TestAnOpaqueConnectionLeavesTheReportUnsureUnlessItHadNoPartInTheDrain(t *testing.T) {
	for name, c := range map[string]struct {
		inDrain func(client, app *peer)
		unsure  bool
	}{
		"it is still open at the end": {func(_, _ *peer) {}, true},
		"the app closes it":           {func(client, app *peer) { app.Close(); client.expectEnd("") }, true},
		"it carries an answer, which may be an error": {func(client, app *peer) {
			app.tell(client, "\x17")
			client.reset()
			app.expectReset("")
		}, true},
		"its client closes it, unused": {func(client, app *peer) {
			client.halfClose()
			app.expectEnd("")
			app.Close()
			client.expectEnd("")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			client, app := r.open("\x16")
			app.tell(client, "\x16")
			r.Retire()
			c.inDrain(client, app)
			r.Close()
			assert.Equal(t, c.unsure, r.Counters().Unsure)
		})
	}
}

func TestAStreamsBytesAreNoSignOfLife(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	app.tell(client, h2GRPCReply(1))
	answered := r.Load().LastResponse
	assert.NotZero(t, answered)
	r.Age(time.Minute)
	app.tell(client, h2Event(1, "\x00\x00\x00\x00\x00"))
	assert.Equal(t, answered.Add(-time.Minute), r.Load().LastResponse)
}
