package proxy_test

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// unread is more than a client's socket takes while it does not read, and less than the relay's does.
var unread = strings.Repeat("x", 400<<10)

func (r *rig) awaitUndelivered() {
	r.t.Helper()
	r.await("unacknowledged bytes", func(load drain.Load) bool { return load.Undelivered > len(unread)/4 })
}

func TestACutReplyIsCountedOnceAndStaysBrokenThroughAnExit(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.idle()
	client.tell(app, get)
	app.send("HTTP/1.0 200 OK\r\n\r\n" + unread)
	r.Retire()
	r.Close()
	r.awaitUndelivered()
	r.Cut()
	assert.Equal(t, [2]uint64{1, 1}, [2]uint64{r.Counters().Cut, r.Counters().Total})
	r.stop()
	_, err := io.ReadAll(client)
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestACutReplyToAClientThatNeverReadsIsGivenUp(t *testing.T) {
	r := newRig(t, proxy.Config{})
	_, app := r.open(get)
	go func() { _, _ = io.Copy(app, io.MultiReader(strings.NewReader("HTTP/1.0 200 OK\r\n\r\n"), zeros{})) }()
	r.awaitBuffered()
	r.Cut()
	r.eventually("its end", func() bool {
		r.Age(time.Minute)
		return r.Stats().Connections == 0
	})
}

func TestAResetAfterBothFINsEndsTheWaitForDelivery(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	r.Retire()
	r.Close()
	client.halfClose()
	app.expectEnd("")
	app.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(unread), unread))
	r.awaitIdle()
	r.awaitUndelivered()
	client.reset()
	r.await("the reset", func(load drain.Load) bool { return load.Undelivered == 0 })
	assert.Zero(t, r.Counters().Cut)
}

func TestOnlyRequestsThatAClientStillWantedAreCut(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(*rig)
		cut    uint64
	}{
		"its client had left": {func(r *rig) {
			client, app := r.open(get)
			client.Close()
			app.expectEnd("")
		}, 0},
		"half a head": {func(r *rig) {
			r.dial().send("POST / HTTP/1.1\r\nHost")
			r.awaitBuffered()
		}, 1},
		"the app reset its stream": {func(r *rig) {
			client, app := r.http2()
			client.expect(h2Warning)
			app.tell(client, frames(func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeInternal) }))
		}, 1},
		"a probe crossed the idle close": {func(r *rig) {
			client := r.dial()
			r.Age(time.Second)
			r.Close()
			client.expectEnd("")
			client.send("GET /metrics HTTP/1.1\r\nUser-Agent: Prometheus/3\r\n\r\n")
			client.Close()
			r.eventually("its end", func() bool { return r.Stats().Connections == 0 })
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			r.Retire()
			c.happen(r)
			r.Close()
			assert.Equal(t, c.cut, r.Counters().Cut)
		})
	}
}

func TestCutsJustBeforeADrainAreToldFromOlderOnes(t *testing.T) {
	r := newRig(t, proxy.Config{})
	for range 2 {
		r.Age(time.Minute)
		client, app := r.open(post)
		app.Close()
		client.expectEnd("")
	}
	r.Age(-testTimeout)
	r.Retire()
	require.Len(t, r.Counters().OldestCut, 1)
	assert.Equal(t, [2]uint64{0, 1}, [2]uint64{r.Counters().Cut, r.Counters().CutJustBefore})
}

func TestAConnectionThatTheAppHasClosedIsNoStream(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open("\x16")
	app.Close()
	client.expectEnd("")
	r.Age(time.Minute)
	assert.Zero(t, r.Load().Streams)
}

func TestARequestIsAnnouncedAsActivityAndAProbeIsNot(t *testing.T) {
	var announced atomic.Bool
	r := newRig(t, proxy.Config{OnActivity: func() { announced.Store(true) }})
	r.Load()
	announced.Store(false)
	client, app := r.open("GET / HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\n\r\n")
	app.tell(client, "HTTP/1.1 204 OK\r\n\r\n")
	r.Stats() // This waits for the end of the loop's round.
	assert.False(t, announced.Load())

	client.tell(app, "GET / HTTP/1.1\r\n\r\n")
	assert.Equal(t, 1, r.Load().InFlight)
	assert.True(t, announced.Swap(false))
	app.tell(client, "HTTP/1.1 204 OK\r\n\r\n")
	r.Stats()
	assert.True(t, announced.Load(), "the end of a request changes the load too")
}
