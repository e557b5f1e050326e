// Package watch drains ports that the app itself serves, by polling the kernel's socket table.
//
// It sees who spoke last on each connection, and never what was said. [drain.OpaqueMeter] has the
// rule for what holds a drain. Where a request may have been lost, the watch says that it is unsure.
package watch

import (
	"cmp"
	"maps"
	"math"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// ServingPace is the least time between two polls of a pod that serves, and half the most.
	ServingPace = time.Second
	// Polls are spaced to take about 1/200 of a core while the pod serves, and 1/20 in a drain.
	servingShare, drainingShare = 200, 20
	// A load that would let the drain end is never older than this, whatever a poll costs.
	oldestIdleLoad = 100 * time.Millisecond
)

// Config describes a [Watch].
type Config struct {
	Ports []uint16
	// Secondary means that a relay brings the traffic, so that any but Own has bypassed it.
	Secondary bool
	// Relay has the ports to which clients are routed, if they are not Ports.
	Relay []uint16
	// Captured, if set, says whether the capture rules send the ports' connections to a relay.
	Captured func() bool
	Own      *Own
	// Meter has the settings by which connections are judged.
	Meter drain.OpaqueMeter
	Log   *zap.Logger
}

// Watch is a [drain.Traffic]. Its methods poll the table when that is due, which costs CPU time
// but waits for nothing. Only Presence may be called from another goroutine.
type Watch struct {
	config        Config
	started       time.Time
	onHostNetwork bool
	// blind says why the table cannot be read at all.
	blind string
	table *sockdiag.Table
	ends  *sockdiag.Ends
	opens sockdiag.Opens

	// The latest poll began at now and took cost. The one before it began at before.
	now, before time.Time
	cost        time.Duration

	// Both are keyed by the socket's cookie. own has when a poll last showed each of this process's connections.
	connections map[uint64]*connection
	own         map[uint64]stamp
	listeners   listeners
	// answering has the ports from which the app has ever sent a byte.
	answering map[uint16]bool
	presence  atomic.Int32

	meter drain.OpaqueMeter
	load  drain.Load
	total uint64
	// drain is nil while the pod serves.
	drain *record
}

// New polls for the first time. Where the table cannot be read, the watch sees no traffic, which makes a drain a fixed wait.
// Call Stop when it is no longer needed.
func New(config Config) *Watch {
	config.Own, config.Log = cmp.Or(config.Own, new(Own)), cmp.Or(config.Log, zap.NewNop())
	w := &Watch{
		config: config, started: time.Now(), onHostNetwork: sockdiag.OnHostNetwork(), meter: config.Meter,
		connections: map[uint64]*connection{}, own: map[uint64]stamp{}, answering: map[uint16]bool{},
	}
	// Traffic needs nothing of ours to come in, so a pod always gets its --min-wait.
	w.load.Open = !config.Secondary
	if err := w.open(); err != nil {
		w.Stop()
		w.blind = err.Error()
		if config.Secondary {
			config.Log.Info("traffic that bypasses the relay will not be seen", zap.Error(err))
		} else {
			config.Log.Warn("--watch cannot see traffic here, so a drain will be a fixed wait of --min-wait", zap.Error(err))
		}
	}
	return w
}

func (w *Watch) open() (err error) {
	if w.table, err = sockdiag.Open(w.config.Ports...); err != nil {
		return err
	}
	if w.ends, err = sockdiag.FollowEnds(w.config.Ports...); err != nil {
		return err
	}
	return w.read()
}

// Stop releases the watch's sockets.
func (w *Watch) Stop() { w.table.Close(); w.ends.Close() }

// Blind says whether the table cannot be read here.
func (w *Watch) Blind() bool { return w.blind != "" }

// Presence is Running while any watched port is open, since the ports may belong to several containers.
// It is Unseen until one has been, since they may all be the wrong ones.
func (w *Watch) Presence() drain.Presence { return drain.Presence(w.presence.Load()) }

// Load implements [drain.Traffic].
func (w *Watch) Load() drain.Load {
	pace := drainingShare * w.cost
	switch {
	case w.drain == nil && w.Presence() != drain.Refusing:
		pace = min(max(ServingPace, servingShare*w.cost), 2*ServingPace)
	case w.drain != nil && w.load.InFlight+w.load.Unclear == 0 && !w.load.Arriving:
		pace = min(pace, oldestIdleLoad)
	}
	if time.Since(w.now) >= pace {
		w.poll()
	}
	return w.load
}

// Retire implements [drain.Traffic]. Clients cannot be told anything, so it only starts the counts.
func (w *Watch) Retire() {
	if w.drain != nil {
		return
	}
	w.poll() // What came before must not be counted as the drain's.
	if w.load.Unreadable == "" {
		// A busy pod's ends are only sampled, so a connection that is no longer listed may have had its answer unseen.
		maps.DeleteFunc(w.connections, func(_ uint64, c *connection) bool { return w.unlisted(c) })
	}
	w.drain = &record{began: time.Now(), totalBefore: w.total, streamsLimit: math.MaxInt64}
	w.meter.Retire(w.drain.began)
	for _, c := range w.connections {
		c.arrivals, c.counted, c.over, c.beforeRelease = 0, false, false, false
	}
	w.poll()
}

// EndStreams implements [drain.Traffic]. Streams cannot be ended, so after spread they are no longer waited for.
func (w *Watch) EndStreams(spread time.Duration) {
	if w.drain != nil {
		w.drain.streamsLimit = min(w.drain.streamsLimit, time.Since(w.drain.began)+spread)
	}
}

// Close implements [drain.Traffic]. Nothing can be shut out, so it marks the moment from which the app may stop.
func (w *Watch) Close() {
	if w.Hold(); w.drain != nil {
		w.drain.relayClosed = len(w.config.Relay) > 0
	}
}

// Hold implements [drain.Traffic], as Close does.
func (w *Watch) Hold() {
	if w.drain != nil && !w.released() && !w.Blind() {
		w.poll()
		w.release()
	}
}

// Resume implements [drain.Traffic]. The listeners that the last app closed say nothing about the next.
func (w *Watch) Resume() {
	w.drain, w.load.Peers, w.listeners = nil, "", listeners{watched: w.listeners.watched, warned: w.listeners.warned}
	w.meter.Retire(time.Time{})
}

// Cut implements [drain.Traffic]. The app's connections are not ours to break.
func (w *Watch) Cut() {}

// CutEndless implements [drain.Traffic].
func (w *Watch) CutEndless() {}
