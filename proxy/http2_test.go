package proxy_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const h2Preface = http2.ClientPreface

var (
	h2Settings = frames(func(f *http2.Framer) error { return f.WriteSettings() })
	h2Warning  = h2GoAway(1<<31-1) + h2Ping(false, "shutdown")
	h2Ack      = h2Ping(true, "shutdown")
)

func frames(write func(*http2.Framer) error) string {
	var wire bytes.Buffer
	if err := write(http2.NewFramer(&wire, nil)); err != nil {
		panic(err)
	}
	return wire.String()
}

func h2Headers(stream uint32, end bool, pairs ...string) string {
	var block bytes.Buffer
	for i := 0; i < len(pairs); i += 2 {
		_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: pairs[i], Value: pairs[i+1], Sensitive: true})
	}
	return frames(func(f *http2.Framer) error {
		return f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: end})
	})
}

func h2Get(stream uint32) string { return h2Headers(stream, true, ":method", "GET", ":path", "/") }

func h2OK(stream uint32, end bool) string { return h2Headers(stream, end, ":status", "200") }

func h2GRPCReply(stream uint32) string {
	return h2Headers(stream, false, ":status", "200", "content-type", "application/grpc")
}

func h2Unavailable(stream uint32) string {
	return frames(func(f *http2.Framer) error {
		return f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte("\x00\x0bgrpc-status\x0214"), EndHeaders: true, EndStream: true})
	})
}

func h2Data(stream uint32, end bool) string {
	return frames(func(f *http2.Framer) error { return f.WriteData(stream, end, []byte("data")) })
}

func h2GoAway(last uint32) string {
	return frames(func(f *http2.Framer) error { return f.WriteGoAway(last, http2.ErrCodeNo, nil) })
}

func h2Ping(ack bool, payload string) string {
	return frames(func(f *http2.Framer) error { return f.WritePing(ack, [8]byte([]byte(payload))) })
}

// http2 returns both ends of a connection on which stream 1 is open.
func (r *rig) http2() (client, app *peer) {
	client, app = r.open(h2Preface + h2Settings + h2Get(1))
	app.tell(client, h2Settings)
	return client, app
}

func TestTheFinalGoAwayWaitsForTheAckAndForEveryStream(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	r.Retire()
	client.expect(h2Warning)
	app.tell(client, h2OK(1, true))
	r.Age(time.Minute)
	client.expectSilence()

	// The client had sent these before it read the warning. Only the relay's own ack is kept from the app.
	client.send(h2Get(3) + h2Ping(true, "the apps") + h2Ack + h2Get(5))
	app.expect(h2Get(3) + h2Ping(true, "the apps") + h2Get(5))
	r.Age(time.Minute)
	app.tell(client, h2OK(5, true))
	client.expectSilence()
	app.send(h2OK(3, true))
	client.expectEnd(h2OK(3, true) + h2GoAway(5))
	assert.Equal(t, drain.Counters{Served: 3, Total: 3}, r.Counters())
	client.send(h2Get(7))
	app.expectEnd("")
	r.expectCounts(counts{served: 3, cut: 1})
}

func TestTheRelaySpeaksOnlyAfterSettingsAndBetweenFrames(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(h2Preface + h2Settings + h2Get(1))
	r.Retire()
	client.expectSilence()
	app.send(h2Settings)
	client.expect(h2Settings + h2Warning)

	r = newRig(t, proxy.Config{})
	client, app = r.http2()
	data := h2Data(1, false)
	app.tell(client, h2OK(1, false)+data[:11])
	r.Retire()
	app.send(data[11:] + data)
	client.expect(data[11:] + h2Warning + data)

	r = newRig(t, proxy.Config{})
	client, app = r.http2()
	const blockStart, blockEnd = "\x00\x00\x00\x01\x00\x00\x00\x00\x01", "\x00\x00\x01\x09\x04\x00\x00\x00\x01\x88"
	app.send(blockStart)
	r.awaitBuffered()
	r.Retire()
	app.send(blockEnd)
	client.expect(h2Warning + blockStart + blockEnd)
}

func TestOnABusyConnectionTheWarningComesBeforeTheNextResponse(t *testing.T) {
	for _, acknowledges := range []bool{true, false} {
		r := newRig(t, proxy.Config{})
		client, app := r.http2()
		client.tell(app, h2Get(3))
		app.tell(client, h2OK(1, true))
		// Going back makes sure that a slow machine has not let the connection go idle.
		r.Age(-testTimeout)
		r.Retire()
		r.Close()
		client.expect(h2Ping(false, "quieting"))
		app.send(h2OK(3, true))
		if acknowledges {
			client.send(h2Ping(true, "quieting"))
		}
		client.tell(app, h2Get(5))
		client.expect(h2Warning + h2OK(3, true))
	}
}

func TestGoAwayIdentifiersNeverRise(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	client.tell(app, h2Get(3))
	app.tell(client, h2GoAway(1))
	assert.Equal(t, 1, r.Load().InFlight, "the app has refused stream 3")
	r.Retire()
	app.send(h2GoAway(9) + h2OK(1, true))
	client.expect(h2GoAway(1) + h2OK(1, true))
	r.Close()
	r.Age(time.Second)
	client.expectEnd("")
}

func TestStreamsEndWithTheirConnectionOnceOnlyTheyRemain(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	client.tell(app, h2Get(3))
	app.tell(client, h2GRPCReply(1))
	r.endStreamsNow()
	client.expect(h2Warning)
	client.tell(app, h2Ping(false, "12345678"))
	client.send(h2Ack)
	r.Age(time.Minute)
	assert.Equal(t, [2]int{1, 1}, [2]int{r.Load().InFlight, r.Load().Streams})

	// A unary reply is between its headers and its trailers for a moment, and is not a stream for that.
	app.send(h2GRPCReply(3) + h2Data(3, false) + h2Headers(3, true, "grpc-status", "0"))
	client.expectEnd(h2GRPCReply(3) + h2Data(3, false) + h2Headers(3, true, "grpc-status", "0") + h2Unavailable(1) + h2GoAway(3))
	assert.Equal(t, drain.Counters{Served: 1, StreamsClosed: 1, Total: 1}, r.Counters())
}

func TestAGRPCWebStreamGetsNoTrailers(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	app.tell(client, h2Headers(1, false, ":status", "200", "content-type", "application/grpc-web+proto"))
	r.Age(time.Minute)
	r.endStreamsNow()
	client.expect(h2Warning)
	client.send(h2Ack)
	client.expectEnd(h2GoAway(1))
}

func TestAGRPCStreamGetsTrailersOnlyBetweenMessages(t *testing.T) {
	data := func(content string) string {
		return frames(func(f *http2.Framer) error { return f.WriteData(1, false, []byte(content)) })
	}
	for rest, trailers := range map[string]string{"b": h2Unavailable(1), "b\x00": ""} {
		r := newRig(t, proxy.Config{})
		client, app := r.http2()
		app.tell(client, h2GRPCReply(1)+data("\x00\x00\x00\x00\x02a"))
		r.Age(time.Minute)
		r.endStreamsNow()
		client.expect(h2Warning)
		app.tell(client, data(rest))
		client.send(h2Ack)
		client.expectEnd(trailers + h2GoAway(1))
	}
}

func TestAStreamThatIsDueToEndIsNotLostWithAHungRequestBesideIt(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	client.tell(app, h2Get(3))
	app.tell(client, h2GRPCReply(1))
	r.Age(time.Minute)
	r.endStreamsNow()
	client.expect(h2Warning)
	r.Cut()
	client.expect(h2Unavailable(1))
	assert.EqualValues(t, 1, r.Counters().Cut)
}

func TestAClientThatNeverAcknowledgesDoesNotHoldUpTheEnd(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	app.tell(client, h2OK(1, true))
	r.Age(time.Second)
	r.Retire()
	r.Close()
	r.Age(time.Second)
	client.expectEnd(h2Warning + h2GoAway(1))
	r.awaitIdle()
}

func TestResetStreamsAndHealthChecksAreNotWaitedFor(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	reset := func(stream uint32) string {
		return frames(func(f *http2.Framer) error { return f.WriteRSTStream(stream, http2.ErrCodeCancel) })
	}
	client.tell(app, h2Get(3)+reset(1))
	app.tell(client, reset(3))
	client.tell(app, h2Headers(5, false, ":method", "POST", ":path", "/grpc.health.v1.Health/Check", "user-agent", "kube-probe/1.34 grpc-go/1.72"))
	assert.Zero(t, r.Load().InFlight)
	assert.EqualValues(t, 2, r.Load().Arrivals)
}

func TestForwardedForReachesAnHTTP2App(t *testing.T) {
	r := newRig(t, proxy.Config{ForwardedFor: true})
	r.dial().send(h2Preface + h2Get(1))
	app := r.accept()
	app.expect(h2Preface)
	server := http2.NewFramer(nil, app)
	server.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	frame, err := server.ReadFrame()
	if assert.NoError(t, err) {
		assert.Equal(t, []hpack.HeaderField{{Name: "x-forwarded-for", Value: "127.0.0.1"}}, frame.(*http2.MetaHeadersFrame).RegularFields())
	}
}

func TestAHeaderBlockDeclaredTooLongClosesItsConnectionUnbuffered(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	client.send("\xff\xff\xff\x01\x04\x00\x00\x00\x03")
	client.expectEnd(frames(func(f *http2.Framer) error { return f.WriteGoAway(1, http2.ErrCodeProtocol, nil) }))
	app.expectEnd("")
	assert.Equal(t, 1, r.logs.Len())
}

func TestAnUnfinishedHeaderBlockTimesOut(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	client.send(h2Get(3)[:12])
	r.awaitBuffered()
	r.Age(time.Minute)
	app.expectEnd("")
}
