// Package watch drains ports that the app itself serves, by watching the kernel's socket table.
//
// It sees who spoke last on each connection, and never what was said. So it waits when in doubt,
// and where it cannot tell whether a request was answered, its counters says that it is unsure.
package watch

import (
	"cmp"
	"net/netip"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// How long a silence that may be a pause is waited on: as long as the quiet period can be, unless --quiet is shorter.
	longestPatience, shortestPatience = 10 * time.Second, 2 * time.Second
	// Looks are spaced to take at most these shares of a core.
	servingShare, drainingShare = 200, 20
	// ServingPace is the least time between two looks at a pod that serves.
	ServingPace = time.Second
	// Most apps have opened their ports by now. One that is slower gets a warning that it can ignore.
	listenPatience = 30 * time.Second
)

// Config describes a [Watch].
type Config struct {
	Ports []uint16
	// Relay has the ports of a relay in front of Ports, if there is one. Any traffic there but Own has then bypassed it.
	Relay []uint16
	Own   *Own
	// Quiet is --quiet, if it was given.
	Quiet *time.Duration
	Log   *zap.Logger
}

// behindRelay says whether the watched ports are a relayed app's own.
func (c Config) behindRelay() bool { return len(c.Relay) > 0 }

// Watch is a [drain.Traffic]. It has no goroutine: its methods take a look when one is due, which
// costs CPU time but waits for nothing. Only NoteKubelet and Presence may be called from another goroutine.
type Watch struct {
	config        Config
	log           *zap.Logger
	patience      time.Duration
	started       time.Time
	onHostNetwork bool

	// table is nil where it cannot be read at all, and blind then says why.
	table *sockdiag.Table
	blind string
	// ends is nil while a serving pod opens connections so fast that following them would slow it.
	ends *sockdiag.Ends

	// The latest look began at now and took cost, and the one before it began at before.
	now, before time.Time
	cost        time.Duration
	opens       sockdiag.Opens

	connections map[uint64]*connection
	// own has, for each of this process's connections, when a look last showed it, from started. A relay can have many.
	own map[uint64]time.Duration
	// probes counts the latest look's connections that are, or may yet prove, our probes. They may have been in a queue as it began.
	probes  int
	kubelet kubelet
	ports   []port
	// presence holds a drain.Presence.
	presence atomic.Int32

	// usualPause allows, on every connection, for the pauses that the app has made in the middle of an answer on any.
	usualPause time.Duration

	load  drain.Load
	peers peers
	total uint64
	// dropped has the times at which the last few requests ended with no answer.
	dropped []time.Time
	// drain is nil while the pod serves.
	drain *account
}

var _ drain.Traffic = (*Watch)(nil)

// New takes a first look. Where the table cannot be read, the watch sees no traffic, which makes a drain a fixed wait.
// Call Stop when it is no longer needed.
func New(config Config) *Watch {
	w := &Watch{
		config: config, log: cmp.Or(config.Log, zap.NewNop()), patience: longestPatience, started: time.Now(), onHostNetwork: sockdiag.OnHostNetwork(),
		connections: map[uint64]*connection{}, own: map[uint64]time.Duration{},
		kubelet: kubelet{latest: map[requestSize]sighting{}},
	}
	w.config.Own = cmp.Or(config.Own, new(Own))
	if config.Quiet != nil {
		w.patience = max(*config.Quiet, shortestPatience)
	}
	for _, number := range config.Ports {
		w.ports = append(w.ports, port{number: number})
	}
	if err := w.open(); err != nil {
		w.Stop()
		w.table, w.blind = nil, err.Error()
		if config.behindRelay() {
			w.log.Info("traffic that bypasses the relay will not be seen", zap.Error(err))
		} else {
			w.log.Warn("--watch cannot see traffic here, so a drain will be a fixed wait of --min-wait", zap.Error(err))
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
	if w.opens, err = sockdiag.ReadOpens(); err != nil {
		return err
	}
	return w.read(time.Now())
}

// Stop releases the watch's sockets.
func (w *Watch) Stop() {
	if w.table != nil {
		w.table.Close()
	}
	w.stopFollowing()
}

// Blind says whether the table cannot be read here.
func (w *Watch) Blind() bool { return w.table == nil }

// NoteKubelet gives the address from which the kubelet has called the admin port, and so from which it probes.
func (w *Watch) NoteKubelet(address netip.Addr) {
	if address = address.Unmap(); !address.IsLoopback() {
		w.kubelet.address.Store(&address)
	}
}

// Presence says whether the app listens on a watched port. It is unseen until it has, since the ports may be the wrong ones.
func (w *Watch) Presence() drain.Presence { return drain.Presence(w.presence.Load()) }

// Load implements [drain.Traffic].
func (w *Watch) Load() drain.Load {
	pace := max(ServingPace, servingShare*w.cost)
	// The next app must not be taken for the last one's absence.
	if w.drain != nil || w.Presence() == drain.Refusing {
		pace = drainingShare * w.cost
	}
	if time.Since(w.now) >= pace {
		w.look()
	}
	load := w.load
	// Traffic needs nothing of ours to come in, so a pod always gets its --min-wait.
	load.Open = !w.config.behindRelay()
	if w.drain != nil && !w.drain.streamsEnd.IsZero() && !time.Now().Before(w.drain.streamsEnd) {
		load.Streams = 0
	}
	return load
}

// Retire implements [drain.Traffic]. Clients cannot be told anything, so it only starts the counts.
func (w *Watch) Retire() {
	if w.drain != nil {
		return
	}
	// What came before must not be taken for the drain's.
	w.look()
	w.drain, w.kubelet.heardInDrain = &account{began: w.now, givenUp: map[uint64]bool{}}, false
	for cookie, c := range w.connections {
		if c.counted, c.release = false, (atRelease{}); c.seen.Before(w.now) {
			w.giveUp(cookie)
		}
	}
	w.look()
}

// EndStreams implements [drain.Traffic]. Streams cannot be ended, so after spread they are no longer waited for.
func (w *Watch) EndStreams(spread time.Duration) {
	if end := time.Now().Add(spread); w.drain != nil && (w.drain.streamsEnd.IsZero() || end.Before(w.drain.streamsEnd)) {
		w.drain.streamsEnd = end
	}
}

// Close implements [drain.Traffic]. Nothing can be shut out, so it marks the moment from which the app may stop.
func (w *Watch) Close() {
	if w.Hold(); w.drain != nil {
		w.drain.refusals.relayClosed = true
	}
}

// Hold implements [drain.Traffic], as Close does.
func (w *Watch) Hold() {
	if w.drain != nil && w.drain.released.IsZero() {
		w.look()
		w.release()
	}
}

// Resume implements [drain.Traffic].
func (w *Watch) Resume() {
	if w.drain != nil {
		w.drain, w.load.Peers = nil, ""
		// Since the release they have included clients' sockets.
		w.stopFollowing()
		w.look()
	}
}

// Cut implements [drain.Traffic]. The app's connections are not ours to break.
func (w *Watch) Cut() {}

// CutEndless implements [drain.Traffic].
func (w *Watch) CutEndless() {}
