package watch_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

func (r *rig) connectFrom(address string) (client, app *net.TCPConn) {
	r.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).Dial("tcp", r.listener.Addr().String())
	require.NoError(r, err)
	r.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn), r.accept()
}

func (r *rig) connectAsOurs(address string) (client, app *net.TCPConn) {
	r.Helper()
	client, app = r.connectFrom(address)
	raw, err := client.SyscallConn()
	require.NoError(r, err)
	require.NoError(r, raw.Control(func(fd uintptr) { r.own.Dialled(int(fd), r.port) }))
	return client, app
}

func TestOwn_OnlyOthersAreTraffic(t *testing.T) {
	alone(t, func(r *rig) {
		kept, keptApp := r.connectAsOurs("127.0.0.1")
		r.pass(kept, keptApp, request)
		r.Retire()
		for range 200 {
			r.once(r.connectAsOurs(pod))
			r.Load()
		}
		assert.Equal(t, drain.Load{}, r.fresh())
		assert.Equal(t, drain.Counters{}, r.Counters())

		r.once(r.connectFrom(pod))
		client, app := r.connectFrom("127.0.0.1")
		r.pass(client, app, request)
		r.until("the other client", busy)
		r.Close()
		keptApp.Close()
		app.Close()
		assert.Equal(t, drain.Counters{Observed: drain.ObservedConnections, Served: 1, Total: 1, Cut: 1, BypassConnections: 2}, r.Counters())
	}, secondary)
}

func TestOwn_ADialCanShowAClientsAddress(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t, "address add "+pod+"/32 dev lo", "address add "+node+"/32 dev lo") {
		return
	}
	listener, err := net.Listen("tcp", pod+":8080")
	require.NoError(t, err)
	r := rigOn(t, listener, secondary)
	r.Retire()
	for inFlight, as := range []string{node, "192.0.2.99"} {
		client, app := r.connectFrom(node)
		raw, err := client.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) { r.own.DialledAs(int(fd), r.port, netip.MustParseAddr(as)) }))
		r.pass(client, app, request)
		assert.Equal(t, inFlight, r.fresh().InFlight)
	}
}

func TestOwn_AnotherClientOnAPortThatWeHaveJustUsedIsTraffic(t *testing.T) {
	alone(t, func(r *rig) {
		r.Retire()
		ours, app := r.connectAsOurs("127.0.0.1")
		r.exchange(ours, app, 1)
		r.fresh()
		// A reset leaves no TIME_WAIT to keep the port.
		r.reset(ours)
		app.Close()

		other, err := (&net.Dialer{LocalAddr: ours.LocalAddr()}).Dial("tcp", r.listener.Addr().String())
		require.NoError(t, err)
		defer other.Close()
		r.pass(other, r.accept(), request)
		r.until("the other client", busy)
	}, secondary)
}

func TestOwn_EndsThatAreAnnouncedLateAreNoTraffic(t *testing.T) {
	alone(t, func(r *rig) {
		r.Retire()
		listed, listedApp := r.connectAsOurs("127.0.0.1")
		r.exchange(listed, listedApp, 1)
		r.fresh()
		brief, briefApp := r.connectAsOurs("127.0.0.1")
		r.exchange(brief, briefApp, 1)
		r.reset(listed)
		r.reset(brief)
		noTraffic := func(load drain.Load) bool { return load.LastOpaqueArrival.IsZero() }
		r.watchFor(2500*time.Millisecond, "while the app keeps them", noTraffic)
		listedApp.Close()
		briefApp.Close()
		r.watchFor(200*time.Millisecond, "after their ends", noTraffic)
	}, secondary)
}

func TestSecondary_ProbesAndTCPChecksLeaveTheReportAlone(t *testing.T) {
	alone(t, func(r *rig) {
		r.Retire()
		r.once(r.connect())
		r.until("the probe", func(load drain.Load) bool { return !load.LastOpaqueArrival.IsZero() && !held(load) })
		r.dial()
		r.Close()
		r.listener.Close()
		assert.Equal(t, drain.Counters{}, r.Counters())
	}, secondary)
}
