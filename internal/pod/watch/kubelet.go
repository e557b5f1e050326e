package watch

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// A probe's request is smaller, with a TLS handshake too.
	largestProbe = 4096
	// The kubelet probes at whole seconds from a ticker, and on a busy node up to this much late.
	probeJitter = 200 * time.Millisecond
	// A port has at most a liveness and a readiness probe, and each comes at most once a second.
	probesAtOnce = 2
	// One look can show this many more: as the app starts, the startup probe and a readiness probe out of turn.
	probesToSpare = 2
	// Startup, liveness and readiness.
	probeKinds = 3
)

// kubelet knows the kubelet's probes of a watched port, which go on through a drain. Their address is
// not enough, since traffic that the node masquerades has it too. They are also all of one size, and on a beat.
type kubelet struct {
	address atomic.Pointer[netip.Addr]
	// presumed is the first stranger to call, which a new pod's startup probe is. It stands in until the address is known, but never in a drain.
	presumed netip.Addr
	// latest is the last request of each size from that address.
	latest map[requestSize]sighting
	// heardInDrain is set by the drain's first request from that address.
	heardInDrain bool
}

type requestSize struct {
	port  uint16
	bytes uint64
}

type sighting struct {
	// at is when it came, and look when it was seen, which a late notice of its end puts off.
	at, look time.Time
	// earlier is when the one before it came, if that was timed. Two probes can be of one size, each with its own beat.
	earlier time.Time
	// unproven counts this drain's that were on no beat. The first of each probe is let off.
	unproven int
	// timed is false while serving, when looks are too rare to show a beat.
	timed bool
	// excess is how many more of this size its look has shown than the probes' beats explain, and excessBefore the same of the last look to show any.
	excess, excessBefore int
}

// crowded says that probes alone cannot be so many.
func (s sighting) crowded() bool {
	return s.excess > probesToSpare || s.excess > 0 && s.excessBefore > 0
}

func (k *kubelet) isAt(peer netip.Addr, draining bool) bool {
	if address := k.address.Load(); address != nil {
		return peer == *address
	}
	if !k.presumed.IsValid() && !peer.IsLoopback() {
		k.presumed = peer
	}
	return peer == k.presumed && !draining
}

// sent says whether a connection's first request is a probe. It came within the given time before now.
func (k *kubelet) sent(socket *sockdiag.Socket, now time.Time, within time.Duration, draining bool) bool {
	if !k.isAt(socket.Remote.Addr(), draining) || socket.Received > largestProbe {
		return false
	}
	// The count may or may not include a FIN.
	size := requestSize{socket.Local.Port(), socket.Received}
	for _, bytes := range []uint64{size.bytes - 1, size.bytes + 1} {
		if _, known := k.latest[requestSize{size.port, bytes}]; known {
			size.bytes = bytes
		}
	}
	before, known := k.latest[size]
	this := sighting{at: now.Add(-socket.SinceReceived), look: now, timed: draining}
	if now.Equal(before.look) {
		this.excess, this.excessBefore = before.excess+1, before.excessBefore
	} else {
		beats := probesAtOnce * max(1, int(min(within, time.Minute).Round(time.Second)/time.Second))
		this.excess, this.excessBefore = 1-beats, before.excess
	}
	defer func() { k.latest[size] = this }()
	if !draining {
		return (known || len(k.latest) < probeKinds) && !this.crowded() && !before.crowded()
	}
	first := !k.heardInDrain
	k.heardInDrain = true
	// One request shows no beat. If it was traffic after all, the next ones will say so.
	if !before.timed {
		if first || known && !before.crowded() {
			this.unproven = 1
		}
		return this.unproven > 0
	}
	this.earlier, this.unproven = before.at, before.unproven
	if onBeat(this.at.Sub(before.at)) || !before.earlier.IsZero() && onBeat(this.at.Sub(before.earlier)) {
		return true
	}
	this.unproven++
	return before.unproven > 0 && this.unproven <= probesAtOnce
}

func onBeat(gap time.Duration) bool {
	return gap >= time.Second-probeJitter && (gap-gap.Round(time.Second)).Abs() <= probeJitter
}
