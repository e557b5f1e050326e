package watch_test

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

const (
	timeout, poll = 20 * time.Second, 5 * time.Millisecond
	// A client that speaks this long after the app has clearly spoken last.
	clearly   = 300 * time.Millisecond
	pod, node = "192.0.2.7", "192.0.2.1"
)

var (
	request = "GET /a/path/of/the/usual/length HTTP/1.1\r\nHost: example.test\r\nAccept: */*\r\n\r\n"
	answer  = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 8\r\n\r\nanswered"
)

// rig is a watched port at which a test plays both the app and its clients.
type rig struct {
	*testing.T
	*watch.Watch
	listener net.Listener
	port     uint16
	own      *watch.Own
}

// alone runs a test in a network of its own, where no other test's listeners and resets can be seen.
func alone(t *testing.T, test func(r *rig), changes ...func(*watch.Config)) {
	t.Parallel()
	if testnet.Enter(t, "address add "+pod+"/32 dev lo", "address add "+node+"/32 dev lo") {
		test(newRig(t, changes...))
	}
}

func secondary(c *watch.Config) { c.Secondary, c.Relay = true, []uint16{80} }

func newRig(t *testing.T, changes ...func(*watch.Config)) *rig {
	t.Helper()
	listener, err := net.Listen("tcp", testport.Address(t))
	require.NoError(t, err)
	return rigOn(t, listener, changes...)
}

func rigOn(t *testing.T, listener net.Listener, changes ...func(*watch.Config)) *rig {
	t.Helper()
	r := &rig{T: t, listener: listener, port: portOf(listener.Addr().String()), own: new(watch.Own)}
	config := watch.Config{Ports: []uint16{r.port}, Own: r.own, Meter: drain.OpaqueMeter{Quiet: new(time.Duration(0))}}
	for _, change := range changes {
		change(&config)
	}
	r.Watch = watch.New(config)
	t.Cleanup(func() { r.Stop(); listener.Close() })
	return r
}

func portOf(address string) uint16 { return netip.MustParseAddrPort(address).Port() }

func (r *rig) dial() *net.TCPConn {
	r.Helper()
	conn, err := net.Dial("tcp", r.listener.Addr().String())
	require.NoError(r, err)
	r.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

func (r *rig) accept() *net.TCPConn {
	r.Helper()
	conn, err := r.listener.Accept()
	require.NoError(r, err)
	r.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

func (r *rig) connect() (client, app *net.TCPConn) { return r.dial(), r.accept() }

// pass sends text from one end, and reads it at the other.
func (r *rig) pass(from, to net.Conn, text string) {
	r.Helper()
	_, err := io.WriteString(from, text)
	require.NoError(r, err)
	_, err = io.CopyN(io.Discard, to, int64(len(text)))
	require.NoError(r, err)
}

// reset takes the app's end out of the table too. Its end is announced only when the app closes it.
func (r *rig) reset(client *net.TCPConn) {
	r.Helper()
	require.NoError(r, client.SetLinger(0))
	require.NoError(r, client.Close())
}

func (r *rig) exchange(client, app net.Conn, times int) {
	r.Helper()
	for range times {
		r.pass(client, app, request)
		r.pass(app, client, answer)
	}
}

// once makes one request, and closes its connection.
func (r *rig) once(client, app *net.TCPConn) {
	r.exchange(client, app, 1)
	client.Close()
	app.Close()
}

// fresh polls now, which a watch does in a drain whenever it is asked for its counters.
func (r *rig) fresh() drain.Load {
	r.Counters()
	return r.Load()
}

func (r *rig) until(what string, holds func(drain.Load) bool) drain.Load {
	r.Helper()
	for began := time.Now(); ; time.Sleep(poll) {
		load := r.Load()
		if holds(load) {
			return load
		}
		require.Less(r, time.Since(began), timeout, "waiting for %s: %+v", what, load)
	}
}

func (r *rig) untilIdle() drain.Load {
	r.Helper()
	r.fresh()
	return r.until("nothing to wait for", func(load drain.Load) bool { return !held(load) })
}

// watchFor goes on polling, and checks every load.
func (r *rig) watchFor(span time.Duration, what string, holds func(drain.Load) bool) {
	r.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(poll) {
		load := r.fresh()
		require.True(r, holds(load), "%s: %+v", what, load)
	}
}

func held(load drain.Load) bool { return load.InFlight+load.Streams+load.Unclear > 0 || load.Arriving }

func busy(load drain.Load) bool { return load.InFlight == 1 }

func verdict(counters drain.Counters) string {
	switch {
	case counters.Cut > 0:
		return "cut"
	case counters.Unsure || counters.LateConnections > 0:
		return "unknown"
	default:
		return "clean"
	}
}

func bytes(n int) string { return strings.Repeat("x", n) }
