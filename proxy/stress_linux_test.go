package proxy_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

func TestAClientWithNoRoomIsToldFromOneThatHasVanished(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	app.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(unread), unread))
	r.awaitIdle()
	r.Retire()
	r.Close()
	r.awaitUndelivered()
	for range 6 {
		r.await("its answer", func(load drain.Load) bool { return load.Receiving })
		r.Age(20 * time.Second)
		// The timers that are now due run on the relay's goroutine.
		time.Sleep(20 * time.Millisecond)
	}
	require.Equal(t, 1, r.Stats().Connections, "it was left to the kernel, which the pod's end takes away")
	client.vanish()
	r.await("its silence", func(load drain.Load) bool { return !load.Receiving })
	assert.EqualValues(t, 1, r.Counters().Cut)
}

func TestADrainWaitsForTheKernelsQueueAndMakesRoomForIt(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.LimitConnections(1)
	idle, _ := r.idle()
	waiting := dial(t, r.Addr())
	waiting.send(post)
	r.eventually("the limit", func() bool { return r.Stats().Problems["connection_limit"] > 0 })
	r.Retire()
	assert.Equal(t, 1, r.Load().InFlight)
	idle.expectEnd("")
	app := r.accept()
	app.expect(post)
	app.send(okay)
	waiting.expect(okay[:15])
}

func TestWhatIsLeftInTheKernelsQueueIsCounted(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.LimitConnections(1)
	r.open(get)
	for range 10 {
		dial(t, r.Addr()).send(get)
	}
	r.Retire()
	r.Close()
	r.expectCounts(counts{cut: 11})
}

func TestTheRelaysOwnPauseUsesUpNobodysTimeout(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client := r.dial()
	r.Retire()
	r.Close()
	// A new connection has half a second to speak, and its sender may be frozen with us.
	r.Freeze(func() { time.Sleep(700 * time.Millisecond) })
	r.Load()
	client.send(get)
	r.accept().expect(get)
}

func TestDialsWaitInLineForAnAppWithAShortQueue(t *testing.T) {
	const clients = 100
	r := newRig(t, proxy.Config{})
	raw, err := r.appPort.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.Listen(int(fd), 2) }))
	require.NoError(t, err)
	for i := range clients {
		r.dial().send(fmt.Sprintf("GET /%03d HTTP/1.1\r\n\r\n", i))
		r.await("the request", func(load drain.Load) bool { return load.InFlight == i+1 })
	}
	// Left to the kernel, they would come three at a time, at ever longer intervals and in any order.
	for i := range clients {
		r.accept().expect(fmt.Sprintf("GET /%03d", i))
	}
}

func TestConnectionsToThePodsOwnAddressDoNotUseUpItsPorts(t *testing.T) {
	if !testnet.Enter(t, "address add 192.0.2.7/32 dev lo") {
		return
	}
	port := listen(t, "192.0.2.7:8081")
	r := startRelay(t, proxy.Config{}, port.Addr().String())
	r.appPort = port
	r.accept().Close()
	r.await("the traffic port", func(load drain.Load) bool { return load.Open })
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte("40000 40039"), 0))
	for i := range 300 {
		// Each client has a source of its own, so that they do not run out themselves.
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 2000 + i}}
		conn, err := dialer.Dial("tcp", r.Addr())
		require.NoError(t, err)
		client, first := newPeer(t, conn), []string{get, "\x16"}[i%2]
		client.send(first)
		app := r.accept()
		app.expect(first)
		app.tell(client, okay)
		client.Close()
		app.expectEnd("")
		app.Close()
		r.eventually("its end", func() bool { return r.Stats().Connections == 0 })
	}
}

func (r *rig) stalledDownload() (client *peer) {
	client, app := r.open(get)
	go func() { _, _ = io.Copy(app, io.MultiReader(strings.NewReader("HTTP/1.0 200 OK\r\n\r\n"), zeros{})) }()
	return client
}

func TestUnderAMemoryLimitStalledDownloadsAreSmallAndTheOldestMakeRoom(t *testing.T) {
	// This leaves 8 MiB for connections and their buffers.
	r := newRig(t, proxy.Config{MemoryLimit: 32 << 20})
	oldest := r.stalledDownload()
	for range 20 {
		r.stalledDownload()
	}
	r.Age(time.Minute)
	r.idle()
	require.Zero(t, r.Stats().Cut)

	for range 400 {
		r.stalledDownload()
	}
	r.eventually("an eviction", func() bool { return r.Stats().Cut > 0 })
	_, err := io.Copy(io.Discard, io.LimitReader(oldest, 1<<30))
	require.ErrorIs(t, err, unix.ECONNRESET)
	r.idle()
}
