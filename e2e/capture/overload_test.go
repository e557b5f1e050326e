package capture_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cgroup"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

var connectingTime = flag.Duration("connecting", time.Second, "how long to make 2,000 new connections a second")

// The app takes 3 ms over a call, so the number of clients sets the load.
const (
	call        = "POST /call HTTP/1.1\r\nHost: app\r\nContent-Length: 1\r\n\r\nx"
	closingCall = "POST /call HTTP/1.1\r\nHost: app\r\nConnection: close\r\nContent-Length: 1\r\n\r\nx"
)

// client is cheap enough to outrun a relay, and never sends a request twice.
type client struct {
	address string
	conn    net.Conn
	reader  bufio.Reader
}

func (c *client) send(request string) (err error) {
	if c.conn == nil {
		if c.conn, err = net.DialTimeout("tcp", c.address, testproc.Timeout); err != nil {
			return err
		}
		c.reader.Reset(c.conn)
	}
	_ = c.conn.SetDeadline(time.Now().Add(testproc.Timeout))
	_, err = io.WriteString(c.conn, request)
	return err
}

func (c *client) receive() error {
	response, err := http.ReadResponse(&c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); response.Close {
		c.close()
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("got %s", response.Status)
	}
	return err
}

func (c *client) do(request string) error {
	if err := c.send(request); err != nil {
		return err
	}
	return c.receive()
}

func (c *client) close() {
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.conn = nil
}

// assertThroughputReturns puts the same load on the pod and on an app alone, at the same time, so that a busy machine slows both.
func assertThroughputReturns(t *testing.T, pod *fleet.Pod, clients int, request string) {
	pods := [2]*fleet.Pod{pod, startPod(t, fleet.Bare, local.Config{})}
	grpc := fleet.NewLoad(t)
	grpc.Add(fleet.GRPC(t, fleet.NewRouter(pod.Endpoint)), 2, callPeriod)
	ctx, stop := context.WithCancel(t.Context())
	var answered [2]atomic.Int64
	var workers errgroup.Group
	for i := range 2 * clients {
		workers.Go(func() error {
			c := client{address: pods[i%2].HTTP}
			defer c.close()
			for ; ctx.Err() == nil; answered[i%2].Add(1) {
				if err := c.do(request); err != nil {
					return err
				}
			}
			return nil
		})
	}
	back := false
	for second := 1; second <= 10 && !back; second++ {
		time.Sleep(time.Second)
		ours, alone := answered[0].Swap(0), answered[1].Swap(0)
		back = ours*10 >= alone*9
		t.Logf("second %d: %d requests, and %d for the app alone", second, ours, alone)
	}
	stop()
	assert.True(t, back, "throughput is back to 90% within 10 s")
	require.NoError(t, workers.Wait())
	// The other clients' calls all have one id, so only failures can be told.
	audit := grpc.Audit(pod)
	assert.Positive(t, audit.Succeeded)
	assert.Zero(t, audit.Failed, audit.Causes)
}

func assertOverloadIsTold(t *testing.T, pod *fleet.Pod, shortage string) {
	assert.Contains(t, pod.Proxy.Output(), `"short_of":"`+shortage)
	assert.Positive(t, count(pod.Proxy, "overloads_total"))
	pod.Terminate()
	assert.Positive(t, pod.Proxy.Report().Overloads)
}

func TestARelayThatIsShortOfCPUStepsAside(t *testing.T) {
	tier.FullOnly(t)
	for name, request := range map[string]string{"kept connections": call, "new connections": closingCall} {
		t.Run(name, func(t *testing.T) {
			pod := startPod(t, fleet.Sidecar, local.Config{Launcher: cgroup.LimitCPU(t, 50).Launcher()})
			assertThroughputReturns(t, pod, 48, request)
			assertOverloadIsTold(t, pod, "cpu")
		})
	}
}

func TestARelayThatIsShortOfDescriptorsStepsAsideAndComesBack(t *testing.T) {
	tier.FullOnly(t)
	// This leaves room for 8 connections.
	pod := startPod(t, fleet.Sidecar, local.Config{Launcher: []string{"prlimit", "--nofile=80"}})
	assertThroughputReturns(t, pod, 40, call)
	assert.Equal(t, 1, count(pod.Proxy, "overloaded"))

	pod.Proxy.AwaitOutput("the relay has room again")
	before := count(pod.Proxy, accepted)
	require.NoError(t, (&client{address: pod.HTTP}).do(closingCall))
	assert.Equal(t, before+1, count(pod.Proxy, accepted))
	assertOverloadIsTold(t, pod, "connections")
}

func TestAnOverloadAsksNoClientThatPipelinesToLeave(t *testing.T) {
	pod := startPod(t, fleet.Sidecar, local.Config{Launcher: []string{"prlimit", "--nofile=80"}})
	// There is room for 8, so the sixth overloads the relay. It has sent nothing by then.
	clients := make([]client, 5)
	for round := range 20 {
		if round == 1 {
			dial(t, pod.HTTP)
		}
		for i := range clients {
			c := &clients[i]
			c.address = pod.HTTP
			require.NoError(t, errors.Join(c.send(call+call), c.receive(), c.receive()))
			require.NotNil(t, c.conn, "it was asked to leave")
		}
		time.Sleep(20 * time.Millisecond)
	}
	assert.Equal(t, 1, count(pod.Proxy, "overloaded"))
}

func TestARelayThatIsShortOfMemoryStepsAsideAndBreaksNoTransfer(t *testing.T) {
	tier.FullOnly(t)
	const limit = 48 << 20
	group := cgroup.LimitMemory(t, limit)
	pod := startPod(t, fleet.Sidecar, local.Config{Launcher: group.Launcher()})
	stalled := make([]client, 1000)
	for i := range stalled {
		// What reaches the kernel's queue before the relay has run cannot be sent past it, so these come at 1,000 a second.
		time.Sleep(time.Millisecond)
		stalled[i].address = pod.HTTP
		require.NoError(t, stalled[i].send("GET /bytes/1000000 HTTP/1.1\r\nHost: app\r\nConnection: close\r\n\r\n"))
	}
	pod.Proxy.AwaitOutput("the relay is overloaded")
	assertThroughputReturns(t, pod, 16, call)
	// A transfer that has stalled for a second is one that a relay with moved ports would end.
	time.Sleep(2 * time.Second)
	for i := range stalled {
		require.NoError(t, stalled[i].receive(), "download %d", i)
	}
	peak := group.Peak() + group.UncountedSocketPeak()
	t.Logf("%d connections were relayed, with a peak of %.0f MB", count(pod.Proxy, accepted), peak/(1<<20))
	assert.Less(t, peak, float64(limit))
	assert.Zero(t, group.OOMKills())
	assertOverloadIsTold(t, pod, "memory")
}

// -connecting 5m is the long form.
func TestTwoThousandNewConnectionsASecondLoseNone(t *testing.T) {
	const period, clients = time.Second / 2000, 64
	// The clients share one address in this suite's own namespace, and would run out of ports within a minute.
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/tcp_tw_reuse", []byte("1"), 0))
	pod := startPod(t, fleet.Sidecar, local.Config{})
	total, began := int(*connectingTime/period), time.Now()
	var workers errgroup.Group
	for first := range clients {
		workers.Go(func() error {
			// The app closes every other connection, and the client the rest. Each way leaves other sockets behind.
			request := "GET /bytes/10 HTTP/1.1\r\nHost: app\r\n" + strings.Repeat("Connection: close\r\n", first%2) + "\r\n"
			c := client{address: pod.HTTP}
			for i := first; i < total; i += clients {
				time.Sleep(time.Until(began.Add(time.Duration(i) * period)))
				if err := c.do(request); err != nil {
					return fmt.Errorf("connection %d: %w", i, err)
				}
				c.close()
			}
			return nil
		})
	}
	require.NoError(t, workers.Wait())
	relayed, overloads := count(pod.Proxy, `requests_total{result="served"}`), count(pod.Proxy, "overloads_total")
	t.Logf("%d connections in %.1f s; %d were relayed, with %d overloads", total, time.Since(began).Seconds(), relayed, overloads)
	assert.NotContains(t, pod.Proxy.Output(), `"short_of":"conn`, "only a machine that is short of CPU may have the relay step aside")
	if overloads == 0 {
		assert.Equal(t, total, relayed)
	}
}
