package agent

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/capture"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// A node agent installs the rules a moment after the pod has started. Readiness waits this long for them, so
// that the first clients are relayed. It never waits for good, since the app serves as well without them.
const rulesWait = 2 * time.Second

// captured is a relay behind the capture rules. The relay needs no word of them, so the kernel is asked
// whether they are in place only when someone wants to know.
type captured struct {
	*proxy.Relay
	ports   []int
	log     *zap.Logger
	started time.Time

	mu sync.Mutex
	// last is the latest answer. It is empty while the rules are waited for.
	last drain.Capture
}

// rules says whether they are in place, and logs each change. It is empty during the wait, and without --capture.
func (c *captured) rules() drain.Capture {
	if c == nil {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch inPlace, err := capture.InPlace(c.ports); {
	case inPlace && c.last != drain.CaptureInstalled:
		c.last = drain.CaptureInstalled
		c.log.Info("capturing", zap.Ints("ports", c.ports))
	// The last answer stands if the kernel cannot be asked, as when the process is out of descriptors.
	case inPlace, err != nil && c.last != "":
	case c.last == drain.CaptureInstalled, c.last == "" && time.Since(c.started) >= rulesWait:
		c.last = drain.CaptureMissing
		c.log.Warn("the capture rules are missing, so these ports are only watched, and keep-alive clients cannot be asked to leave; "+
			`install the node agent, or run "shutdownproxy capture" with the same ports in an init container with NET_ADMIN`, zap.Ints("ports", c.ports), zap.Error(err))
	}
	return c.last
}

// Run has the log say whether the rules are there, even if nobody asks.
func (c *captured) Run(ctx context.Context) {
	c.rules()
	defer time.AfterFunc(rulesWait, func() { c.rules() }).Stop()
	c.Relay.Run(ctx)
}

// Counters implements [drain.Traffic].
func (c *captured) Counters() drain.Counters {
	counters := c.Relay.Counters()
	if counters.Capture = c.rules(); counters.Capture == "" {
		counters.Capture = drain.CaptureMissing
	}
	return counters
}

func (a *agent) status() drain.Status {
	status := a.lifecycle.Status()
	status.Capture = a.captured.rules()
	return status
}

// stuck fails the liveness routes. A stuck relay holds its open connections up, and only a restart frees them.
func (a *agent) stuck() bool { return a.captured != nil && a.captured.Stuck() }

func (a *agent) live() bool { return a.monitor.Live() && !a.stuck() }

func (a *agent) ready() bool {
	return a.monitor.Ready() && (a.captured == nil || a.captured.waitIsOver())
}

// waitIsOver asks the kernel only until the rules have first been found.
func (c *captured) waitIsOver() bool {
	c.mu.Lock()
	installed := c.last == drain.CaptureInstalled
	c.mu.Unlock()
	return installed || c.rules() != ""
}
