// Package capture_test runs the real binary, with no capability, behind the real rules. The test's own network stands
// for a node, and each pod has another, joined to it by a veth pair.
package capture_test

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func TestMain(m *testing.M) {
	fleet.ServeIfApp()
	if os.Getuid() != 0 {
		fmt.Println("skipped: the capture rules need root")
		return
	}
	if err := testnet.Isolate(); err != nil {
		log.Fatal(err)
	}
	// The parallel tests mostly wait. The flag still overrides this.
	_ = flag.Set("test.parallel", "8")
	m.Run()
}

const (
	appPort, secondPort = 8080, 9000
	ipv4, ipv6          = 0, 1
	accepted            = "connections_accepted_total"
)

// pod is a network in which the test itself is the app.
type pod struct {
	*testnet.Peer
	t *testing.T
}

func newPod(t *testing.T) pod {
	t.Parallel()
	return pod{testnet.Join(t), t}
}

func (p pod) address(family, port int) string {
	return netip.AddrPortFrom(p.Far[family], uint16(port)).String()
}

// run runs a command in the pod, and returns its output.
func (p pod) run(words ...string) string {
	p.t.Helper()
	output, err := p.Command(words...).CombinedOutput()
	require.NoError(p.t, err, "%s", output)
	return string(output)
}

func (p pod) capture(flags ...string) string {
	p.t.Helper()
	return p.run(append([]string{product.Binary(p.t), "capture"}, flags...)...)
}

// startSidecar captures both ports.
func (p pod) startSidecar(flags ...string) *local.Proxy {
	p.t.Helper()
	sidecar := local.Start(p.t, local.Config{Network: p.Peer, Upstream: p.address(ipv4, appPort), Ports: []string{fmt.Sprint(secondPort)}, Flags: flags})
	sidecar.AwaitOutput(`"msg":"capturing"`)
	return sidecar
}

func (p pod) serve(address string, handle func(net.Conn)) (listener net.Listener) {
	require.NoError(p.t, p.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	serve(p.t, listener, handle)
	return listener
}

func serve(t *testing.T, listener net.Listener, handle func(net.Conn)) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// greet is a server that speaks first, to say which addresses it sees, and then echoes.
func greet(conn net.Conn) {
	fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP, "called", conn.LocalAddr())
	_, _ = io.Copy(conn, conn)
}

func dial(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, testproc.Timeout)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testproc.Timeout)))
	return conn.(*net.TCPConn)
}

func readLine(t *testing.T, conn net.Conn) string {
	t.Helper()
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}

func requireEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	fmt.Fprintln(conn, "still there")
	require.Equal(t, "still there", readLine(t, conn))
}

func count(sidecar *local.Proxy, metric string) int { return int(sidecar.Metric(metric)) }
