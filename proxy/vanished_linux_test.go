package proxy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// vanish makes the socket drop every packet, as a host that has gone would.
func (p *peer) vanish() {
	raw, err := p.SyscallConn()
	require.NoError(p.t, err)
	require.NoError(p.t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}})
	}))
	require.NoError(p.t, err)
}

func TestAnIdleHTTP2ClientThatHasVanishedHasLostNothing(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	app.tell(client, h2OK(1, true))
	client.tell(app, h2Settings) // It carries the acknowledgement of the response.
	client.vanish()
	r.Age(time.Minute)
	r.Retire()
	r.Close()
	r.awaitIdle()
	assert.Zero(t, r.Load().Undelivered)
	assert.Equal(t, drain.Counters{Total: 1}, r.Counters())
}
