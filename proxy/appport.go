package proxy

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/localaddr"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

const (
	// The wait between looks for the app adds to a cold start, and a refusal costs the app nothing.
	// One that takes over a minute is not in a hurry.
	firstAppPoll, appPoll, slowAppPoll = 5 * time.Millisecond, 40 * time.Millisecond, 200 * time.Millisecond
	// An app that has not listened by now may be listening elsewhere.
	firstReminder = 3 * time.Second
	// Enough for a burst. Each is a port that the app's own connections cannot have for a minute.
	maxSpentPorts = 256
)

// appPort is the app's end of a route.
type appPort struct {
	// address is where the app last answered, and local says that this is on this host.
	address netip.AddrPort
	local   bool
	how     socket.Dialling
	// moved is signalled by a refusal, which may mean that a new app listens on another address.
	moved chan struct{}
	// dialQueue has the links that wait for room in the app's queue. Only the first is dialling.
	dialQueue []*link
	// spent are sources that a half-close has left in TIME_WAIT, which only a bind can use again.
	spent []netip.AddrPort
}

// findApp opens the traffic port once the app accepts a connection, which keeps a TCP probe of the one as
// meaningful as one of the other. Where no host was given, it looks again whenever the app refuses.
func (p *listener) findApp(ctx context.Context) {
	for p.awaitApp(ctx); strings.HasPrefix(p.route.Upstream, ":"); p.awaitApp(ctx) {
		select {
		case <-ctx.Done():
			return
		case <-p.app.moved:
		}
	}
}

func (p *listener) awaitApp(ctx context.Context) {
	dialer := localaddr.Dialer{FromPod: p.relay.config.FromPod}
	for began, reminder := time.Now(), firstReminder; ; {
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		conn, err := dialer.Dial(attempt, p.route.Upstream)
		if cancel(); err == nil {
			from, to := unmapped(conn.LocalAddr().(*net.TCPAddr)), unmapped(conn.RemoteAddr().(*net.TCPAddr))
			_ = conn.Close()
			p.relay.loop.Control(func() { err = p.found(from.Addr(), to) })
		}
		if err == nil {
			return
		}
		waited := time.Since(began)
		if waited >= reminder {
			reminder *= 4
			p.relay.log.Warn("the traffic port stays closed until the app accepts a connection; if it has started, check that it listens on this upstream",
				zap.String("listen", p.route.Listen), zap.String("upstream", p.route.Upstream), zap.Error(err))
		}
		pause := min(firstAppPoll+waited/100, appPoll)
		if waited > time.Minute {
			pause = slowAppPoll
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (p *listener) found(from netip.Addr, to netip.AddrPort) error {
	if !p.Open || to == p.app.address {
		return nil
	}
	if !p.listening() {
		if err := p.listen(); err != nil {
			return err
		}
	}
	a, config, loopback := &p.app, &p.relay.config, to.Addr().IsLoopback()
	a.address, a.local, a.spent = to, loopback || from == to.Addr(), nil
	a.how = socket.Dialling{Speaking: !p.route.TCP, Sparing: !loopback, Modest: a.local && config.MemoryLimit > 0 && config.AppSharesMemory}
	switch {
	case config.FromPod && from.IsLoopback():
		p.relay.log.Warn("--source pod cannot be honoured, so the app sees every client as loopback; have it listen on an address family that the pod has",
			zap.Stringer("upstream", to))
	case config.FromPod && loopback:
		a.how.From = netip.AddrPortFrom(from, 0)
	}
	p.relay.log.Info("relaying", zap.Stringer("listen", p.FD.Local()), zap.Stringer("upstream", to), zap.Stringer("source", from))
	return nil
}

func (a *appPort) dial(lean bool) (socket.FD, error) {
	a.how.Lean = lean && a.local
	if last := len(a.spent) - 1; last >= 0 {
		how := a.how
		how.From, a.spent = a.spent[last], a.spent[:last]
		if fd, err := socket.Dial(a.address, how); err == nil {
			return fd, nil
		}
	}
	return socket.Dial(a.address, a.how)
}

func (a *appPort) refused() {
	select {
	case a.moved <- struct{}{}:
	default:
	}
}
