package watch_test

import (
	"fmt"
	"net"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

// elsewhere returns a function that dials from a second namespace, joined to the test's by a veth pair.
func elsewhere(t *testing.T) (dial func(address string) (net.Conn, error)) {
	jobs, thread := make(chan func()), make(chan int)
	t.Cleanup(func() { close(jobs) })
	var unshared error
	var work func()
	work = func() {
		// The thread is never unlocked, so it ends with its namespace.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/self shows this thread's namespace, so it is only kept out of the way.
			go work()
			return
		}
		unshared = unix.Unshare(unix.CLONE_NEWNET)
		thread <- unix.Gettid()
		for job := range jobs {
			job()
		}
	}
	go work()
	there := func(job func()) {
		done := make(chan struct{})
		jobs <- func() { defer close(done); job() }
		<-done
	}
	id := <-thread
	require.NoError(t, unshared)
	testnet.IP(t, fmt.Sprint("link add pod type veth peer name node netns ", id), "address add "+pod+"/24 dev pod", "link set pod up")
	there(func() { testnet.IP(t, "address add "+node+"/24 dev node", "link set node up") })
	return func(address string) (conn net.Conn, err error) {
		there(func() { conn, err = net.DialTimeout("tcp", address, timeout) })
		return conn, err
	}
}

func TestOnlyRefusalsOnATrafficPortAfterItClosedAreLate(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t) {
		return
	}
	dialFromAfar := elsewhere(t)
	refused := func(_ net.Conn, err error) { require.ErrorIs(t, err, syscall.ECONNREFUSED) }
	for _, relay := range [][]uint16{nil, {80}} {
		listener, err := net.Listen("tcp", ":8080")
		require.NoError(t, err)
		r := rigOn(t, listener, func(c *watch.Config) { c.Relay, c.Secondary = relay, relay != nil })
		traffic := pod + ":8080"
		if relay != nil {
			traffic = pod + ":80"
		}
		r.Retire()
		refused(dialFromAfar(pod + ":1"))
		r.Close()
		listener.Close()
		for range 3 {
			refused(net.Dial("tcp", "127.0.0.1:1"))
		}
		assert.Equal(t, "clean", verdict(r.Counters()))

		refused(dialFromAfar(traffic))
		refused(dialFromAfar(traffic))
		refused(net.Dial("tcp", traffic))
		require.Eventually(t, func() bool { return r.Counters().LateConnections >= 3 }, timeout, poll)
		assert.EqualValues(t, 3, r.Counters().LateConnections)
	}
}
