//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// keptAlive is a client that reuses its connection until told to close, and never retries.
type keptAlive struct {
	conn   net.Conn
	reader *bufio.Reader
}

func (k *keptAlive) post(address, target string) (err error) {
	if k.conn == nil {
		if k.conn, err = net.Dial("tcp", address); err != nil {
			return err
		}
		k.reader = bufio.NewReader(k.conn)
	}
	_ = k.conn.SetDeadline(time.Now().Add(testproc.Timeout))
	fmt.Fprintf(k.conn, "POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n", target)
	response, err := http.ReadResponse(k.reader, nil)
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d", response.StatusCode)
	}
	if err != nil || response.Close {
		k.close()
	}
	return err
}

func (k *keptAlive) close() {
	if k.conn != nil {
		k.conn.Close()
		k.conn = nil
	}
}

// startBare starts the app with no shutdownproxy.
func startBare(t *testing.T, address string, behaviour ...string) *testproc.Process {
	p := newProcess(t, app(behaviour...)...)
	p.Env = append(p.Env, "PORT="+address[strings.LastIndex(address, ":")+1:])
	p.Start().AwaitOutput("app is up")
	return p
}

// replace stops a process under load from clients whose new connections go elsewhere only after the lag.
func replace(t *testing.T, old *testproc.Process, address string, clients int, lag time.Duration) (lost int64) {
	elsewhere := testport.Address(t)
	startBare(t, elsewhere)
	var route atomic.Pointer[string]
	var sent, failed atomic.Int64
	var load sync.WaitGroup
	route.Store(&address)
	for range clients {
		load.Go(func() {
			var client keptAlive
			defer client.close()
			for tick := time.Tick(40 * time.Millisecond); route.Load() != nil; <-tick {
				if to := route.Load(); to != nil && client.post(*to, "/") != nil {
					failed.Add(1)
				}
				sent.Add(1)
			}
		})
	}
	require.Eventually(t, func() bool { return sent.Load() > int64(20*clients) }, testproc.Timeout, 10*time.Millisecond)
	old.Signal(syscall.SIGTERM)
	time.Sleep(lag)
	route.Store(&elsewhere)
	old.Wait()
	route.Store(nil)
	load.Wait()
	return failed.Load()
}

func TestWithoutShutdownproxyAReplacementLosesRequests(t *testing.T) {
	t.Parallel()
	address := testport.Address(t)
	assert.Positive(t, replace(t, startBare(t, address), address, 4, time.Second))
}

func TestABalancerThatGoesOnDiallingIsServedAndTheExitFollowsItsLastRequest(t *testing.T) {
	realTime(t)
	t.Parallel()
	s := run(t, "", app()...)
	assert.Zero(t, replace(t, s.Process, s.listen, 4, 20*time.Second))
	report := s.report()
	assert.Equal(t, drain.OutcomeClean, report.Outcome)
	assert.Greater(t, *report.LastArrivalSeconds, 19.0)
	assert.Less(t, report.DrainSeconds, 24.0, "the drain ended before its limit")
	assert.Equal(t, 1, s.Count("app got terminated"))
}

func TestFiftyBusyKeepAliveClientsEachMoveWithoutAnError(t *testing.T) {
	t.Parallel()
	s := run(t, "--min-wait 2", app()...)
	assert.Zero(t, replace(t, s.Process, s.listen, 50, 0))
	assert.GreaterOrEqual(t, s.report().RequestsServed, uint64(50))
}

func TestChecksOfTheTrafficPortFailFromTheSignalWhileRequestsSucceed(t *testing.T) {
	t.Parallel()
	s := run(t, "--readiness /ready --liveness /live --min-wait 20", app()...)
	assert.Equal(t, http.StatusOK, code(http.MethodGet, s.listen, "/ready"))
	s.terminate()
	for range 2 {
		assert.Equal(t, http.StatusServiceUnavailable, code(http.MethodGet, s.listen, "/ready"))
		assert.Equal(t, http.StatusServiceUnavailable, code(http.MethodGet, s.admin, "/readyz"))
		assert.Equal(t, http.StatusOK, code(http.MethodGet, s.listen, "/live"))
		assert.Equal(t, http.StatusOK, code(http.MethodGet, s.admin, "/livez"))
		assert.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/"))
	}
	s.Signal(syscall.SIGINT)
	s.hurry()
	assert.EqualValues(t, 2, s.report().RequestsServed)
}

// hurry repeats INT, since two in quick succession can arrive as one.
func (s *instance) hurry() {
	require.Eventually(s.T, func() bool {
		_ = s.Cmd.Process.Signal(syscall.SIGINT)
		return s.Count(`"stopping"`) > 0
	}, testproc.Timeout, 50*time.Millisecond)
}

func TestOnePathForBothProbesIsAnsweredAsReadiness(t *testing.T) {
	t.Parallel()
	s := run(t, "--readiness /health --liveness /health --min-wait 20", app()...)
	s.terminate()
	assert.Equal(t, http.StatusServiceUnavailable, code(http.MethodGet, s.listen, "/health"))
	s.hurry()
	assert.Less(t, s.report().DrainSeconds, 20.0)
}

func TestAnIdlePodServesALateRequestAndOneOnALongIdleConnection(t *testing.T) {
	realTime(t)
	t.Parallel()
	s := run(t, "--min-wait 8 --quiet 1", app()...)
	var client keptAlive
	require.NoError(t, client.post(s.listen, "/"))
	time.Sleep(2 * time.Second)
	s.terminate()
	time.Sleep(100 * time.Millisecond)
	require.NoError(t, client.post(s.listen, "/"))
	assert.Nil(t, client.conn, "the response said Connection: close")
	time.Sleep(5 * time.Second)
	assert.Equal(t, http.StatusOK, code(http.MethodPost, s.listen, "/"))
	assert.EqualValues(t, 2, s.report().RequestsServed)
}

func TestTheAppsKeepAliveTimerNeverCrossesARequest(t *testing.T) {
	realTime(t)
	t.Parallel()
	// failures sends POSTs about as far apart as the app's timer, on many connections at once.
	failures := func(address string) int64 {
		var failed atomic.Int64
		var clients sync.WaitGroup
		for i := range 21 {
			clients.Go(func() {
				var client keptAlive
				defer client.close()
				for round := range 4 {
					if client.post(address, fmt.Sprint("/count?id=", i*4+round)) != nil {
						failed.Add(1)
					}
					time.Sleep(time.Duration(1990+i) * time.Millisecond)
				}
			})
		}
		clients.Wait()
		return failed.Load()
	}
	bare := testport.Address(t)
	startBare(t, bare, "-keep-alive", "2s")
	control := make(chan int64)
	go func() { control <- failures(bare) }()

	s := run(t, "--min-wait 0 --quiet 0", app("-keep-alive", "2s")...)
	assert.Zero(t, failures(s.listen))
	assert.Positive(t, <-control)
	s.terminate()
	s.Wait()
	for id := range 21 * 4 {
		assert.Equal(t, 1, s.Count(fmt.Sprintf("ran %d.", id)))
	}
}

func TestWhatAnAppWroteBeforeExitingStillReachesASlowClient(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	s := run(t, "", app()...)
	conn, err := net.Dial("tcp", s.listen)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET /large-then-exit?size=%d HTTP/1.1\r\nHost: a\r\n\r\n", size)
	s.await(func(status drain.Status) bool { return status.WaitingFor == "delivery" })
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	n, err := io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	assert.EqualValues(t, size, n)

	assert.Equal(t, 3, s.Wait())
	assert.Equal(t, drain.OutcomeAppExited, s.report().Outcome)
	assert.Zero(t, s.report().RequestsCut)
}

func TestAnAppOnAnotherAddressIsNotReadyAndTheLogNamesTheOneTried(t *testing.T) {
	t.Parallel()
	s := prepare(t, "run", "", app("-host", "127.0.0.2")...)
	s.Start().AwaitOutput("check that it listens on this upstream")
	assert.Positive(t, s.Count(`"upstream":"`+s.upstream+`"`))
	assert.Equal(t, http.StatusServiceUnavailable, code(http.MethodGet, s.admin, "/readyz"))
	_, err := net.Dial("tcp", s.listen)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	s.terminate()
	assert.Less(t, s.report().DrainSeconds, 5.0, "nothing was routed here, so there is nothing to wait for")
}

func TestAFurtherRouteIsDrainedToo(t *testing.T) {
	t.Parallel()
	front, back := testport.Address(t), testport.Address(t)
	startBare(t, back)
	s := run(t, "--min-wait 0 --quiet 0 --route "+front+"="+back, app()...)
	s.AwaitOutput(`"listen":"` + front)
	s.listen = front
	slow := s.slowRequest("2s")
	s.terminate()
	assert.Equal(t, http.StatusOK, <-slow)
	assert.Equal(t, drain.OutcomeClean, s.report().Outcome)
}
