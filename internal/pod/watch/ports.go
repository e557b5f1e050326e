package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// port is what is known of a watched port's listeners, of which SO_REUSEPORT and IPv6 make several.
type port struct {
	number                  uint16
	listening, everListened bool
	warned                  bool
	dropped                 uint32
	// overflowed is when it last turned a client away. That client will try again, unseen until it does.
	overflowed time.Time
}

// readListeners returns how many connections wait to be accepted.
func (w *Watch) readListeners() (queued int, err error) {
	found := make([]port, len(w.ports))
	if err := w.table.Listeners(func(socket *sockdiag.Socket) {
		if i := slices.Index(w.config.Ports, socket.Local.Port()); i >= 0 {
			found[i].listening = true
			found[i].dropped += socket.Dropped
			queued += int(socket.Unread)
		}
	}); err != nil {
		return 0, err
	}
	presence := drain.Unseen
	for i := range w.ports {
		p := &w.ports[i]
		if found[i].dropped > p.dropped && !w.before.IsZero() {
			p.overflowed = w.now
		}
		p.listening, p.dropped, p.everListened = found[i].listening, found[i].dropped, p.everListened || found[i].listening
		switch {
		case p.listening:
			presence = drain.Running
		case p.everListened && presence == drain.Unseen:
			presence = drain.Refusing
		case !p.everListened && !p.warned && !w.config.behindRelay() && (w.drain != nil || w.now.Sub(w.started) >= listenPatience):
			p.warned = true
			w.log.Warn("nothing has listened on a watched port; check --watch against the port that the app opens", zap.Uint16("port", p.number))
		}
	}
	w.presence.Store(int32(presence))
	if w.config.behindRelay() {
		// The relay counts its own, and a stranger's shows as a connection.
		return 0, nil
	}
	return queued, nil
}

// overflowing says whether a client that a full queue turned away may yet come back. Behind a relay that client is the relay, which knows.
func (w *Watch) overflowing(p port) bool {
	return !w.config.behindRelay() && p.listening && w.now.Sub(p.overflowed) < longestPatience
}

// unlistened lists the watched ports on which nothing has ever listened.
func (w *Watch) unlistened() string {
	var numbers []string
	for _, p := range slices.DeleteFunc(slices.Clone(w.ports), func(p port) bool { return p.everListened }) {
		numbers = append(numbers, fmt.Sprint(p.number))
	}
	return strings.Join(numbers, ", ")
}
