package soak_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cgroup"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
)

const (
	usualLimit = 128 << 20
	// On loopback, buffers have stopped growing well before this.
	fillTime = 3 * time.Second
)

func TestStalledTransfersStayWithin128MiAndOthersAreServed(t *testing.T) {
	const download = "GET /bytes/1000000000 HTTP/1.1\r\nHost: app\r\n\r\n"
	const upload = "GET /hang HTTP/1.1\r\nHost: app\r\nContent-Length: 1000000000\r\n\r\n"
	for _, c := range []struct {
		name, head string
		form       fleet.Form
		stages     []int
	}{
		{"downloads beside a sidecar", download, fleet.Sidecar, []int{100, 1000, 3000}},
		// The app and its own sockets are then in the cgroup too.
		{"downloads under run", download, fleet.Run, []int{100, 1000}},
		{"uploads beside a sidecar", upload, fleet.Sidecar, []int{100, 1000}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if *capture && c.form == fleet.Run {
				t.Skip("the connections that an overloaded relay leaves to the app fill the limit, as they would without it")
			}
			group := cgroup.LimitMemory(t, usualLimit)
			pod := startPod(t, c.form, local.Config{Launcher: group.Launcher()})
			others := fleet.NewLoad(t)
			others.Add(fleet.HTTP1Once(t, fleet.NewRouter(pod.Endpoint)), 1, callPeriod)
			others.AwaitAnswer(pod)

			open := 0
			for _, stalled := range c.stages {
				for ; open < stalled; open++ {
					if conn := hold(t, pod.HTTP, c.head); c.head == upload {
						go func() { _, _ = io.Copy(conn, io.LimitReader(zeroes{}, 8<<20)) }()
					}
				}
				time.Sleep(fillTime)
				require.Zero(t, group.OOMKills(), "OOM kills")
				peak := group.Peak() + group.UncountedSocketPeak()
				assert.Less(t, peak, float64(usualLimit))
				ended := pod.Proxy.Metric(fmt.Sprintf("requests_total{result=%q}", "cut"))
				// Under run the app's own buffers count too, and the kernel chooses their size.
				if stalled == c.stages[0] && c.form == fleet.Sidecar {
					assert.Zero(t, ended, "there is room for this many")
				}
				t.Logf("%d stalled: the peak was %.0f MB, of which %.0f MB were socket buffers, and %v were ended",
					stalled, megabytes(peak), megabytes(group.UncountedSocketPeak()), ended)
			}
			others.Audit(pod).AssertLossless(t)
		})
	}
}

type zeroes struct{}

func (zeroes) Read(p []byte) (int, error) { return len(p), nil }
