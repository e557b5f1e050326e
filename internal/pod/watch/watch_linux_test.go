package watch_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

func TestLoad_ARequestIsInFlightUntilItIsAnswered(t *testing.T) {
	t.Parallel()
	for name, hosts := range map[string][2]string{"IPv4": {"127.0.0.1", "127.0.0.1"}, "IPv6": {"::1", "::1"}, "IPv4 on IPv6": {"::", "127.0.0.1"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testnet.Enter(t) {
				return
			}
			listener, err := net.Listen("tcp", net.JoinHostPort(hosts[0], "8080"))
			require.NoError(t, err)
			r := rigOn(t, listener)
			r.Retire()
			client, err := net.Dial("tcp", net.JoinHostPort(hosts[1], "8080"))
			require.NoError(t, err)
			defer client.Close()
			assert.Equal(t, 1, r.fresh().Unclear, "its request may be on its way")

			app := r.accept()
			r.pass(client, app, request)
			r.watchFor(drain.CheckTime+clearly, "in flight", busy)
			assert.Equal(t, hosts[1], r.fresh().Peers)
			r.pass(app, client, answer)
			app.Close()
			load := r.untilIdle()
			assert.Greater(t, load.LastResponse.Sub(load.LastOpaqueArrival), drain.CheckTime)
			assert.Zero(t, load.Arrivals)

			r.Close()
			assert.Equal(t, drain.Counters{Observed: drain.ObservedConnections, Served: 1, Total: 1}, r.Counters())
		})
	}
}

func TestLoad_NoRequestIsTakenForAProbe(t *testing.T) {
	t.Parallel()
	for name, changes := range map[string][]func(*watch.Config){"a watch": nil, "beside a relay": {secondary}} {
		t.Run(name, func(t *testing.T) {
			alone(t, func(r *rig) {
				first, firstApp := r.connectFrom(node)
				r.pass(first, firstApp, request)
				r.once(r.connectFrom(node))
				r.Retire()
				second, secondApp := r.connectFrom(node)
				r.pass(second, secondApp, request)
				r.watchFor(2500*time.Millisecond, "both in flight", func(load drain.Load) bool { return load.InFlight == 2 })
			}, changes...)
		})
	}
}

func TestLoad_WhatHoldsADrain(t *testing.T) {
	t.Parallel()
	// The rig's --quiet makes the wait for an unclear connection 2 s.
	const briefly, always = true, false
	for name, c := range map[string]struct {
		briefly bool
		play    func(r *rig, client, app *net.TCPConn)
	}{
		"a later request": {always, func(r *rig, client, app *net.TCPConn) {
			r.exchange(client, app, 3)
			time.Sleep(clearly)
			r.pass(client, app, request)
		}},
		"a request that the app has not read": {always, func(r *rig, client, app *net.TCPConn) {
			r.exchange(client, app, 3)
			_, _ = io.WriteString(client, request)
		}},
		"a reader that has stopped": {always, func(r *rig, client, app *net.TCPConn) {
			r.pass(client, app, request)
			go func() { _, _ = io.WriteString(app, bytes(32<<20)) }()
		}},
		"an answer, or only its head": {briefly, func(r *rig, client, app *net.TCPConn) { r.exchange(client, app, 1) }},
		"a request right behind an answer, or an acknowledgement": {briefly, func(r *rig, client, app *net.TCPConn) {
			r.exchange(client, app, 3)
			r.pass(client, app, request)
		}},
		"a client that gave up, or closed its half": {briefly, func(r *rig, client, app *net.TCPConn) {
			r.pass(client, app, request)
			client.Close()
		}},
		"a client that has yet to speak": {briefly, func(*rig, *net.TCPConn, *net.TCPConn) {}},
	} {
		t.Run(name, func(t *testing.T) {
			alone(t, func(r *rig) {
				began := time.Now()
				r.Retire()
				client, app := r.connect()
				c.play(r, client, app)
				if c.briefly {
					r.untilIdle()
					assert.Greater(t, time.Since(began), 1900*time.Millisecond)
				} else {
					r.until("in flight", busy)
					r.watchFor(2500*time.Millisecond, "in flight", busy)
				}
				r.Close()
				assert.Equal(t, "unknown", verdict(r.Counters()))
			})
		})
	}
}

func TestLoad_OnlyFastTrafficIsArrivingAndASignOfLife(t *testing.T) {
	alone(t, func(r *rig) {
		r.Retire()
		for range 100 {
			client, app := r.connect()
			client.Close()
			app.Close()
		}
		for range 5 {
			r.once(r.connect())
		}
		r.until("the probes", func(drain.Load) bool { return r.Counters().Served == 5 })
		assert.False(t, r.Load().Arriving)
		assert.Zero(t, r.Load().LastResponse)

		for range 20 {
			r.once(r.connect())
		}
		load := r.until("arrivals between two polls", func(load drain.Load) bool { return load.Arriving })
		assert.NotZero(t, load.LastResponse)
		assert.NotZero(t, load.LastConnection)
		r.untilIdle()
	}, func(c *watch.Config) { c.Meter.Quiet = nil })
}

func TestLoad_ABusyPodIsAliveOnlyWhileItAnswers(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes several polls of a serving pod, which are a second apart")
	}
	alone(t, func(r *rig) {
		// Each step opens more connections than are followed one by one.
		after := func(step func()) (began time.Time, load drain.Load) {
			began = time.Now()
			return began, r.until("several polls", func(load drain.Load) bool {
				for range 5 {
					step()
				}
				return load.LastOpaqueArrival.Sub(began) > 4*time.Second
			})
		}
		began, load := after(func() { r.once(r.connect()) })
		assert.Greater(t, load.LastResponse.Sub(began), 3*time.Second)

		began, load = after(func() {
			client, app := r.connect()
			r.pass(client, app, request)
			r.reset(client)
			app.Close()
		})
		assert.Less(t, load.LastResponse.Sub(began), 3*time.Second)
	})
}

func TestLoad_AStreamHoldsUntilItWouldHaveBeenEnded(t *testing.T) {
	if testing.Short() {
		t.Skip("a connection is a stream only after 10 s")
	}
	alone(t, func(r *rig) {
		r.Retire()
		client, app := r.connect()
		r.exchange(client, app, 1)
		r.until("a stream", func(load drain.Load) bool {
			require.True(t, held(r.fresh()))
			r.pass(app, client, "event")
			return load.Streams == 1
		})
		lastResponse := r.fresh().LastResponse
		r.EndStreams(time.Hour)
		r.watchFor(clearly, "a stream", func(load drain.Load) bool { return load.Streams == 1 })
		r.pass(app, client, "event")
		r.EndStreams(0)
		assert.False(t, held(r.fresh()))
		assert.Equal(t, lastResponse, r.Load().LastResponse, "its bytes are no sign of life")
	})
}

// A busy node delays the notice of an end, and so does an app that keeps a socket after its client has reset it.
func TestAnEndThatIsAnnouncedLateCountsOnce(t *testing.T) {
	alone(t, func(r *rig) {
		r.Retire()
		client, app := r.connect()
		r.exchange(client, app, 1)
		r.fresh()
		r.reset(client)
		r.untilIdle()
		r.watchFor(clearly, "nothing new", func(load drain.Load) bool { return !held(load) })
		r.Close()
		app.Close()
		r.watchFor(clearly, "nothing new", func(load drain.Load) bool { return !held(load) })
		assert.Equal(t, drain.Counters{Observed: drain.ObservedConnections, Served: 1, Total: 1}, r.Counters())
	})
}

// While a busy pod serves, the watch follows the ends of connections for only a moment after each poll.
func TestARequestThatEndedUnseenBeforeTheDrainIsNotTheDrains(t *testing.T) {
	alone(t, func(r *rig) {
		for range 500 {
			r.once(r.connect())
		}
		client, app := r.connect()
		r.pass(client, app, request)
		r.until("in flight", busy)
		time.Sleep(clearly)
		r.pass(app, client, answer)
		client.Close()
		app.Close()
		time.Sleep(clearly)

		r.Retire()
		r.watchFor(2*time.Second, "nothing in flight", func(load drain.Load) bool { return load.InFlight == 0 })
		r.Close()
		assert.Equal(t, "clean", verdict(r.Counters()))
	})
}

// silentTraffic is a source that has nothing to say.
type silentTraffic struct{ drain.Traffic }

func (silentTraffic) Load() drain.Load         { return drain.Load{} }
func (silentTraffic) Counters() drain.Counters { return drain.Counters{} }

func TestBeside_LosesNothingThatTheWatchSays(t *testing.T) {
	alone(t, func(r *rig) {
		r.Retire()
		for range 20 {
			r.once(r.connect())
		}
		r.connect()
		client, app := r.connect()
		r.pass(client, app, request)
		go func() { _, _ = io.WriteString(app, bytes(32<<20)) }()
		r.until("a reader that has stopped", func(load drain.Load) bool { return load.Receiving })
		r.Close()
		both := r.Beside(silentTraffic{})
		assert.Equal(t, r.Counters(), both.Counters())
		// Each call may poll, and so see more bytes go.
		r.until("the same load", func(load drain.Load) bool { return load == both.Load() })
	}, func(c *watch.Config) { c.Meter.Quiet = new(time.Minute) })
}

func TestAListingInManyPartsCountsEachConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const count = 300
	for range count {
		client, app := r.connect()
		r.pass(client, app, request)
	}
	r.Retire()
	assert.Equal(t, count, r.fresh().InFlight)
}

// The connections stay in their listeners' queues, where they need no second descriptor. A poll reads the same of them.
func BenchmarkPoll10000Connections(b *testing.B) {
	var ports []uint16
	for range 4 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		defer listener.Close()
		ports = append(ports, portOf(listener.Addr().String()))
		for range 2500 {
			client, err := net.DialTimeout("tcp", listener.Addr().String(), timeout)
			require.NoError(b, err)
			defer client.Close()
			_, err = client.Write([]byte(request))
			require.NoError(b, err)
		}
	}
	w := watch.New(watch.Config{Ports: ports})
	defer w.Stop()
	w.Retire()
	require.Equal(b, 10_000, w.Load().InFlight)
	for b.Loop() {
		// Counters always polls.
		w.Counters()
	}
}
