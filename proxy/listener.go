package proxy

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

const (
	// Linux has 28,000 local ports for connections to the app.
	maxConnections = 25_000
	// Kept back for probes, hooks and logs, which must work when clients have taken all the rest.
	reservedDescriptors = 64
	acceptPause         = 50 * time.Millisecond
	// Connections idle for this long make room when there is none, and only then: a close can cross a request.
	// A drain is going to close them anyway. Under capture only a burst can fill the room, and its clients must not be kept waiting.
	evictableAfter, evictableInDrain = time.Minute, time.Second
	evictionPeriod                   = 250 * time.Millisecond
)

// listener is a traffic port.
type listener struct {
	loop.Socket
	relay *Relay
	route Route
	// protocolRoute is what the protocols need of the route.
	protocolRoute protocol.Route
	app           appPort
	// captured is the listener's own port if the capture rules feed it, and otherwise zero.
	captured uint16
	// followsApp keeps the port open after a drain, until the app refuses a connection.
	followsApp bool
	// timer runs while accepting is paused.
	timer loop.Timer
}

func (p *listener) listening() bool { return p.Open && p.app.address.IsValid() }

func connectionLimit(memoryLimit int) int {
	most := maxConnections
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		most = (int(min(files.Cur, 2*maxConnections+reservedDescriptors)) - reservedDescriptors) / 2
	}
	if memoryLimit > 0 {
		most = min(most, max(memoryLimit-ownMemory, memoryLimit/8)/idleLinkMemory)
	}
	return max(1, most)
}

func (r *Relay) bind(route Route) error {
	address, err := net.ResolveTCPAddr("tcp", route.Listen)
	if err != nil {
		return err
	}
	fd, err := socket.Bind(unmapped(address))
	if err == nil {
		p := &listener{relay: r, route: route, protocolRoute: protocol.Route{Opaque: route.TCP}}
		p.app.moved = make(chan struct{}, 1)
		_, port, _ := net.SplitHostPort(route.Upstream)
		for _, probe := range r.config.Probes {
			if probe.Port == 0 || strconv.Itoa(probe.Port) == port {
				p.protocolRoute.Probes = append(p.protocolRoute.Probes, protocol.Probe{Path: probe.Path, Passes: probe.Passes})
			}
		}
		p.timer = r.loop.NewTimer(p)
		p.Socket = p.timer.NewSocket()
		p.Attach(fd)
		r.listeners = append(r.listeners, p)
	}
	return err
}

func unmapped(address *net.TCPAddr) netip.AddrPort {
	return netip.AddrPortFrom(address.AddrPort().Addr().Unmap(), address.AddrPort().Port())
}

func (p *listener) listen() error {
	if err := p.FD.Listen(); err != nil {
		return err
	}
	return p.Watch(true)
}

// backlog counts the connections that wait in the kernel's queue. Their clients take them for made.
func (p *listener) backlog() int {
	if !p.listening() {
		return 0
	}
	return p.FD.Backlog()
}

// stopTaking is for the end of a drain.
func (p *listener) stopTaking() {
	switch {
	case p.captured != 0:
		// The port stays open for the connections that are on their way to it, and the switch sends the rest to the app.
		p.relay.capture.setSwitch()
	case p.protocolRoute.HasOpaque && p.listening():
		// Thin opaque traffic does not hold a drain, and the app may go on serving it after its signal. So the port closes when the app's has.
		p.followsApp = true
	default:
		p.close()
	}
}

// close takes what waits, as far as it can be served, and counts the rest, which closing resets.
func (p *listener) close() {
	p.followsApp = false
	if p.listening() {
		p.accept(maxConnections)
		p.relay.shared.Ledger.Add(ledger.Cut, p.backlog())
	}
	p.Detach(false)
}

// Ready tries more than one accept only when a busy round has let them queue, since one that finds nothing is dear.
func (p *listener) Ready(*loop.Socket, socket.Events) { p.accept(1 + p.relay.loop.Batch/2) }

// Due ends a pause. Changing a registration allocates nothing, so it cannot fail.
func (p *listener) Due() { p.Paused, _ = false, p.Watch(true) }

// accept leaves clients in the kernel's queue when there is no room: they wait, and nothing is lost.
func (p *listener) accept(most int) {
	r, limit := p.relay, p.relay.maxLinks
	// A connection takes its second descriptor only for a request, so there is room for more of the last.
	if r.shared.Mode.Closed && p.captured == 0 {
		limit += 1 + limit/2
	}
	for range most {
		if len(r.links) >= limit {
			p.pause(errors.New("too many connections"))
			return
		}
		switch fd, errno := p.FD.Accept(); errno {
		case 0:
			r.newLink(p, fd)
			r.capture.checkConnections()
		case unix.EAGAIN:
			return
		case unix.EMFILE, unix.ENFILE, unix.ENOBUFS, unix.ENOMEM:
			p.pause(errno)
			return
		default: // That one connection has failed.
		}
	}
}

func (p *listener) pause(cause error) {
	r, now := p.relay, p.relay.loop.Now
	r.warn(protocol.Full, zap.Error(cause), zap.Int("connections", len(r.links)))
	r.capture.overload(shortOfConnections)
	p.Paused, _ = true, p.Watch(false)
	r.loop.Wake(&p.timer, now+acceptPause)
	if r.shared.OutOfRoomUntil = now + 2*evictionPeriod; now < r.evictAt {
		return
	}
	r.evictAt = now + evictionPeriod
	idleFor := evictableAfter
	if r.shared.Draining() || p.captured != 0 {
		idleFor = evictableInDrain
	}
	// The app cannot time these out, since they have no connection to it.
	idleSince := func(l *link) loop.Instant { return l.Protocol.Work().IdleSince }
	idle := slices.DeleteFunc(slices.Clone(r.links), func(l *link) bool { return idleSince(l) == 0 || now-idleSince(l) < idleFor })
	if p.captured != 0 {
		// No more will come, so only those that wait need room.
		slices.SortFunc(idle, func(a, b *link) int { return cmp.Compare(idleSince(a), idleSince(b)) })
		idle = idle[:min(len(idle), p.backlog())]
	}
	for _, l := range idle {
		l.guard((*link).Finish)
	}
	if r.shared.Draining() {
		r.eachLink((*link).tick)
	}
}

func (r *Relay) roomMade() {
	for _, port := range r.listeners {
		if port.Paused {
			r.loop.Wake(&port.timer, r.loop.Now)
		}
	}
}
