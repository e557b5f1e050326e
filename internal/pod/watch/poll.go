package watch

import (
	"errors"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// Announcing the end of each connection slows a busy pod. So while it serves, and opens more
	// than this many a second, they are announced only for sampleTime after each poll.
	busyRate, sampleTime = 200, 200 * time.Millisecond
	// A listing can pass over a connection, and its end can be announced late. It is forgotten after this long.
	missingTimeout = time.Second
)

// poll brings the load up to date. A failure is never taken for an absence of traffic.
func (w *Watch) poll() {
	if w.Blind() {
		return
	}
	err := w.read()
	// One slow poll, as on a busy node, must not put off the next for long.
	w.cost = min(time.Since(w.now), 2*w.cost+time.Millisecond)
	if err == nil {
		w.load.Unreadable = ""
	} else if w.doubtIf(w.released()); w.load.Unreadable == "" {
		w.load.Unreadable = err.Error()
		w.config.Log.Warn("cannot see the watched ports' traffic", zap.Error(err))
	}
}

// read takes listeners, connections and ends in that order, so that whatever moves on meanwhile is met again.
func (w *Watch) read() error {
	w.before, w.now = w.now, time.Now()
	accepted, err := w.followEnds()
	if err != nil {
		return err
	}
	// A listing walks the whole machine's table, which an idle pod can do without.
	idle := w.drain == nil && !accepted && len(w.connections)+len(w.own)+w.load.Unclear == 0 && !w.load.Arriving &&
		w.load.Unreadable == "" && w.Presence() == drain.Running && !w.ends.Pending()
	w.readPodListeners(headStart)
	for _, port := range w.config.Ports {
		w.config.Own.keep(port, w.before.Add(-2*missingTimeout))
	}
	if idle {
		return nil
	}
	if err := w.readPorts(); err != nil {
		return err
	}
	coming := 0 // These clients have no connection yet.
	if w.overflowing() {
		coming++
	}
	if err := w.table.Connections(func(socket *sockdiag.Socket) {
		if socket.HasInfo {
			w.see(socket)
		} else if socket.State == sockdiag.SynReceived && (!w.config.Secondary || !isLocal(socket)) {
			coming++
		}
	}); err != nil {
		return err
	}
	if err := w.ends.Read(w.seeEnd); errors.Is(err, sockdiag.ErrMissed) {
		w.doubtIf(w.released() && !w.config.Secondary)
	} else if err != nil {
		return err
	}
	w.sum(coming)
	return w.countResets()
}

// followEnds asks for the ends of connections until the next poll, and says whether the pod has accepted any since the last.
func (w *Watch) followEnds() (accepted bool, err error) {
	before := w.opens
	if w.opens, err = sockdiag.ReadOpens(); err != nil {
		return false, err
	}
	opened := w.opens.Accepted - before.Accepted + w.opens.Dialled - before.Dialled
	if w.drain == nil && float64(opened) > busyRate*max(w.now.Sub(w.before), ServingPace).Seconds() {
		return true, w.ends.FollowFor(sampleTime)
	}
	return w.opens.Accepted != before.Accepted, w.ends.Follow()
}

func (w *Watch) unlisted(c *connection) bool { return c.seen.Before(w.now) }

func (w *Watch) missing(seen time.Time) bool {
	return seen.Before(w.before) && w.now.Sub(seen) >= missingTimeout
}

// sum forgets the connections that have gone missing, and makes the load from the rest.
func (w *Watch) sum(coming int) {
	maps.DeleteFunc(w.own, func(_ uint64, seen stamp) bool { return w.missing(seen.time()) })
	load := &w.load
	load.InFlight, load.Streams, load.Unclear, load.Undelivered, load.Receiving = 0, 0, coming, 0, false
	load.Arriving, load.LastOpaqueArrival = w.meter.Arriving(w.now), w.meter.LastArrival()
	for cookie, c := range w.connections {
		if w.missing(c.seen) {
			w.finish(cookie, c)
			continue
		}
		switch state := w.meter.State(&c.OpaqueConn, w.now); {
		case state == drain.OpaqueIdle || !w.isOpen(c):
			continue
		case c.isStream() && w.drain != nil && w.now.Sub(w.drain.began) >= w.drain.streamsLimit:
			continue
		case c.isStream():
			load.Streams++
		case state == drain.OpaqueInFlight:
			load.InFlight++
		default:
			load.Unclear++
		}
		load.Undelivered += c.undelivered
		load.Receiving = load.Receiving || c.info.Unsent > 0 && c.info.Acknowledged >= c.info.Sent
		w.noteClient(c)
	}
}
