package watch_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func TestTheVerdictClaimsWhatWasSeen(t *testing.T) {
	t.Parallel()
	const farewell, paused = 24, 700 * time.Millisecond
	waiting := func(r *rig, client, app *net.TCPConn) {
		r.pass(client, app, request)
		r.until("in flight", busy)
	}
	gone := func(r *rig) { r.until("its end", func(load drain.Load) bool { return !held(load) }) }
	releaseThenFree := func(r *rig, client, app *net.TCPConn) {
		r.reset(client)
		time.Sleep(paused)
		r.Close()
		app.Close()
		r.until("its arrival", func(load drain.Load) bool { return load.Arrivals > 0 })
	}
	for name, c := range map[string]struct {
		want string
		play func(r *rig, client, app *net.TCPConn)
	}{
		"a request dies with the app": {"cut", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			r.Close()
			app.Close()
		}},
		"a later request dies with the app": {"cut", func(r *rig, client, app *net.TCPConn) {
			r.exchange(client, app, 10)
			r.untilCalm()
			waiting(r, client, app)
			r.Close()
			app.Close()
		}},
		"a request comes and dies between two looks": {"cut", func(r *rig, _, _ *net.TCPConn) {
			r.Close()
			late, lateApp := r.connect()
			r.pass(late, lateApp, request)
			lateApp.Close()
			r.until("its arrival", func(load drain.Load) bool { return load.Arrivals > 0 })
		}},
		"the app crashes before it is released": {"cut", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			require.NoError(r, app.SetLinger(0))
			app.Close()
			r.listener.Close()
			r.Close()
		}},
		"a download is reset": {"cut", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			go func() { _, _ = io.WriteString(app, bytes(32<<20)) }()
			r.until("bytes on their way", func(load drain.Load) bool { return load.Undelivered > 1<<20 })
			r.Close()
			require.NoError(r, app.SetLinger(0))
			app.Close()
		}},
		"a reset overtakes the acknowledgement of a whole answer": {"unknown", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			// Closing with this unread sends the reset.
			_, err := io.WriteString(client, bytes(farewell))
			require.NoError(r, err)
			r.Close()
			raw, err := client.SyscallConn()
			require.NoError(r, err)
			require.NoError(r, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) }))
			require.NoError(r, err)
			_, err = io.WriteString(app, answer)
			require.NoError(r, err)
			app.Close()
			_, err = io.CopyN(io.Discard, client, int64(len(answer)))
			require.NoError(r, err, "the client has it all")
			gone(r)
		}},
		"the app finishes a request after its signal": {"clean", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			r.Close()
			r.watchFor(600*time.Millisecond, "in flight", busy)
			r.pass(app, client, answer)
			app.Close()
		}},
		"a client only makes room after a download": {"unknown", func(r *rig, client, app *net.TCPConn) {
			const windowUpdate = 13
			r.pass(client, app, request)
			r.pass(app, client, bytes(10_000))
			time.Sleep(ticks)
			r.fresh()
			for range 10 {
				r.pass(client, app, bytes(windowUpdate))
			}
			r.Close()
			app.Close()
		}},
		"a client makes room, and the watch is paused": {"unknown", func(r *rig, client, app *net.TCPConn) {
			r.pass(client, app, request)
			r.pass(app, client, bytes(10_000))
			time.Sleep(ticks)
			r.Close()
			// So many window updates at once are as long as a request.
			_, err := io.WriteString(client, bytes(200))
			require.NoError(r, err)
			app.Close()
			time.Sleep(paused)
		}},
		"an answer begins at the signal, and the watch is paused": {"unknown", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			r.Close()
			r.pass(app, client, answer[:len(answer)-1])
			app.Close()
			client.Close()
			time.Sleep(paused)
		}},
		"the app only says farewell": {"unknown", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			r.Close()
			r.watchFor(600*time.Millisecond, "in flight", busy)
			r.pass(app, client, bytes(farewell))
			app.Close()
		}},
		"a request is still open at the report": {"unknown", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			r.Close()
		}},
		"a request comes after the release": {"unknown", func(r *rig, client, app *net.TCPConn) {
			r.Close()
			r.exchange(client, app, 1)
		}},
		"a client gives up": {"clean", func(r *rig, client, app *net.TCPConn) {
			waiting(r, client, app)
			client.Close()
			r.watchFor(ticks, "in flight, as it may be half-closed", busy)
			app.Close()
			gone(r)
			r.Close()
		}},
		"both say farewell on an idle connection": {"clean", func(r *rig, client, app *net.TCPConn) {
			r.exchange(client, app, 10)
			r.untilCalm()
			r.Close()
			r.pass(app, client, bytes(farewell))
			r.fresh()
			r.pass(client, app, bytes(farewell))
			client.Close()
			app.Close()
			gone(r)
		}},
		"the app's exit frees the socket of a client that gave up long before": {"unknown", func(r *rig, _, _ *net.TCPConn) {
			brief, briefApp := r.connect()
			r.pass(brief, briefApp, request)
			releaseThenFree(r, brief, briefApp)
		}},
		"the app's exit frees the socket of a client that was answered long before": {"clean", func(r *rig, _, _ *net.TCPConn) {
			brief, briefApp := r.connect()
			r.exchange(brief, briefApp, 1)
			releaseThenFree(r, brief, briefApp)
		}},
		"a connection is refused": {"unknown", func(r *rig, _, _ *net.TCPConn) {
			r.Close()
			r.listener.Close()
			_, err := net.Dial("tcp", r.listener.Addr().String())
			require.Error(r, err)
			require.Eventually(r, func() bool { return r.Counters().LateConnections == 1 }, patience, poll)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.Retire()
			client, app := r.connect()
			c.play(r, client, app)
			assert.Equal(t, c.want, verdict(r.Counters()))

			client.Close()
			app.Close()
			gone(r)
			r.Resume()
			r.Retire()
			assert.Equal(t, "clean", verdict(r.Counters()), "the next drain starts afresh")
		})
	}
}

func TestClientsThatKeepSendingAreCountedAsPersistent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	idleClient, idleApp := r.connect()
	r.exchange(idleClient, idleApp, 10)
	r.untilCalm()
	client, app := r.connect()
	r.Retire()
	for range 3 {
		r.exchange(client, app, 1)
		r.fresh()
	}
	r.Close()
	assert.EqualValues(t, 1, r.Counters().PersistentClients)
}
