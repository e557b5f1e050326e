package capture_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

func TestAServerThatSpeaksFirstSeesTheSameAddressesAsWithoutCapture(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), greet)
	p.serve(p.address(ipv4, secondPort), greet)
	p.serve(p.address(ipv6, secondPort), greet)
	greetings := func() (all []string) {
		for _, port := range []int{appPort, secondPort} {
			all = append(all, readLine(t, dial(t, p.address(ipv4, port))), readLine(t, dial(t, p.address(ipv6, port))))
		}
		return all
	}
	without := greetings()
	assert.Equal(t, fmt.Sprint(p.Near[ipv6], " called ", p.address(ipv6, appPort)), without[1])

	sidecar := p.startSidecar()
	assert.Equal(t, without, greetings())
	assert.Equal(t, len(without), count(sidecar, accepted))
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", sidecar.PID()))
	require.NoError(t, err)
	assert.Contains(t, string(status), "CapPrm:\t0000000000000000\nCapEff:\t0000000000000000")
}

func TestAnOldConnectionInTimeWaitLetsNoNewOnePastTheRelay(t *testing.T) {
	p := newPod(t)
	// The app closes first, so each connection stays in TIME_WAIT in the pod.
	p.serve(fmt.Sprint(":", appPort), func(conn net.Conn) { fmt.Fprint(conn, "bye") })
	fromOnePort := net.Dialer{LocalAddr: &net.TCPAddr{IP: p.Near[ipv4].AsSlice(), Port: 5000}, Timeout: testproc.Timeout}
	visit := func() {
		var conn net.Conn
		var err error
		require.Eventually(t, func() bool {
			conn, err = fromOnePort.Dial("tcp", p.address(ipv4, appPort))
			return !errors.Is(err, syscall.EADDRINUSE)
		}, testproc.Timeout, time.Millisecond)
		require.NoError(t, err)
		defer conn.Close()
		said, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, "bye", string(said))
	}
	visit()
	require.Contains(t, p.run("ss", "-tan"), "TIME-WAIT")
	sidecar := p.startSidecar()
	const visits = 10
	for range visits {
		visit()
	}
	assert.Equal(t, visits, count(sidecar, accepted))
}

func TestTheRelaysOwnPortIsNoWayToTheApp(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), greet)
	sidecar := p.startSidecar()
	for _, rules := range []string{"with the rules", "without them"} {
		for family := range p.Far {
			conn, err := net.Dial("tcp", p.address(family, layout.FirstRelayPort))
			if err == nil {
				_, err = conn.Read(make([]byte, 1))
				_ = conn.Close()
			}
			require.ErrorIs(t, err, syscall.ECONNRESET, rules)
		}
		p.capture("--remove")
	}
	assert.Equal(t, 4, count(sidecar, accepted))
}

func TestConnectionsThatStartInThePodAreLeftAlone(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), greet)
	sidecar := p.startSidecar()
	greeting := func(to netip.Addr, port int) (line string) {
		var conn net.Conn
		require.NoError(t, p.Do(func() (err error) {
			conn, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(to, uint16(port))))
			return err
		}))
		defer conn.Close()
		return readLine(t, conn)
	}
	for family, node := range p.Near {
		for _, port := range []int{appPort, layout.SwitchPort, layout.FirstRelayPort} {
			listener, err := net.Listen("tcp", netip.AddrPortFrom(node, uint16(port)).String())
			require.NoError(t, err)
			serve(t, listener, greet)
			assert.Equal(t, fmt.Sprint(p.Far[family], " called ", listener.Addr()), greeting(node, port))
		}
		assert.Equal(t, fmt.Sprint(p.Far[family], " called ", p.address(family, appPort)), greeting(p.Far[family], appPort))
	}
	assert.Equal(t, "127.0.0.1 called 127.0.0.1:8080", greeting(netip.MustParseAddr("127.0.0.1"), appPort))
	assert.Zero(t, count(sidecar, accepted))
}

func TestAPortThatIsClosedOrOnlyOnLoopbackStillRefusesClients(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint("127.0.0.1:", appPort), greet)
	p.serve(fmt.Sprint("[::1]:", appPort), greet)
	sidecar := p.startSidecar()
	for _, address := range []string{p.address(ipv4, appPort), p.address(ipv6, appPort), p.address(ipv4, secondPort), p.address(ipv6, secondPort)} {
		_, err := net.Dial("tcp", address)
		require.ErrorIs(t, err, syscall.ECONNREFUSED, address)
	}
	assert.Zero(t, count(sidecar, accepted))
}

func TestOpenConnectionsOutliveTheInstallationAndAnUpgradeOfTheRules(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), greet)
	connect := func() (conns []net.Conn) {
		for family := range p.Far {
			conns = append(conns, dial(t, p.address(family, appPort)))
			readLine(t, conns[family])
		}
		return conns
	}
	older := connect()
	sidecar := p.startSidecar()
	relayed := connect()
	assert.Contains(t, p.capture("--port", "8080,9000"), "was captured already")
	for _, ports := range []string{"8080,9000,9001", "8080", "8080,9000"} {
		assert.Contains(t, p.capture("--port", ports), "Port 8080 is captured")
		for _, conn := range slices.Concat(older, relayed) {
			requireEcho(t, conn)
		}
	}
	assert.Equal(t, len(relayed), count(sidecar, accepted))

	// This is the control. It also shows that new connections then reach the app.
	assert.Contains(t, p.capture("--remove"), "The rules are removed")
	fmt.Fprintln(relayed[ipv4], "still there?")
	_, err := relayed[ipv4].Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
	requireEcho(t, connect()[ipv4])
	assert.Equal(t, "missing", sidecar.Status().Capture)
}

func TestWithoutTheCapabilityCaptureSaysSoAndChangesNothing(t *testing.T) {
	p := newPod(t)
	output, err := p.Command(append(slices.Clone(local.WithoutCapabilities), product.Binary(t), "capture", "--port", "8080")...).CombinedOutput()
	require.ErrorContains(t, err, "exit status 1")
	assert.Contains(t, string(output), "NET_ADMIN")
	assert.Contains(t, p.capture("--remove"), "There were no rules")
}

func TestAsAnInitContainerCaptureNeverKeepsAPodFromStarting(t *testing.T) {
	p := newPod(t)
	output, err := p.Command(append(slices.Clone(local.WithoutCapabilities), product.Binary(t), "capture", "--init", "--port", "8080")...).CombinedOutput()
	require.NoError(t, err)
	assert.Contains(t, string(output), "NET_ADMIN")
	assert.Contains(t, p.capture("--init", "--port", "8080"), "is captured")
}

func TestTrackingForgetsAClosedConnectionSoonAndAHalfClosedOneLate(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), func(conn net.Conn) { fmt.Fprint(conn, "bye") })
	p.serve(fmt.Sprint(":", secondPort), func(conn net.Conn) {
		_, _ = io.ReadAll(conn)
		fmt.Fprintln(conn, "working")
		<-t.Context().Done()
	})
	sidecar := p.startSidecar()
	closed, halfClosed := dial(t, p.address(ipv4, appPort)), dial(t, p.address(ipv4, secondPort))
	_, err := io.ReadAll(closed)
	require.NoError(t, errors.Join(err, closed.Close(), halfClosed.CloseWrite()))
	readLine(t, halfClosed)

	secondsLeft := func(port int) (all []int) {
		entry := regexp.MustCompile(fmt.Sprintf(`tcp +6 (\d+) .*port=%d `, port))
		for _, match := range entry.FindAllStringSubmatch(p.run("cat", "/proc/net/nf_conntrack"), -1) {
			seconds, _ := strconv.Atoi(match[1])
			all = append(all, seconds)
		}
		require.Len(t, all, 2, "one entry for the client's connection, and one for the relay's")
		return all
	}
	sidecar.Await("short timeouts", func() bool { return slices.Max(secondsLeft(appPort)) <= 10 })
	assert.Greater(t, slices.Min(secondsLeft(secondPort)), 30*60)
}

func TestAFullTrackingTableDropsNoClient(t *testing.T) {
	tier.FullOnly(t)
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), greet)
	sidecar := p.startSidecar()
	setting := func(name string) int {
		n, err := strconv.Atoi(strings.TrimSpace(p.run("cat", "/proc/sys/net/netfilter/nf_conntrack_"+name)))
		require.NoError(t, err)
		return n
	}
	// The limit is the machine's, and cannot be lowered for one network.
	most := setting("max")
	if most > 1<<19 {
		t.Skipf("a table of %d entries is too large to fill", most)
	}
	// Each datagram to another of the pod's loopback addresses takes an entry.
	require.NoError(t, p.Do(func() error {
		socket, err := net.ListenUDP("udp4", nil)
		if err != nil {
			return err
		}
		for i := range most {
			_, _ = socket.WriteToUDPAddrPort(nil, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, byte(1 + i>>16), byte(i >> 8), byte(i)}), 9))
		}
		return socket.Close()
	}))
	require.Greater(t, setting("count"), most*99/100)
	sidecar.Await("the relay to step aside", func() bool {
		readLine(t, dial(t, p.address(ipv4, appPort)))
		return sidecar.Count(`"short_of":"conntrack"`) > 0
	})
	relayed := count(sidecar, accepted)
	for range 100 {
		readLine(t, dial(t, p.address(ipv4, appPort)))
	}
	assert.Equal(t, relayed, count(sidecar, accepted))
}
