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
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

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
	r.until("all in flight", func(load drain.Load) bool { return load.InFlight == 30 })

	r.Close()
	listeners[0].Close()
	listeners[1].Close()
	r.fresh()
	assert.Equal(t, drain.Running, r.Presence())
	listeners[2].Close()
	r.until("none in flight", func(load drain.Load) bool { return load.InFlight == 0 })
	assert.Equal(t, "unknown", verdict(r.Counters()), "nothing shows that this port ever answers")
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
	r.until("the overflow", func(load drain.Load) bool { return load.Unclear > 1 })
	r.accept().Close()
	first.Close()
	r.watchFor(300*time.Millisecond, "held, with nothing in the table", held)
	r.Close()
	assert.Equal(t, "unknown", verdict(r.Counters()))
}

func TestPresence_IsTheAppsWhileAnyPortIsOpen(t *testing.T) {
	t.Parallel()
	first, second, unused := testport.Address(t), testport.Address(t), testport.Address(t)
	core, logs := observer.New(zap.WarnLevel)
	w := watch.New(watch.Config{Ports: []uint16{portOf(first), portOf(second), portOf(unused)}, Log: zap.New(core)})
	defer w.Stop()
	listen := func(address string) net.Listener {
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	becomes := func(want drain.Presence) {
		t.Helper()
		require.Eventually(t, func() bool { w.Load(); return w.Presence() == want }, timeout, poll)
	}
	one := listen(first)
	becomes(drain.Running)
	// The watch is idle as the second container starts, and as the first restarts.
	other := listen(second)
	one.Close()
	w.Retire()
	assert.Equal(t, drain.Running, w.Presence())
	other.Close()
	becomes(drain.Refusing)
	assert.Empty(t, w.Counters().Unlistened)
	assert.Zero(t, logs.Len())
	w.Resume()
	listen(first)
	becomes(drain.Running)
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
	assert.True(t, counters.Unsure, "the app may have died before the watch began")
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
