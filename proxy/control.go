package proxy

import (
	"cmp"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
)

// eachLink visits links in a way that lets them close.
func (r *Relay) eachLink(visit func(*link)) {
	for _, l := range slices.Clone(r.links) {
		l.guard(visit)
	}
}

// Retire implements [drain.Traffic].
func (r *Relay) Retire() {
	r.loop.Control(func() {
		if !r.shared.Draining() {
			for _, l := range r.links {
				if !l.PendingACKs.Empty() {
					l.PendingACKs.BeginDrain(l.client.Sent())
				}
			}
			r.shared.Ledger.BeginDrain()
			r.shared.OpaqueMeter.Retire(r.loop.Running())
			r.evictAt = 0
			r.eachLink((*link).tick)
		}
	})
}

// EndStreams implements [drain.Traffic]. The oldest connections go first.
func (r *Relay) EndStreams(spread time.Duration) {
	r.loop.Control(func() {
		r.shared.Mode.EndingStreams = true
		streaming := slices.DeleteFunc(slices.Clone(r.links), func(l *link) bool { return l.Protocol.Work().Streams == 0 })
		slices.SortFunc(streaming, func(a, b *link) int { return cmp.Compare(a.Accepted, b.Accepted) })
		for i, l := range streaming {
			if at := l.Now + spread/time.Duration(len(streaming))*time.Duration(i); l.EndAt == 0 || at < l.EndAt {
				l.EndAt = at
			}
		}
		r.eachLink((*link).tick)
	})
}

// Close implements [drain.Traffic]: it closes the listeners and the idle connections. Run goes on with the rest.
func (r *Relay) Close() {
	r.loop.Control(func() {
		r.shared.Mode.Closed = true
		for _, port := range r.listeners {
			port.stopTaking()
		}
		r.eachLink(func(l *link) {
			// A request that the kernel has already taken is served, not dropped.
			if l.wantsRead(&l.client) {
				l.read(&l.client, false)
			}
			l.tick()
		})
	})
}

// Hold implements [drain.Traffic]. Requests wait for up to the configured RestartWait.
// Under capture none waits: the rules refuse the clients of a port that is closed, and the pod's other ports go on.
func (r *Relay) Hold() {
	if r.capture != nil {
		return
	}
	r.loop.Control(func() {
		r.shared.Mode.Holding = true
		r.eachLink((*link).tick)
	})
}

// Resume implements [drain.Traffic].
func (r *Relay) Resume() {
	r.loop.Control(func() {
		r.shared.Ledger.EndDrain()
		r.shared.OpaqueMeter.Retire(time.Time{})
		r.shared.Mode = protocol.Mode{Closed: r.shared.Mode.Closed}
		for _, l := range r.links {
			l.EndAt = 0
		}
	})
}

// Cut implements [drain.Traffic].
func (r *Relay) Cut() {
	r.loop.Control(func() {
		r.eachLink(func(l *link) {
			if work := l.Protocol.Work(); l.app.Open && work.Requests > 0 && !work.Opaque {
				l.DropApp(true)
				l.BreakOff()
			}
		})
	})
}

// CutEndless ends the streams, in good order where they allow it, and breaks off the responses that have
// gone on for a while with no stated length. An app that stops gracefully would wait for them for good.
func (r *Relay) CutEndless() {
	r.loop.Control(func() {
		r.shared.Mode.EndingStreams, r.shared.Mode.Cutting = true, true
		r.eachLink((*link).tick)
	})
}
