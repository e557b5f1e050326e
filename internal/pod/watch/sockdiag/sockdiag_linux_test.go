package sockdiag_test

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

const timeout, tick = 10 * time.Second, 2 * time.Millisecond

func listen(t *testing.T, address string) (net.Listener, uint16) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil && address == "[::1]:0" {
		t.Skip("no IPv6:", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, netip.MustParseAddrPort(listener.Addr().String()).Port()
}

func dial(t *testing.T, listener net.Listener) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func rows(t require.TestingT, list func(func(*sockdiag.Socket)) error) (all []sockdiag.Socket) {
	require.NoError(t, list(func(socket *sockdiag.Socket) { all = append(all, *socket) }))
	return all
}

func TestAConnectionIsFollowedFromItsQueueToItsEnd(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener, port := listen(t, address)
			table, err := sockdiag.Open(port)
			require.NoError(t, err)
			defer table.Close()
			ends, err := sockdiag.FollowEnds(port)
			require.NoError(t, err)
			defer ends.Close()

			client := dial(t, listener)
			_, err = io.WriteString(client, "hello")
			require.NoError(t, err)
			var queued sockdiag.Socket
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				all := rows(t, table.Connections)
				require.Len(t, all, 1)
				queued = all[0]
				assert.EqualValues(t, 5, queued.Unread)
			}, timeout, tick)
			assert.Equal(t, sockdiag.Established, queued.State)
			assert.Equal(t, client.LocalAddr().String(), queued.Remote.String())
			assert.Equal(t, listener.Addr().String(), queued.Local.String())
			assert.Zero(t, queued.Inode)
			assert.EqualValues(t, 1, rows(t, table.Listeners)[0].Unread)

			server, err := listener.Accept()
			require.NoError(t, err)
			assert.NotZero(t, rows(t, table.Connections)[0].Inode)
			_, err = io.CopyN(server, server, 5)
			require.NoError(t, err)
			_, err = io.WriteString(server, "!!")
			require.NoError(t, err)
			require.NoError(t, server.Close())

			var ended []sockdiag.Socket
			require.Eventually(t, func() bool { ended = rows(t, ends.Read); return len(ended) > 0 }, timeout, tick)
			assert.Equal(t, queued.Cookie, ended[0].Cookie)
			assert.Equal(t, queued.Remote, ended[0].Remote)
			assert.Equal(t, [4]uint64{5, 7, 8, 1}, [4]uint64{ended[0].Received, ended[0].Sent, ended[0].Acknowledged, uint64(ended[0].DataIn)})
		})
	}
}

func TestOnlyTheGivenPortsAreListed(t *testing.T) {
	var ports []uint16
	for range 4 {
		listener, port := listen(t, "127.0.0.1:0")
		dial(t, listener)
		ports = append(ports, port)
	}
	for n := range ports {
		table, err := sockdiag.Open(ports[:n]...)
		require.NoError(t, err)
		var listed []uint16
		for _, socket := range rows(t, table.Listeners) {
			listed = append(listed, socket.Local.Port())
		}
		if n == 0 {
			assert.Subset(t, listed, ports)
		} else {
			assert.ElementsMatch(t, ports[:n], listed)
			assert.Len(t, rows(t, table.Connections), n)
		}
		table.Close()
	}
}

func TestCountersAreTheNamespacesOwn(t *testing.T) {
	if !testnet.Enter(t) {
		return
	}
	assert.False(t, sockdiag.OnHostNetwork())
	listener, _ := listen(t, "127.0.0.1:0")
	dial(t, listener)
	_, err := net.Dial("tcp", "127.0.0.1:1")
	require.Error(t, err)

	opens, err := sockdiag.ReadOpens()
	require.NoError(t, err)
	assert.Equal(t, sockdiag.Opens{Accepted: 1, Dialled: 2}, opens)
	resets, err := sockdiag.ReadResets()
	require.NoError(t, err)
	assert.Zero(t, resets, "our own failed dial explains the one reset")
}
