package soak_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cgroup"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
)

const (
	memoryLimit = 64 << 20
	// The documented total of unfinished heads.
	headBudget = 12 << 20
	// Far less than the 60 s after which any unfinished head is refused.
	refusalTime  = 10 * time.Second
	floodWriters = 16
	// Under capture the app gets the heads, and holds them all.
	mostForTheApp = 300 << 20
)

// flood is what each of many connections sends, before it stays open.
type flood struct {
	text string
	// awaitAnswer returns when the connection has been answered or closed, and says if that was done properly.
	awaitAnswer func(net.Conn) bool
	// mayWait means that the relay may hold as many as fit its budget, in case they finish.
	mayWait bool
}

func floods() map[string]flood {
	// HPACK sends this character uncompressed.
	padding := func(size int) string { return strings.Repeat("~", size) }
	return map[string]flood{
		"unfinished heads of 7 KB":          {unfinishedHead + padding(7<<10), refusedInHTTP1, true},
		"unfinished heads of 900 KB":        {unfinishedHead + padding(900<<10), refusedInHTTP1, true},
		"unfinished request lines of 60 KB": {"GET /" + padding(60<<10), refusedInHTTP1, true},
		"heads over 1 MiB":                  {unfinishedHead + padding(1100<<10) + "\r\n\r\n", refusedInHTTP1, false},
		"unfinished HTTP/2 heads of 60 KB":  {http2Request("/bytes/10?"+padding(60<<10), false), endedInHTTP2, true},
		"HTTP/2 heads over 1 MiB":           {http2Request("/bytes/10?"+padding(1100<<10), true), endedInHTTP2, false},
		// These are within the limits, so the danger is in what a connection keeps of them afterwards.
		"whole HTTP/2 heads of 60 KB": {http2Request("/bytes/10?"+padding(60<<10), true), answeredInHTTP2, false},
	}
}

func refusedInHTTP1(conn net.Conn) bool {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusRequestHeaderFieldsTooLarge || response.StatusCode == http.StatusServiceUnavailable
}

func endedInHTTP2(conn net.Conn) bool { return readHTTP2Response(conn) != nil }

func answeredInHTTP2(conn net.Conn) bool { return readHTTP2Response(conn) == nil }

func TestFloodsOfHeadsAreRefusedQuicklyWithin64MB(t *testing.T) {
	for name, f := range floods() {
		t.Run(name, func(t *testing.T) {
			group := cgroup.LimitMemory(t, memoryLimit)
			pod := startPod(t, fleet.Sidecar, local.Config{Launcher: group.Launcher()})
			others := fleet.NewLoad(t)
			others.Add(fleet.HTTP1Once(t, fleet.NewRouter(pod.Endpoint)), 1, callPeriod)
			others.AwaitAnswer(pod)

			answers, mayWait := f.pour(t, pod.HTTP), 0
			if *capture {
				// It is the app that answers them, or waits for their ends.
				others.Audit(pod).AssertLossless(t)
				require.Zero(t, group.OOMKills(), "OOM kills")
				t.Logf("the cgroup's peak was %.0f MB, with %.0f overloads", megabytes(group.Peak()), pod.Proxy.Metric("overloads_total"))
				return
			}
			if f.mayWait {
				mayWait = headBudget / len(f.text)
			}
			require.Zero(t, group.OOMKills(), "OOM kills")
			assert.Eventually(t, func() bool { return int(answers.proper.Load()) >= *connections-mayWait }, refusalTime, 20*time.Millisecond,
				"all but %d should have been answered", mayWait)
			assert.Zero(t, answers.improper.Load(), "connections that ended without a proper answer")
			others.Audit(pod).AssertLossless(t)
			require.Zero(t, group.OOMKills(), "OOM kills")
			t.Logf("%d of %d answered; the cgroup's peak was %.0f MB, and %.0f MB are resident", answers.proper.Load(), *connections,
				megabytes(group.Peak()), megabytes(pod.Proxy.Metric("process_resident_memory_bytes")))
		})
	}
}

func TestWithoutShutdownproxyTheSameLimitAndFloodKillAGoServer(t *testing.T) {
	group := cgroup.LimitMemory(t, memoryLimit)
	pod := startPod(t, fleet.Bare, local.Config{Launcher: group.Launcher()})
	floods()["unfinished heads of 900 KB"].pour(t, pod.HTTP)
	pod.Wait()
	assert.Positive(t, group.OOMKills())
}

type floodAnswers struct{ proper, improper atomic.Int32 }

// pour returns when every connection has sent its text or had its answer.
func (f flood) pour(t *testing.T, address string) *floodAnswers {
	answers := new(floodAnswers)
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	var writers errgroup.Group
	writers.SetLimit(floodWriters)
	count := *connections
	if *capture {
		count = min(count, mostForTheApp/len(f.text))
	}
	for range count {
		writers.Go(func() error {
			conn, err := send(address, "")
			if err != nil {
				answers.improper.Add(1)
				return err
			}
			t.Cleanup(func() { abort(conn) })
			readers.Go(func() {
				if f.awaitAnswer(conn) {
					answers.proper.Add(1)
				} else {
					answers.improper.Add(1)
				}
				_ = conn.SetWriteDeadline(time.Now())
			})
			// An early answer ends the write with an error.
			_, _ = io.WriteString(conn, f.text)
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		t.Logf("the flood met: %v", err)
	}
	return answers
}
