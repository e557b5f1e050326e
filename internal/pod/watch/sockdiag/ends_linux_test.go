package sockdiag

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestEndsThatWereDroppedAreNotPassedOverInSilence(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	ends, err := FollowEnds(netip.MustParseAddrPort(listener.Addr().String()).Port())
	require.NoError(t, err)
	defer ends.Close()
	// The kernel's worker yields after each notice to a buffer that is half full. Filling a large one would delay every other test's.
	require.NoError(t, unix.SetsockoptInt(ends.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0))

	const connections = 50
	for range connections {
		client, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		server, err := listener.Accept()
		require.NoError(t, err)
		require.NoError(t, server.(*net.TCPConn).SetLinger(0))
		server.Close()
		client.Close()
	}
	// Reading before the worker has caught up would make room for the rest.
	require.Eventually(t, func() bool {
		events := []unix.PollFd{{Fd: int32(ends.fd)}}
		_, err := unix.Poll(events, 0)
		return err == nil && events[0].Revents&unix.POLLERR != 0
	}, 10*time.Second, 2*time.Millisecond)

	read := 0
	require.ErrorIs(t, ends.Read(func(*Socket) { read++ }), ErrMissed)
	require.Positive(t, read, "those that had room are still given")
	require.Less(t, read, connections)
}
