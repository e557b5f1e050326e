package watch_test

import (
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
)

func TestCounters_ClaimOnlyWhatWasSeen(t *testing.T) {
	t.Parallel()
	probed := func(r *rig) {
		r.once(r.connect())
		r.until("the probe", func(load drain.Load) bool { return !load.LastCompletion.IsZero() && !held(load) })
	}
	waiting := func(r *rig) (client, app *net.TCPConn) {
		client, app = r.connect()
		r.pass(client, app, request)
		r.until("in flight", busy)
		return client, app
	}
	for name, c := range map[string]struct {
		want string
		play func(r *rig)
	}{
		"nothing comes":       {"clean", func(r *rig) { r.Close() }},
		"a probe is answered": {"clean", func(r *rig) { probed(r); r.Close() }},
		"a TCP check comes after the release": {"clean", func(r *rig) {
			r.Close()
			client, app := r.connect()
			client.Close()
			app.Close()
		}},
		"a client gives up": {"clean", func(r *rig) {
			client, app := waiting(r)
			client.Close()
			r.until("its FIN", func(load drain.Load) bool { return !busy(load) })
			app.Close()
			r.untilIdle()
			r.Close()
		}},
		"a request dies with the app": {"cut", func(r *rig) {
			probed(r)
			_, app := waiting(r)
			r.Close()
			app.Close()
		}},
		"the app crashes before it is released": {"cut", func(r *rig) {
			probed(r)
			_, app := waiting(r)
			r.listener.Close()
			r.reset(app)
			r.Close()
		}},
		"a download is reset": {"cut", func(r *rig) {
			_, app := waiting(r)
			go func() { _, _ = io.WriteString(app, bytes(32<<20)) }()
			r.until("bytes on their way", func(load drain.Load) bool { return load.Undelivered > 1<<20 })
			r.Close()
			r.reset(app)
		}},
		"a port that never answers has read a line": {"unknown", func(r *rig) {
			_, app := waiting(r)
			r.Close()
			app.Close()
		}},
		"later bytes may have needed no answer": {"unknown", func(r *rig) {
			client, app := r.connect()
			r.exchange(client, app, 1)
			time.Sleep(clearly)
			r.pass(client, app, request)
			r.Close()
			app.Close()
		}},
		"the app drops a request in the drain": {"unknown", func(r *rig) {
			_, app := waiting(r)
			app.Close()
			r.untilIdle()
			r.Close()
		}},
		"an answer after the signal may be only a part": {"unknown", func(r *rig) {
			client, app := waiting(r)
			r.Close()
			r.pass(app, client, answer)
			app.Close()
		}},
		"a request comes after the release": {"unknown", func(r *rig) {
			r.Close()
			r.once(r.connect())
			r.until("its end", func(load drain.Load) bool { return !load.LastOpaqueArrival.IsZero() })
		}},
		"thin traffic is still arriving": {"unknown", func(r *rig) {
			for range 3 {
				r.once(r.connect())
			}
			r.until("their ends", func(drain.Load) bool { return r.Counters().Served == 3 })
			r.Close()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			alone(t, func(r *rig) {
				r.Retire()
				c.play(r)
				assert.Equal(t, c.want, verdict(r.Counters()))
				r.until("a drain that starts afresh, once the connections have ended", func(drain.Load) bool {
					r.Resume()
					r.Retire()
					return verdict(r.Counters()) == "clean"
				})
			})
		})
	}
}

func TestCounters_AreUnsureOfAnswersAfterABackendHasStopped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		network  string
		requests int
		want     string
	}{"TCP": {"tcp", 1, "unknown"}, "a Unix socket": {"unix", 1, "unknown"}, "no request": {"tcp", 0, "clean"}} {
		t.Run(name, func(t *testing.T) {
			alone(t, func(r *rig) {
				backend, err := net.Listen(c.network, map[string]string{"tcp": "127.0.0.1:9000", "unix": filepath.Join(t.TempDir(), "s")}[c.network])
				require.NoError(t, err)
				r = rigOn(t, r.listener)
				backend.Close()
				r.Retire()
				for range c.requests {
					r.once(r.connect())
				}
				r.until("their ends", func(load drain.Load) bool { return int(r.Counters().Served) == c.requests && !held(load) })
				r.Close()
				assert.Equal(t, c.want, verdict(r.Counters()))
			})
		})
	}
}

func TestCounters_ClientsThatKeepSendingArePersistentAndHealthChecksAreNot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		clients, want int
		enough        func(rounds int, load drain.Load) bool
	}{
		"busy clients":   {20, 20, func(rounds int, load drain.Load) bool { return rounds > 2 && load.Arriving }},
		"a health check": {1, 0, func(rounds int, _ drain.Load) bool { return rounds > 2 }},
	} {
		t.Run(name, func(t *testing.T) {
			alone(t, func(r *rig) {
				idle, idleApp := r.connect()
				r.exchange(idle, idleApp, 10)
				kept := map[*net.TCPConn]*net.TCPConn{}
				for range c.clients {
					client, app := r.connect()
					kept[client] = app
				}
				r.Retire()
				for rounds := 0; !c.enough(rounds, r.fresh()); rounds++ {
					time.Sleep(100 * time.Millisecond)
					for client, app := range kept {
						r.exchange(client, app, 1)
					}
				}
				r.Close()
				assert.EqualValues(t, c.want, r.Counters().PersistentClients)
			}, func(c *watch.Config) { c.Meter.Quiet = nil })
		})
	}
}
