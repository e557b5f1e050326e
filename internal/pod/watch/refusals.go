package watch

import (
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// refusals counts the connections that came after a traffic port had closed. The kernel refuses
// them without a socket of ours, so a remote one shows only as a reset that nothing else explains.
type refusals struct {
	// relayClosed is set once the relay's ports have closed, which they do not for a restart of the app.
	relayClosed bool
	// whileOpen is from before any port closed, and latest from the last look.
	whileOpen, latest sockdiag.Resets
	resets            uint64
	// ended counts the connections that have closed since the release. Each can draw a reset with its client's farewell.
	ended uint64
	// local counts those of clients in this namespace, whose own sockets show them.
	local uint64
}

func (r refusals) count() uint64 { return r.local + r.resets - min(r.resets, r.ended) }

// trafficPorts are those to which clients are routed.
func (w *Watch) trafficPorts() []uint16 {
	if w.config.behindRelay() {
		return w.config.Relay
	}
	return w.config.Ports
}

func (w *Watch) startCountingRefusals() {
	r := &w.drain.refusals
	var err error
	if r.latest, err = sockdiag.ReadResets(); err == nil && w.ends != nil {
		err = w.ends.AddDialsTo(w.trafficPorts()...)
	}
	r.whileOpen = r.latest
	w.drain.unsure = w.drain.unsure || err != nil
}

// seeDial takes in the last row of a client's socket.
func (w *Watch) seeDial(socket *sockdiag.Socket) {
	// An accepted SYN counts as a byte acknowledged.
	if w.drain != nil && socket.Acknowledged == 0 && isLocal(socket.Remote.Addr(), socket.Local.Addr()) {
		w.drain.refusals.local++
	}
}

func (w *Watch) portHasClosed() bool {
	if w.config.behindRelay() {
		return w.drain.refusals.relayClosed
	}
	return slices.ContainsFunc(w.ports, func(p port) bool { return p.everListened && !p.listening })
}

// countResets ends a look.
func (w *Watch) countResets() error {
	r := &w.drain.refusals
	if w.drain.released.IsZero() || w.onHostNetwork {
		return nil
	}
	now, err := sockdiag.ReadResets()
	if err != nil {
		return err
	}
	if !w.portHasClosed() {
		// Those were read before this look's listeners, so no refusal falls between.
		r.whileOpen, r.latest = r.latest, now
		return nil
	}
	sent, explained := now.Sent-r.whileOpen.Sent, now.Explained-r.whileOpen.Explained
	r.resets = sent - min(sent, explained)
	return nil
}
