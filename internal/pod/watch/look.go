package watch

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// Above this many new connections a second, a serving pod's are counted and not followed. Probes are lost in that many.
	followedRate = 100
	// The longest tick of the kernel's clock, twice.
	clockError = 20 * time.Millisecond
	// A listing can pass over a connection, and its end is announced a moment late, or not until the app lets go of it.
	missingPatience = time.Second
)

// look brings the load up to date. A failure is never taken for an absence of traffic.
func (w *Watch) look() {
	if w.table == nil {
		w.now = time.Now()
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began := threadTime()
	err := w.read(time.Now())
	// One dear look, as the first is, must not put off the next for long.
	w.cost = min(threadTime()-began, 2*w.cost+time.Millisecond)
	switch {
	case err == nil:
		w.load.Unreadable = ""
	case w.released():
		w.drain.unsure = true
		fallthrough
	default:
		if w.load.Unreadable == "" {
			w.log.Warn("cannot see the watched ports' traffic", zap.Error(err))
		}
		w.load.Unreadable = err.Error()
	}
}

// threadTime measures a look. On a busy node the wall clock would overrate it, and so make looks rare.
func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}

// read takes listeners, connections and ends in that order, so that whatever moves on meanwhile is met again.
func (w *Watch) read(now time.Time) error {
	w.before, w.now, w.probes = w.now, now, 0
	known := w.load.Arrivals
	followed, opened, err := w.followEnds()
	if err != nil {
		return err
	}
	// Listing walks the whole machine's table, which an idle pod can spare itself.
	if w.drain == nil && followed && opened == 0 && w.sawNone() && !w.ends.Pending() {
		w.load.AsOf = now
		return nil
	}
	queued, err := w.readListeners()
	if err != nil {
		return err
	}
	handshakes, err := w.readConnections()
	if err != nil {
		return err
	}
	if w.ends != nil {
		if err := w.ends.Read(w.seeEnd); errors.Is(err, sockdiag.ErrMissed) {
			followed, opened = false, max(opened, w.load.Arrivals-known+1)
		} else if err != nil {
			return err
		}
	}
	if !followed {
		w.assumeUnseen(opened - min(opened, w.load.Arrivals-known))
	}
	w.sum(max(queued, handshakes))
	if w.drain != nil {
		w.drain.waiting = max(queued-w.probes, handshakes)
		return w.countResets()
	}
	return nil
}

// sawNone says whether the look before this one found every port open, and no connection.
func (w *Watch) sawNone() bool {
	return w.load.Unreadable == "" && len(w.connections)+len(w.own)+w.load.InFlight == 0 && !slices.ContainsFunc(w.ports, func(p port) bool { return !p.listening })
}

// readConnections returns how many are not open yet.
func (w *Watch) readConnections() (handshakes int, err error) {
	err = w.table.Connections(func(socket *sockdiag.Socket) {
		if socket.HasInfo {
			w.see(socket)
		} else if socket.State == sockdiag.SynReceived && (!w.config.behindRelay() || !isLocal(socket.Local.Addr(), socket.Remote.Addr())) {
			handshakes++
		}
	})
	return handshakes, err
}

// followEnds starts or stops following, and says whether ends were followed since the last look.
// If they were not, opened bounds the connections that can have come and gone.
func (w *Watch) followEnds() (followed bool, opened uint64, err error) {
	followed = w.ends != nil
	if w.drain == nil || !followed {
		before := w.opens
		if w.opens, err = sockdiag.ReadOpens(); err != nil {
			return false, 0, err
		}
		opened = w.opens.Accepted - before.Accepted
		rate := float64(opened+w.opens.Dialled-before.Dialled) / max(w.now.Sub(w.before), ServingPace).Seconds()
		if w.drain == nil && rate > followedRate {
			w.stopFollowing()
			return false, opened, nil
		}
	}
	if !followed {
		w.ends, err = sockdiag.FollowEnds(w.config.Ports...)
	}
	return followed, opened, err
}

func (w *Watch) stopFollowing() {
	if w.ends != nil {
		w.ends.Close()
		w.ends = nil
	}
}

// assumeUnseen takes connections that may have come and gone for requests that came just now. Behind a relay they are its own.
func (w *Watch) assumeUnseen(count uint64) {
	if count == 0 || w.config.behindRelay() {
		return
	}
	w.load.Arrivals += count
	w.load.LastArrival, w.load.LastConnection = w.now, w.now
	if count > followedRate/2 {
		w.load.LastResponse, w.load.LastCompletion = w.now, w.now
	}
	if w.released() {
		w.drain.unsure = true
	}
}

// see takes in one connection's row, and returns nil for one of our own.
func (w *Watch) see(socket *sockdiag.Socket) *connection {
	c := w.connections[socket.Cookie]
	// A dial is noted only after it has connected, so the question stays open until the first bytes.
	if _, known := w.own[socket.Cookie]; known || (c == nil || c.turn == silent) && w.config.Own.made(socket, w.before.Add(-socket.SinceReceived)) {
		if !w.config.behindRelay() {
			w.probes++
		}
		delete(w.connections, socket.Cookie)
		w.own[socket.Cookie] = w.now.Sub(w.started)
		return nil
	}
	if c == nil {
		c = &connection{peer: socket.Remote.Addr(), opened: w.now.Add(-socket.SinceReceived)}
		w.connections[socket.Cookie] = c
	}
	c.seen = w.now
	n := c.update(socket, w.now)
	if c.turn == silent && !c.accepted && !w.config.behindRelay() {
		// If its dial is never noted as ours, it is a doubt by itself.
		w.probes++
	}
	if n.arrival {
		c.probe = c.requests == 1 && w.kubelet.sent(socket, w.now, w.now.Sub(w.before), w.drain != nil)
	}
	if !c.probe {
		w.count(c, n)
	}
	return c
}

func (w *Watch) vanished(seen time.Time) bool {
	return seen.Before(w.before) && w.now.Sub(seen) >= missingPatience
}

// sum forgets the connections that have vanished, and counts the rest. Beside those, waiting more are not yet open or accepted.
func (w *Watch) sum(waiting int) {
	for cookie, seen := range w.own {
		if w.vanished(w.started.Add(seen)) {
			w.giveUp(cookie)
		}
	}
	var counts [inFlight + 1]int
	w.load.Undelivered, w.load.Receiving = 0, false
	for cookie, c := range w.connections {
		if w.vanished(c.seen) {
			w.giveUp(cookie)
			if w.drain != nil {
				w.finish(c, c.leaver())
			}
			continue
		}
		activity := c.activity(w.now, w.patience, w.usualPause)
		if w.ignores(c) || c.seen.Before(w.now) && w.ends == nil {
			continue
		}
		counts[activity]++
		w.load.Undelivered += c.undelivered()
		w.load.Receiving = w.load.Receiving || c.info.Unsent > 0 && c.info.Acknowledged >= c.info.Sent
		if activity != idle && w.drain != nil {
			w.holds(c, activity)
		}
	}
	if slices.ContainsFunc(w.ports, w.overflowing) {
		counts[settling]++
	}
	w.load.InFlight, w.load.Streams, w.load.Closing = max(counts[inFlight], waiting), counts[streaming], counts[settling]
	w.load.AsOf = w.now
	if w.drain != nil {
		w.load.Peers = w.peers.since(w.now.Add(-longestPatience))
	}
}
