package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// withoutSendQueueCounts runs the test again in a process whose SIOCOUTQ and SIOCOUTQNSD fail, as gVisor's do.
func withoutSendQueueCounts(t *testing.T) bool {
	if !testnet.Enter(t) {
		return false
	}
	// These are offsets in the kernel's struct seccomp_data, on a little-endian machine.
	const number, secondArgument = 0, 24
	const load, ifEqual = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load, K: number},
		{Code: ifEqual, K: unix.SYS_IOCTL, Jf: 4},
		{Code: load, K: secondArgument},
		{Code: ifEqual, K: unix.SIOCOUTQ, Jt: 1},
		{Code: ifEqual, K: unix.SIOCOUTQNSD, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOPROTOOPT)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	require.Zero(t, errno)
	return true
}

func TestWithoutSIOCOUTQ_AResponseIsInDoubtUntilItsFINIsAcknowledged(t *testing.T) {
	if !withoutSendQueueCounts(t) {
		return
	}
	r := newRig(t, proxy.Config{})
	client, app := r.open(get)
	require.NoError(t, client.SetReadBuffer(64<<10))
	body := strings.Repeat("x", 400<<10)
	r.Retire()
	app.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
	r.awaitIdle()
	r.Close()
	assert.Positive(t, r.Load().Undelivered, "the exit waits for it")
	assert.False(t, r.Load().Receiving, "but not until the deadline")
	assert.True(t, r.Counters().Unsure)
	assert.Zero(t, r.Counters().Cut)

	assert.True(t, strings.HasSuffix(client.readToEOF(), "\r\n\r\n"+body))
	r.await("the acknowledgement", func(load drain.Load) bool { return load.Undelivered == 0 })
	client.Close()
	r.eventually("the close", func() bool { return r.Stats().Connections == 0 })
	assert.Equal(t, drain.Counters{Served: 1, Total: 1}, r.Counters())
}

func TestWithoutSIOCOUTQ_AnIdleClientHoldsNothingAndLeavesNoDoubt(t *testing.T) {
	if !withoutSendQueueCounts(t) {
		return
	}
	r := newRig(t, proxy.Config{})
	client, _ := r.idle()
	r.Retire()
	r.Close()
	assert.Empty(t, client.readToEOF())
	r.await("the acknowledgement", func(load drain.Load) bool { return load.Undelivered+load.Closing == 0 })
	assert.False(t, r.Counters().Unsure)
}
