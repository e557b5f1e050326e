package proxy

import (
	"cmp"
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
	// The wait between polls for the app adds to a cold start, and a refusal costs the app nothing.
	// An app that takes over a minute to start is polled more slowly.
	firstAppPoll, appPoll, slowAppPoll = 5 * time.Millisecond, 40 * time.Millisecond, 200 * time.Millisecond
	// An app that has not listened by now may be listening elsewhere.
	firstReminder = 3 * time.Second
	// Enough for a burst. Each is a port that the app's own connections cannot have for a minute.
	maxSpentPorts = 256
)

// appPort is the app's port of a route.
type appPort struct {
	// address is where the app last answered, and local says that this is on this host.
	address netip.AddrPort
	local   bool
	// fromPod reaches an app on loopback from the pod's address. It is zero if that is not wanted, or not possible.
	fromPod path
	// awaitsSecondSocket holds back the clients that need fromPod. See secondSocketWait.
	awaitsSecondSocket bool
	how                socket.Dialling
	// moved is signalled by a refusal, which may mean that a new app listens on another address.
	moved chan struct{}
	// dialQueue has the links that wait for room in the app's queue. Only the first is dialling.
	dialQueue []*link
	// spent are sources that a half-close has left in TIME_WAIT, which only a bind can use again.
	spent []netip.AddrPort
}

// findApp opens the traffic port once the app accepts a connection, which keeps a TCP probe of the one as
// meaningful as one of the other. Where no host was given, it searches again whenever the app refuses.
func (p *listener) findApp(ctx context.Context) {
	for ctx.Err() == nil {
		if direct, onlyFromLoopback := p.awaitApp(ctx); onlyFromLoopback && !p.awaitPathFromPod(ctx, direct) {
			continue
		}
		if !strings.HasPrefix(p.route.Upstream, ":") {
			return
		}
		select {
		case <-ctx.Done():
		case <-p.app.moved:
		}
	}
}

// awaitApp also says whether a path from the pod's address is wanted and has not been found.
func (p *listener) awaitApp(ctx context.Context) (direct path, onlyFromLoopback bool) {
	for began, reminder := time.Now(), firstReminder; ; {
		direct, err := p.tryApp(ctx, new(localaddr.Dialer).Dial)
		if err == nil {
			// This search must come second. An app that starts to listen in the middle of a search is
			// found on whichever address comes next, but by now it is listening.
			var fromPod path
			if onlyFromLoopback = p.wantsPathFromPod(direct); onlyFromLoopback {
				fromPod, err = p.tryApp(ctx, new(localaddr.Dialer).DialFromPod)
				onlyFromLoopback = err != nil
			}
			if p.relay.loop.Control(func() { err = p.found(direct, fromPod, onlyFromLoopback) }); err == nil {
				return direct, onlyFromLoopback
			}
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
			return path{}, false
		case <-time.After(pause):
		}
	}
}

func (p *listener) wantsPathFromPod(direct path) bool {
	source := p.relay.config.Source
	if source == FromLoopback || !direct.from.IsLoopback() {
		return false
	}
	// No other pod can reach a host that has only loopback, so by default that is nothing to warn of.
	_, hasAddress := localaddr.Primary()
	return hasAddress || source == FromPod
}

// tryApp makes one connection to the app, and closes it.
func (p *listener) tryApp(ctx context.Context, dial func(context.Context, string) (net.Conn, error)) (path, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := dial(ctx, p.route.Upstream)
	if err != nil {
		return path{}, err
	}
	defer conn.Close()
	return path{unmapped(conn.LocalAddr().(*net.TCPAddr)).Addr(), unmapped(conn.RemoteAddr().(*net.TCPAddr))}, nil
}

func (p *listener) found(direct, fromPod path, awaitsSecondSocket bool) error {
	a, config := &p.app, &p.relay.config
	if fromPod.to.IsValid() && !fromPod.to.Addr().IsLoopback() {
		direct, fromPod = fromPod, path{}
	}
	if a.awaitsSecondSocket = awaitsSecondSocket; !p.Open || direct.to == a.address && fromPod == a.fromPod {
		return nil
	}
	if !p.listening() {
		if err := p.listen(); err != nil {
			return err
		}
	}
	loopback := direct.to.Addr().IsLoopback()
	a.address, a.fromPod, a.local, a.spent = direct.to, fromPod, loopback || direct.from == direct.to.Addr(), nil
	a.how = socket.Dialling{Speaking: !p.route.TCP, Sparing: !loopback, Modest: a.local && config.MemoryLimit > 0 && config.AppSharesMemory}
	shown := cmp.Or(fromPod, direct)
	p.relay.log.Info("relaying", zap.Stringer("listen", p.FD.Local()), zap.Stringer("upstream", shown.to), zap.Stringer("source", shown.from))
	return nil
}

func (a *appPort) dial(chosen path, lean bool) (socket.FD, error) {
	how := a.how
	how.Lean = lean && a.local
	if last := len(a.spent) - 1; last >= 0 {
		how.From, a.spent = netip.AddrPortFrom(cmp.Or(chosen.from, a.spent[last].Addr()), a.spent[last].Port()), a.spent[:last]
		if fd, err := socket.Dial(chosen.to, how); err == nil {
			return fd, nil
		}
	}
	how.From = netip.AddrPortFrom(chosen.from, 0)
	return socket.Dial(chosen.to, how)
}

func (a *appPort) refused() {
	select {
	case a.moved <- struct{}{}:
	default:
	}
}
