package watch

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// What stops with the pod's deletion can stop this long before the drain begins.
	headStart = 2 * time.Second
	// The kernel announces an end from a work queue, which on a busy node can take a few ticks.
	endDelay, endPoll = 50 * time.Millisecond, 2 * time.Millisecond
	mostPeers         = 4
)

// record is the account of one drain. The app is released when it may have its stop signal.
type record struct {
	began                                  time.Time
	streamsLimit                           time.Duration
	released, relayed, relayClosed, unsure bool
	totalBefore, cut, clients, persistent  uint64
	peers                                  []string
	// traffic means that the clients cannot all have been probes and health checks.
	traffic bool
	// These count from the release. Each connection that ended can have drawn one of the resets.
	ended, resets, late         uint64
	resetsWhileOpen, lastResets int64
}

func (w *Watch) released() bool { return w.drain != nil && w.drain.released }

func (w *Watch) relayed() bool {
	return w.config.Secondary || w.Presence() != drain.Unseen && w.config.Captured != nil && w.config.Captured()
}

func (w *Watch) doubtIf(doubt bool) {
	if doubt && w.drain != nil {
		w.drain.unsure = true
	}
}

// noteClient notes a connection that brings a request in a drain, or holds the drain.
func (w *Watch) noteClient(c *connection) {
	r := w.drain
	if r == nil || c.ClientSpoke.IsZero() {
		return
	}
	r.traffic = r.traffic || w.meter.Fast(w.now) || c.AwaitsAnswer() && w.now.Sub(c.ClientSpoke) >= drain.CheckTime
	if c.counted {
		return
	}
	c.counted, r.clients = true, r.clients+1
	if peer := c.peer.String(); !slices.Contains(r.peers, peer) {
		r.peers = append(r.peers[max(0, len(r.peers)+1-mostPeers):], peer)
		w.load.Peers = strings.Join(slices.Sorted(slices.Values(r.peers)), ", ")
	}
}

// judge accounts for a connection that has ended, or that is still there at the report.
func (w *Watch) judge(r *record, c *connection, ended bool) {
	// Later bytes than a first request may need no answer, and on some ports none do, as with syslog.
	unanswered := c.AwaitsAnswer() && c.AppSpoke.IsZero() && w.answering[c.port]
	unsent := ended && c.info.Unsent > 1
	if ended && r.released {
		r.ended++
	}
	switch {
	case !r.released && w.listeners.watched > 0:
		r.unsure = r.unsure || ended && !c.ClientClosed && (c.AwaitsAnswer() || unsent)
	case c.over:
	case ended && r.relayed && r.released && !r.traffic && !c.beforeRelease:
		// It may be a probe that went straight to the app. If it had no answer, it came too late.
		if c.AwaitsAnswer() {
			r.late++
		}
	case (ended || c.appClosed) && !c.ClientClosed && (unanswered || unsent) && (r.traffic || !r.released || c.beforeRelease):
		r.cut++
	case !c.ClientSpoke.IsZero() || c.info.Received == 0 && !w.config.Secondary:
		// An answer looks the same whole or broken off. Only a TCP check, which sends just a FIN, has nothing to lose.
		r.unsure = true
	}
}

// release notes how everything stands as the app is let go.
func (w *Watch) release() {
	r, fast := w.drain, w.meter.Fast(w.now)
	r.released, r.relayed = true, w.relayed()
	for _, c := range w.connections {
		c.over, c.beforeRelease = !w.isOpen(c) && !c.ClientSpoke.IsZero(), !c.ClientSpoke.IsZero()
		w.doubtIf(c.over && !c.ClientClosed && c.AwaitsAnswer())
		// Health checks use kept connections too, but they are neither fast nor left waiting.
		if w.isOpen(c) && c.arrivals > 1 && (fast && w.now.Sub(c.ClientSpoke) < drain.UnclearWait || c.AwaitsAnswer()) {
			r.persistent++
		}
	}
	// If something in the pod stopped early, the answers since then may have been errors.
	w.readPodListeners(0)
	w.doubtIf(r.began.Sub(w.listeners.closed) < headStart && r.began.Sub(w.meter.LastArrival()) < headStart)
	w.doubtIf(w.meter.MayBeTraffic(w.now, r.relayed) || w.load.Arriving || w.load.Unreadable != "" || w.overflowing())

	// Clients in the pod have sockets here, which show their refusals.
	routed := w.config.Relay
	if len(routed) == 0 {
		routed = w.config.Ports
	}
	resets, err := sockdiag.ReadResets()
	r.resetsWhileOpen, r.lastResets = resets, resets
	w.doubtIf(w.ends.AddDialsTo(routed...) != nil || err != nil)
}

// Counters implements [drain.Traffic]. Its counts of requests are estimates, and include probes.
func (w *Watch) Counters() drain.Counters {
	if w.Blind() && !w.config.Secondary {
		return drain.Counters{Observed: drain.ObservedNothing, Unwatchable: w.blind, Unsure: true}
	}
	r := record{totalBefore: w.total}
	if !w.Blind() && w.drain != nil {
		began := time.Now()
		for w.poll(); slices.ContainsFunc(slices.Collect(maps.Values(w.connections)), w.unlisted) && time.Since(began) < endDelay; w.poll() {
			time.Sleep(endPoll)
		}
		r = *w.drain
		for _, c := range w.connections {
			w.judge(&r, c, false)
		}
	}
	counters := drain.Counters{Unsure: r.unsure, LateConnections: r.late + r.resets - min(r.resets, r.ended)}
	if w.relayed() && !r.traffic && r.cut == 0 {
		return counters // Probes that go straight to the app are no bypass.
	}
	counters.Observed, counters.Served, counters.Cut, counters.Total, counters.PersistentClients = drain.ObservedConnections, w.total-r.totalBefore, r.cut, w.total, r.persistent
	switch {
	case w.config.Secondary:
		counters.BypassConnections = r.clients
	case w.Presence() == drain.Unseen:
		// The ports are the wrong ones, or the app had died before this process started.
		counters.Observed, counters.Unsure = drain.ObservedNothing, true
		counters.Unlistened = strings.ReplaceAll(strings.Trim(fmt.Sprint(w.config.Ports), "[]"), " ", ", ")
	case r.resets > 0: // A reset that met a closed connection may have been for a request.
		counters.Unsure = true
	}
	return counters
}
