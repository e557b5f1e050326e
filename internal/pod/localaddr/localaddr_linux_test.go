package localaddr_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/localaddr"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

const pod4, pod6 = "address add 192.0.2.7/32 dev lo", "address add 2001:db8::7/128 dev lo nodad"

// source connects to a new listener, and returns where the connection came from.
func source(t *testing.T, dialer *localaddr.Dialer, listen, dial string) string {
	t.Helper()
	listener, err := net.Listen("tcp", listen)
	require.NoError(t, err)
	defer listener.Close()
	conn, err := dialer.Dial(t.Context(), dial)
	require.NoError(t, err, listen)
	defer conn.Close()
	return conn.LocalAddr().(*net.TCPAddr).IP.String()
}

func TestAnAppIsFoundWhereverItListensAndMoves(t *testing.T) {
	if !testnet.Enter(t, pod4, pod6) {
		return
	}
	var dialer localaddr.Dialer
	for _, host := range []string{"127.0.0.1", "::1", "192.0.2.7", "2001:db8::7", "127.0.1.1", ""} {
		source(t, &dialer, net.JoinHostPort(host, "8081"), ":8081")
		_, err := dialer.Dial(t.Context(), ":8081")
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	}
}

func TestOnlyThisHostsAddressesWithAListenerAreCandidates(t *testing.T) {
	if !testnet.Enter(t, pod4, pod6, "address add 192.0.2.8/32 dev lo") {
		return
	}
	for _, address := range []string{"192.0.2.7:8081", "192.0.2.8:8081", "[2001:db8::7]:9000"} {
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		defer listener.Close()
	}
	testnet.IP(t, "address delete 192.0.2.8/32 dev lo")
	assert.Equal(t, []netip.AddrPort{
		netip.MustParseAddrPort("127.0.0.1:8081"), netip.MustParseAddrPort("[::1]:8081"), netip.MustParseAddrPort("192.0.2.7:8081"),
	}, localaddr.Candidates(8081))
	_, err := new(localaddr.Dialer).Dial(t.Context(), "127.0.0.1:8081")
	require.ErrorIs(t, err, syscall.ECONNREFUSED, "a host that is given is the only one tried")
}

func TestThePodsAddress(t *testing.T) {
	if !testnet.Enter(t) {
		return
	}
	primary := func() string {
		ip, _ := localaddr.Primary()
		return ip.String()
	}
	_, found := localaddr.Pod(false)
	assert.False(t, found)
	testnet.IP(t, pod6, pod4)
	assert.Equal(t, "192.0.2.7", primary())
	testnet.IP(t, "link add eth0 type veth peer eth1", "link set eth0 up", "link set eth1 up", "address add 198.51.100.2/24 dev eth0", "route add default dev eth0")
	assert.Equal(t, "198.51.100.2", primary(), "the default route's")
	t.Setenv("POD_IP", "203.0.113.1")
	assert.Equal(t, "198.51.100.2", primary(), "another host's address is passed over")
	t.Setenv("POD_IP", "2001:db8::7")
	assert.Equal(t, "2001:db8::7", primary())
}

func TestConnectionsFromThePod(t *testing.T) {
	if !testnet.Enter(t, pod6) {
		return
	}
	fromPod := func(listen, dial string) string { return source(t, &localaddr.Dialer{FromPod: true}, listen, dial) }
	assert.Equal(t, "2001:db8::7", fromPod(":8081", ":8081"), "an IPv6 pod must not fall back on 127.0.0.1")
	testnet.IP(t, pod4)
	assert.Equal(t, "192.0.2.7", fromPod(":8081", ":8081"))
	assert.Equal(t, "192.0.2.7", fromPod("127.0.0.1:8081", "127.0.0.1:8081"))
	assert.Equal(t, "127.0.0.1", source(t, new(localaddr.Dialer), ":8081", ":8081"))
}
