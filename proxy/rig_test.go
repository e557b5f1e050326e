package proxy_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// testTimeout bounds waits for things that must happen; no test depends on how long they take.
const testTimeout = 20 * time.Second

const (
	get      = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	post     = "POST /orders?token=secret HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"
	okay     = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	okayLast = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
)

func TestMain(m *testing.M) {
	// The parallel tests mostly wait. The flag still overrides this.
	_ = flag.Set("test.parallel", "8")
	goleak.VerifyTestMain(m)
}

// rig is a running relay, with the test playing both the client and the app on real sockets.
type rig struct {
	*proxy.Relay
	t       testing.TB
	appPort *net.TCPListener
	logs    *observer.ObservedLogs
	stop    func()
}

func listen(t testing.TB, address string) *net.TCPListener {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.(*net.TCPListener)
}

func newRig(t testing.TB, config proxy.Config) *rig {
	port := listen(t, "127.0.0.1:0")
	r := startRelay(t, config, port.Addr().String())
	r.appPort = port
	r.accept().Close() // The relay's check that the app listens.
	r.await("the traffic port", func(load drain.Load) bool { return load.Open })
	return r
}

func startRelay(t testing.TB, config proxy.Config, upstream string) *rig {
	core, logs := observer.New(zap.WarnLevel)
	config.Log = zap.New(core)
	config.Routes = []proxy.Route{{Listen: "127.0.0.1:0", Upstream: upstream, TCP: len(config.Routes) > 0 && config.Routes[0].TCP}}
	relay, err := proxy.New(config)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { relay.Run(ctx) })
	r := &rig{Relay: relay, t: t, logs: logs, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(func() {
		r.stop()
		assert.Zero(t, relay.Stats().BufferedBytes, "buffers left behind")
		assert.Zero(t, relay.Stats().Connections)
		assert.Empty(t, logs.FilterField(zap.String("problem", "panic")).All())
	})
	return r
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	require.Eventually(r.t, holds, testTimeout, time.Millisecond, what)
}

func (r *rig) await(what string, holds func(drain.Load) bool) {
	r.t.Helper()
	r.eventually(what, func() bool { return holds(r.Load()) })
}

func (r *rig) awaitIdle() {
	r.t.Helper()
	r.await("nothing in flight", func(load drain.Load) bool { return load.InFlight+load.Streams+load.Closing == 0 })
}

func (r *rig) awaitBuffered() {
	r.t.Helper()
	r.eventually("bytes in a buffer", func() bool { return r.Stats().BufferedBytes > 0 })
}

func (r *rig) dial() *peer {
	r.t.Helper()
	before := r.Stats().Accepted
	client := dial(r.t, r.Addr())
	r.eventually("the accept", func() bool { return r.Stats().Accepted > before })
	return client
}

func (r *rig) accept() *peer {
	r.t.Helper()
	require.NoError(r.t, r.appPort.SetDeadline(time.Now().Add(testTimeout)))
	conn, err := r.appPort.Accept()
	require.NoError(r.t, err)
	return newPeer(r.t, conn)
}

// expectNoDial relies on the relay having acted already: a connection on loopback is made at once.
func (r *rig) expectNoDial() {
	r.t.Helper()
	require.NoError(r.t, r.appPort.SetDeadline(time.Now().Add(20*time.Millisecond)))
	_, err := r.appPort.Accept()
	require.ErrorIs(r.t, err, os.ErrDeadlineExceeded)
}

// open returns both ends of a connection on which the app has got these bytes.
func (r *rig) open(first string) (client, app *peer) {
	r.t.Helper()
	client = r.dial()
	client.send(first)
	app = r.accept()
	app.expect(first)
	return client, app
}

// idle returns both ends of a keep-alive connection that has had one exchange.
func (r *rig) idle() (client, app *peer) {
	r.t.Helper()
	client, app = r.open(get)
	app.tell(client, okay)
	return client, app
}

type peer struct {
	*net.TCPConn
	t testing.TB
}

func dial(t testing.TB, address string) *peer {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	return newPeer(t, conn)
}

func newPeer(t testing.TB, conn net.Conn) *peer {
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return &peer{conn.(*net.TCPConn), t}
}

func (p *peer) send(text string) {
	p.t.Helper()
	_, err := io.WriteString(p, text)
	require.NoError(p.t, err)
}

func (p *peer) expect(want string) {
	p.t.Helper()
	got := make([]byte, len(want))
	n, err := io.ReadFull(p, got)
	require.Equal(p.t, want, string(got[:n]), err)
}

// tell sends bytes that the other end must get unchanged.
func (p *peer) tell(other *peer, text string) {
	p.t.Helper()
	p.send(text)
	other.expect(text)
}

// readToEOF reads up to a FIN.
func (p *peer) readToEOF() string {
	p.t.Helper()
	got, err := io.ReadAll(p)
	require.NoError(p.t, err, "after %q", got)
	return string(got)
}

func (p *peer) expectEnd(want string) {
	p.t.Helper()
	require.Equal(p.t, want, p.readToEOF())
}

func (p *peer) expectReset(want string) {
	p.t.Helper()
	got, err := io.ReadAll(p)
	require.Equal(p.t, want, string(got))
	require.ErrorIs(p.t, err, syscall.ECONNRESET)
}

func (p *peer) expectSilence() {
	p.t.Helper()
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(30*time.Millisecond)))
	got, err := io.ReadAll(p)
	require.True(p.t, len(got) == 0 && errors.Is(err, os.ErrDeadlineExceeded), "got %q, %v", got, err)
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(testTimeout)))
}

func (p *peer) reset() {
	require.NoError(p.t, p.SetLinger(0))
	p.Close()
}

func (p *peer) halfClose() { require.NoError(p.t, p.CloseWrite()) }
