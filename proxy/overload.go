package proxy

import (
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

const (
	// The loop shows that it runs this often, and is taken for stuck when it has missed two turns.
	heartbeat, stuckAfter = 2 * time.Second, 5 * time.Second
	// An overloaded relay stays out of the way until it has had room for this long. Each try that fails slows
	// the app for a second, so the wait doubles when an overload comes back within the longest one.
	firstRest, longestRest = 10 * time.Second, 5 * time.Minute
	// Clients are asked to reconnect at most this often, which gives the last ones time to go.
	shedPeriod = 250 * time.Millisecond
	// A client that has been heard within this long is one whose leaving would help.
	busyWithin = time.Second
)

// shortage is something that the relay can run short of. Its text is for the log.
type shortage string

const (
	shortOfCPU         shortage = "cpu"
	shortOfMemory      shortage = "memory"
	shortOfConnections shortage = "connections"
	shortOfTracking    shortage = "conntrack"
)

// governor decides whether a relay with captured ports takes new connections. Those that it does not take go straight
// to the app, so it can always get out of the way. A nil governor belongs to a relay that cannot, and does nothing.
type governor struct {
	relay    *Relay
	timer    loop.Timer
	toggle   *captureSwitch
	watchdog *time.Timer
	stuck    atomic.Bool
	meter    cpuMeter

	// appIsFull means that the app's queue has no room. Clients then have to see that for themselves, as a TCP probe must.
	appIsFull bool
	// overloads counts the times that overloaded has been set.
	overloaded bool
	overloads  uint64
	// rest is how long the relay must have room after shortAt, and resumedAt is when it last had.
	rest                       time.Duration
	shortAt, resumedAt, shedAt loop.Instant
	// accepted is the count of connections when the kernel's tracking table was last read.
	accepted uint64
}

func newGovernor(r *Relay, toggle *captureSwitch) *governor {
	g := &governor{relay: r, toggle: toggle, meter: cpuMeter{throttled: r.config.Throttled}}
	g.timer = r.loop.NewTimer(g)
	g.watchdog = time.AfterFunc(stuckAfter, func() {
		g.stuck.Store(true)
		toggle.set(false)
		r.log.Error("the relay is stuck, so new connections go straight to the app and the sidecar's liveness fails")
	})
	g.Due()
	return g
}

func (g *governor) close() {
	if g != nil {
		g.watchdog.Stop()
		g.toggle.close()
	}
}

func (g *governor) setSwitch() {
	g.toggle.set(!g.overloaded && !g.appIsFull && !g.relay.shared.Mode.Closed)
}

func (*governor) Ready(*loop.Socket, socket.Events) {}

// Due is the heartbeat. It looks for the shortages that last, and resumes when there has been none for a while.
func (g *governor) Due() {
	r, now := g.relay, g.relay.loop.Now
	g.watchdog.Reset(stuckAfter)
	g.stuck.Store(false)
	r.loop.Wake(&g.timer, now+heartbeat)

	g.checkConnections()
	if g.overloaded && r.config.MemoryLimit > 0 {
		r.limiter.countSoon()
	}
	if accepted := r.shared.Ledger.Connections; g.overloaded || accepted != g.accepted {
		if g.accepted = accepted; trackingIsNearlyFull() {
			g.overload(shortOfTracking)
		}
	}
	if g.overloaded && now-g.shortAt >= g.rest {
		g.overloaded, g.resumedAt = false, now
		r.log.Info("the relay has room again, and takes new connections")
	}
	g.appIsFull = g.appIsFull && slices.ContainsFunc(r.listeners, func(port *listener) bool { return len(port.app.dialQueue) > 0 })
	g.setSwitch()
}

// checkConnections keeps a quarter of the room for the connections that the kernel has queued already.
func (g *governor) checkConnections() {
	if g == nil {
		return
	}
	// A burst is accepted before its answers fill any buffer, so the memory that it may need is judged beforehand.
	const memoryCheckEvery = 16
	if r := g.relay; len(r.links) >= r.maxLinks-r.maxLinks/4 {
		g.overload(shortOfConnections)
	} else if r.shared.Ledger.Connections%memoryCheckEvery == 0 && r.limiter.couldRunOut() {
		g.overload(shortOfMemory)
	}
}

func (g *governor) noteAppIsFull() {
	if g != nil {
		g.appIsFull = true
		g.setSwitch()
	}
}

// checkCPU is called in each round of the loop.
func (g *governor) checkCPU() {
	if g != nil && g.meter.isShort(g.relay.loop.Batch > 0) {
		g.overload(shortOfCPU)
	}
}

// overload is called for as long as a shortage lasts.
func (g *governor) overload(of shortage) {
	if g == nil {
		return
	}
	r, now := g.relay, g.relay.loop.Now
	if g.shortAt = now; !g.overloaded {
		if g.resumedAt == 0 || now-g.resumedAt > longestRest {
			g.rest = firstRest
		} else {
			g.rest = min(2*g.rest, longestRest)
		}
		g.overloaded, g.overloads = true, g.overloads+1
		g.setSwitch()
		r.log.Warn("the relay is overloaded, so new connections go straight to the app and are only watched; raise the limit that it is short of, or add replicas",
			zap.String("short_of", string(of)), zap.Int("connections", len(r.links)), zap.Duration("for_at_least", g.rest))
	}
	// A client that reconnects would add an entry to the table.
	if of != shortOfTracking && now >= g.shedAt {
		g.shedAt = now + shedPeriod
		g.shed()
	}
}

// shed asks every other busy client to reconnect, which takes it straight to the app.
func (g *governor) shed() {
	ask := false
	for _, l := range g.relay.links {
		if l.Leaving || l.MustStay || l.Now-l.Heard > busyWithin {
			continue
		}
		if ask = !ask; ask {
			l.Leaving = true
			l.Wake(l.Now)
		}
	}
}
