package watch_test

import (
	"context"
	"io"
	"net"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

func TestARequestIsInFlightUntilItIsAnswered(t *testing.T) {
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
			assert.Equal(t, 1, r.fresh().InFlight, "it waits to be accepted")
			app := r.accept()
			assert.Zero(t, r.fresh().InFlight, "it has sent nothing")
			assert.Zero(t, r.untilCalm().Arrivals)

			r.pass(client, app, request)
			r.watchFor(300*time.Millisecond, "in flight", busy)
			assert.Equal(t, hosts[1], r.fresh().Peers)
			r.pass(app, client, answer)
			load := r.untilCalm()
			assert.EqualValues(t, 1, load.Arrivals)
			assert.Greater(t, load.LastResponse.Sub(load.LastArrival), 200*time.Millisecond)
			assert.Equal(t, load.LastArrival, load.LastConnection)

			r.Close()
			app.Close()
			assert.Equal(t, drain.Counters{Observed: drain.ObservedConnections, Served: 1, Total: 1}, r.Counters())
		})
	}
}

func TestAConnectionThatCameAndWentBetweenLooksIsAnArrival(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t) {
		return
	}
	r, other := newRig(t), newRig(t)
	visit := func(r *rig, requests int) {
		client, app := r.connect()
		r.exchange(client, app, requests)
		client.Close()
		app.Close()
	}
	visit(r, 1)
	visit(r, 0)
	visit(other, 1)
	r.until("an arrival", func(load drain.Load) bool { return load.Arrivals > 0 })
	assert.EqualValues(t, 1, r.fresh().Arrivals, "a TCP probe and another port's request are none")

	// So many are no longer followed one by one, and then they are again.
	for round := range uint64(3) {
		for range 400 {
			visit(r, 1)
		}
		r.until("every arrival", func(load drain.Load) bool { return load.Arrivals >= 1+400*(round+1) })
	}
	r.fresh()
	before := r.fresh().Arrivals
	visit(other, 1)
	assert.Equal(t, before, r.fresh().Arrivals)
}

// A busy node delays the notice of an end, and so does an app that keeps a socket after its client has reset it.
func TestAnEndThatIsAnnouncedLateCountsOnce(t *testing.T) {
	t.Parallel()
	type moment int
	const (
		never moment = iota
		beforeTheDrain
		inTheDrain
	)
	for name, listed := range map[string]moment{"never listed": never, "listed before the drain": beforeTheDrain, "listed in the drain": inTheDrain} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testnet.Enter(t) {
				return
			}
			r := newRig(t)
			if listed != beforeTheDrain {
				r.Retire()
			}
			client, app := r.connect()
			r.exchange(client, app, 1)
			if listed != never {
				r.fresh()
			}
			r.reset(client)
			r.Retire()
			r.watchFor(1200*time.Millisecond, "nothing new", func(load drain.Load) bool { return load.Arrivals <= 1 })

			require.NoError(t, app.Close())
			r.until("the arrival", func(load drain.Load) bool { return load.Arrivals > 0 })
			r.watchFor(200*time.Millisecond, "one arrival", func(load drain.Load) bool { return load.Arrivals == 1 })
			assert.Equal(t, listed != beforeTheDrain, r.Counters().Served == 1)
		})
	}
}

func TestAServingPodIsLookedAtOnceASecondAtMost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	first := r.fresh()
	assert.GreaterOrEqual(t, r.fresh().AsOf.Sub(first.AsOf), time.Second)
}

func TestWhoSpokeLastIsKnownWhenBothSpokeInOneTick(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string]time.Duration{"back to back": 0, "paced": 60 * time.Millisecond} {
		for _, waiting := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				client, app := r.connect()
				for range 10 {
					time.Sleep(gap)
					r.exchange(client, app, 1)
				}
				if waiting {
					r.pass(client, app, request)
				}
				r.Retire()
				if waiting {
					r.watchFor(time.Second, "in flight", busy)
					r.pass(app, client, answer)
				}
				r.untilCalm()
				r.Close()
				assert.Equal(t, "clean", verdict(r.Counters()))
			})
		}
	}
}

// Each case leaves a connection with an answer unfinished, though the app spoke last.
func TestAnUnfinishedAnswerHoldsTheDrainAndIsNeverClean(t *testing.T) {
	t.Parallel()
	seasoned := func(r *rig, client, app *net.TCPConn) {
		r.exchange(client, app, 10)
		r.untilCalm()
	}
	for name, leave := range map[string]func(r *rig, client, app *net.TCPConn){
		"a head without its body": func(r *rig, client, app *net.TCPConn) { r.exchange(client, app, 1) },
		"a reader that has stopped": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			r.pass(client, app, request)
			go func() { _, _ = io.WriteString(app, bytes(32<<20)) }()
			r.until("bytes on their way", func(load drain.Load) bool { return load.Undelivered > 0 })
		},
		"an answer in pieces": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			r.exchange(client, app, 1)
			time.Sleep(2 * ticks)
			r.fresh()
			r.until("delivery", func(load drain.Load) bool { return load.Undelivered == 0 })
			r.pass(app, client, answer)
		},
		"a pause like one on another connection": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			otherClient, otherApp := r.connect()
			r.exchange(otherClient, otherApp, 1)
			r.watchFor(time.Second, "held", held)
			r.pass(otherApp, otherClient, answer)
			otherApp.Close()
			otherClient.Close()
			r.exchange(client, app, 1)
		},
		"a slow call behind a quick one": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			r.pass(client, app, request)
			r.watchFor(2*ticks, "in flight", busy)
			r.pass(client, app, request)
			r.watchFor(ticks, "in flight", busy)
			r.pass(app, client, answer)
		},
		"a slow call among quick ones, between two looks": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			r.exchange(client, app, 3)
			r.pass(client, app, request)
			r.exchange(client, app, 3)
		},
		"flow control in reply to a request": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			r.pass(client, app, request)
			r.pass(app, client, bytes(26))
			r.until("a stream", func(load drain.Load) bool { return load.Streams == 1 })
		},
		"HTTP/2's settings after a first request": func(r *rig, client, app *net.TCPConn) {
			r.pass(client, app, request)
			r.pass(app, client, bytes(58))
			r.pass(client, app, bytes(9))
			time.Sleep(ticks)
			r.pass(app, client, bytes(9))
			r.until("a stream", func(load drain.Load) bool { return load.Streams == 1 })
		},
		"a request too short for HTTP/1": func(r *rig, client, app *net.TCPConn) {
			seasoned(r, client, app)
			r.pass(client, app, bytes(18))
			r.pass(app, client, answer)
		},
		"100 Continue": func(r *rig, client, app *net.TCPConn) {
			r.pass(client, app, request)
			r.pass(app, client, "HTTP/1.1 100 Continue\r\n\r\n")
			r.until("a stream", func(load drain.Load) bool { return load.Streams == 1 })
		},
		"TLS session tickets after a first request": func(r *rig, client, app *net.TCPConn) {
			r.pass(client, app, bytes(517))
			r.pass(app, client, bytes(1400))
			r.pass(client, app, bytes(80)+request)
			r.pass(app, client, bytes(510))
			r.until("a stream", func(load drain.Load) bool { return load.Streams == 1 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, func(c *watch.Config) { c.Quiet = new(4 * time.Second) })
			r.Retire()
			client, app := r.connect()
			leave(r, client, app)
			// Longer than any connection is given after its last byte.
			r.watchFor(700*time.Millisecond, "held", held)
			r.Close()
			app.Close()
			assert.NotEqual(t, "clean", verdict(r.Counters()))
		})
	}
}

func TestAConnectionThatNeverFinishesIsAStream(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Retire()
	slowClient, slowApp := r.connect()
	r.pass(slowClient, slowApp, request)
	client, app := r.connect()
	r.exchange(client, app, 1)
	time.Sleep(ticks)
	r.fresh()
	const settingsAck = 9
	r.pass(client, app, bytes(settingsAck))

	load := r.until("a stream", func(load drain.Load) bool { return load.Streams == 1 })
	assert.Equal(t, 1, load.InFlight, "a request is not taken for one")
	r.EndStreams(time.Hour)
	assert.Equal(t, 1, r.fresh().Streams)
	r.EndStreams(0)
	assert.Zero(t, r.fresh().Streams)
	r.Resume()
	assert.Equal(t, 1, r.Load().Streams)
}

func TestEveryListenerOfAPortCounts(t *testing.T) {
	t.Parallel()
	address := testport.Address(t)
	shared := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	var listeners [3]net.Listener
	for i := range listeners {
		var err error
		listeners[i], err = shared.Listen(t.Context(), "tcp", address)
		require.NoError(t, err)
		defer listeners[i].Close()
	}
	r := rigOn(t, listeners[0])
	r.Retire()
	for range 30 {
		_, err := io.WriteString(r.dial(), request)
		require.NoError(t, err)
	}
	r.until("all in flight", func(load drain.Load) bool { return load.InFlight == 30 && load.Arrivals == 30 })

	r.Close()
	listeners[0].Close()
	listeners[1].Close()
	r.fresh()
	assert.Equal(t, drain.Running, r.Presence())
	listeners[2].Close()
	r.until("none in flight", func(load drain.Load) bool { return load.InFlight == 0 })
	assert.EqualValues(t, 30, r.Counters().Cut)
	assert.Equal(t, drain.Refusing, r.Presence())
}

func TestAClientThatAFullQueueTurnedAwayIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	raw, err := r.listener.(*net.TCPListener).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, unix.Listen(int(fd), 0)) }))
	r.Retire()
	first := r.dial()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.listener.Addr().String()); err == nil {
			conn.Close()
		}
	}()
	r.until("the overflow", func(load drain.Load) bool { return load.Closing > 0 })
	r.accept().Close()
	first.Close()
	r.watchFor(300*time.Millisecond, "held, with nothing in the table", held)
	r.Close()
	assert.Equal(t, "unknown", verdict(r.Counters()))
}

func TestAPortOnWhichNothingListensIsNamedAndProvesNothing(t *testing.T) {
	t.Parallel()
	port := portOf(testport.Address(t))
	core, logs := observer.New(zap.WarnLevel)
	w := watch.New(watch.Config{Ports: []uint16{port}, Log: zap.New(core)})
	defer w.Stop()
	assert.True(t, w.Load().Open, "the drain must last its --min-wait")
	assert.Equal(t, drain.Unseen, w.Presence())

	w.Retire()
	w.Close()
	counters := w.Counters()
	assert.Equal(t, drain.ObservedNothing, counters.Observed)
	assert.Equal(t, strconv.Itoa(int(port)), counters.Unlistened)
	assert.Equal(t, 1, logs.FilterMessageSnippet("nothing has listened").Len())
}

func TestWithoutTheTableADrainIsAFixedWait(t *testing.T) {
	t.Parallel()
	core, logs := observer.New(zap.WarnLevel)
	made := make(chan *watch.Watch)
	go func() {
		// The thread is never unlocked, so it ends with its filter.
		runtime.LockOSThread()
		assert.NoError(t, refuseSockets())
		made <- watch.New(watch.Config{Ports: []uint16{8080}, Log: zap.New(core)})
	}()
	w := <-made
	defer w.Stop()
	w.Retire()
	assert.Equal(t, drain.Load{Open: true}, w.Load())
	w.Close()
	counters := w.Counters()
	assert.Equal(t, drain.ObservedNothing, counters.Observed)
	assert.Contains(t, counters.Unwatchable, "socket table")
	assert.Equal(t, 1, logs.FilterMessageSnippet("fixed wait").Len())
}

// refuseSockets makes this thread's socket calls fail, as a sandbox fails those for netlink.
func refuseSockets() error {
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SOCKET, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPROTONOSUPPORT)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return errno
	}
	return nil
}

func TestWhatTheAppSaysRightAfterAnUploadMayBeNoAnswer(t *testing.T) {
	t.Parallel()
	for delay, want := range map[time.Duration]string{ticks: "unknown", 700 * time.Millisecond: "clean"} {
		r := newRig(t)
		client, app := r.connect()
		r.exchange(client, app, 10)
		r.Retire()
		r.pass(client, app, bytes(20_000))
		r.fresh()
		time.Sleep(delay)
		// As long as a few frames of flow control, or as a short answer.
		r.pass(app, client, bytes(150))
		spoke := time.Now()
		if r.untilCalm(); want == "unknown" {
			assert.Greater(t, time.Since(spoke), 1500*time.Millisecond)
		}
		r.Close()
		app.Close()
		assert.Equal(t, want, verdict(r.Counters()))
	}
}

func TestANewConnectionIsGivenAMomentToSpeak(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Retire()
	dialled := time.Now()
	_, app := r.connect()
	r.untilCalm()
	assert.Greater(t, time.Since(dialled), 450*time.Millisecond)
	r.Close()
	app.Close()
	assert.Equal(t, "clean", verdict(r.Counters()))

	check, app := r.connect()
	check.Close()
	r.fresh()
	app.Close()
	assert.Equal(t, "clean", verdict(r.Counters()), "its client had nothing to say")

	_, app = r.connect()
	r.fresh()
	app.Close()
	assert.Equal(t, "unknown", verdict(r.Counters()), "its client had no time to")
}
