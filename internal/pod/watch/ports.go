package watch

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// Most apps have opened their ports by now. One that is slower gets a warning that it can ignore.
const listenTimeout = 30 * time.Second

// listeners is what is known of the pod's listening sockets.
type listeners struct {
	// watched counts those on the watched ports, and names has all of the pod's as of the time read.
	watched int
	names   []string
	// closed is when one last went, and full when a watched one's accept queue was last seen full.
	read, closed, full time.Time
	warned             bool
}

func (w *Watch) readPorts() error {
	l, count := &w.listeners, 0
	if err := w.table.Listeners(func(socket *sockdiag.Socket) {
		// Behind a relay, the client that a full queue turns away is the relay, which knows.
		if count++; socket.QueueIsFull() && !w.config.Secondary {
			l.full = w.now
		}
	}); err != nil {
		return err
	}
	if count < l.watched {
		l.closed = w.now
	}
	switch l.watched = count; {
	case count > 0:
		w.presence.Store(int32(drain.Running))
	case w.Presence() != drain.Unseen:
		w.presence.Store(int32(drain.Refusing))
	case !l.warned && !w.config.Secondary && (w.drain != nil || w.now.Sub(w.started) >= listenTimeout):
		// A declared port that is never used is common, so there is a warning only if no port is used.
		l.warned = true
		w.config.Log.Warn("nothing has listened on a watched port; check --watch against the port that the app opens", zap.Uint16s("ports", w.config.Ports))
	}
	return nil
}

// overflowing says whether a client that a full queue turned away may yet try again.
func (w *Watch) overflowing() bool {
	return w.listeners.watched > 0 && w.now.Sub(w.listeners.full) < drain.UnclearWait
}

// readPodListeners notices when anything in the pod stops listening: a watch cannot see a 502, but it can see the backend go.
// On the host's network most listeners are not the pod's.
func (w *Watch) readPodListeners(pace time.Duration) {
	if l := &w.listeners; !w.onHostNetwork && w.now.Sub(l.read) >= pace {
		names, err := sockdiag.ListenerNames()
		if err != nil || slices.ContainsFunc(l.names, func(name string) bool { return !slices.Contains(names, name) }) {
			l.closed = w.now
		}
		l.names, l.read = names, w.now
	}
}

// countResets counts the connections that other pods make after a port has closed. The kernel
// refuses them without a socket, so they show only as resets that nothing else explains.
func (w *Watch) countResets() error {
	if !w.released() || w.onHostNetwork {
		return nil
	}
	r := w.drain
	now, err := sockdiag.ReadResets()
	switch closed := r.relayClosed || len(w.config.Relay) == 0 && w.listeners.closed.After(r.began); {
	case err == nil && closed:
		r.resets = uint64(max(0, now-r.resetsWhileOpen))
	case err == nil:
		// The last count was read before this poll found the ports open, so no refusal falls between.
		r.resetsWhileOpen, r.lastResets = r.lastResets, now
	}
	return err
}
