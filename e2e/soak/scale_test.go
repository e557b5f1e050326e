package soak_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
)

func TestDrainingTenTimesTheConnectionsCostsAtMostTenTimesTheCPU(t *testing.T) {
	const rounds = 3
	few, many := *connections/10, *connections
	cpu, wall := map[int][]float64{}, map[int][]float64{}
	for range rounds {
		for _, count := range []int{few, many} {
			require.True(t, t.Run(fmt.Sprint(count), func(t *testing.T) {
				spent, took := measureDrain(t, count)
				cpu[count], wall[count] = append(cpu[count], spent.Seconds()), append(wall[count], took.Seconds())
			}))
		}
	}
	for _, count := range []int{few, many} {
		t.Logf("%d connections: %.3f s of CPU in %.2f s (medians of %.3f and %.2f)", count, median(cpu[count]), median(wall[count]), cpu[count], wall[count])
	}
	assert.LessOrEqual(t, median(cpu[many]), 10*median(cpu[few]))
}

// measureDrain takes a sidecar, which can still be measured after its drain because it waits for its app.
func measureDrain(t *testing.T, count int) (cpu, wall time.Duration) {
	pod := startPod(t, fleet.Sidecar, shortDrain)
	var clients sync.WaitGroup
	kinds := []func(*testing.T, string) (awaitEnd func() error){idleHTTP1, idleHTTP2, idleSocket}
	for i := range count {
		awaitEnd := kinds[i%len(kinds)](t, pod.HTTP)
		clients.Go(func() { assert.NoError(t, awaitEnd()) })
	}
	require.InDelta(t, count, pod.Proxy.Metric("connections"), 0)

	cpuBefore, began := cpuTime(t, pod.Proxy.PID()), time.Now()
	var hooks sync.WaitGroup
	for _, hook := range []string{"/prestop", "/prestop/app"} {
		hooks.Go(func() { assert.NoError(t, fleet.CallHook(pod.Proxy, hook)) })
	}
	hooks.Wait()
	clients.Wait()
	pod.Proxy.Await("the last connection to close", func() bool { return pod.Proxy.Metric("connections") == 0 })
	return cpuTime(t, pod.Proxy.PID()) - cpuBefore, time.Since(began)
}

// cpuTime reads a process's CPU clock, which is finer than /proc. The ID is made as clock_getcpuclockid(3) makes it.
func cpuTime(t *testing.T, pid int) time.Duration {
	var spent unix.Timespec
	require.NoError(t, unix.ClockGettime(int32(^pid<<3|2), &spent))
	return time.Duration(spent.Nano())
}

func idleHTTP1(t *testing.T, address string) func() error {
	conn := hold(t, address, smallRequest)
	require.NoError(t, readResponse(conn, http.StatusOK))
	return func() error {
		defer conn.Close()
		_, err := io.Copy(io.Discard, conn)
		return err
	}
}

func idleHTTP2(t *testing.T, address string) func() error {
	conn := hold(t, address, http2Request("/bytes/10", true))
	require.NoError(t, readHTTP2Response(conn))
	return func() error {
		defer conn.Close()
		return awaitFinalGoAway(conn)
	}
}

func awaitFinalGoAway(conn net.Conn) error {
	for framer := http2.NewFramer(conn, conn); ; {
		switch frame, err := framer.ReadFrame(); frame := frame.(type) {
		case nil:
			return err
		case *http2.PingFrame:
			_ = framer.WritePing(true, frame.Data)
		case *http2.GoAwayFrame:
			if frame.LastStreamID == 1 {
				return nil
			}
		}
	}
}

func idleSocket(t *testing.T, address string) func() error {
	conn, _, err := websocket.Dial(t.Context(), "ws://"+address+"/socket", nil) //nolint:bodyclose // The connection owns the body.
	require.NoError(t, err)
	return func() error {
		if _, _, err := conn.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusGoingAway {
			return fmt.Errorf("a WebSocket did not get 1001: %w", err)
		}
		return nil
	}
}
