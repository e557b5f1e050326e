package proxy

import (
	"context"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/localaddr"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

// Source says where connections to an app on this host come from. It matters because many apps trust loopback.
type Source uint8

const (
	// FromLoopback leaves the choice to the kernel, so an app that is found on loopback sees every client there.
	FromLoopback Source = iota
	// FromPod uses the pod's own address for every client.
	FromPod
	// ByClient uses loopback for a client that is on loopback, and the pod's address for the others.
	ByClient
)

const (
	// An app may open its IPv6 socket a moment before its IPv4 one. For this long, clients that should come
	// from the pod's address wait for the socket that allows it.
	secondSocketWait = 500 * time.Millisecond
	// After that, the search for such a socket slows down to this period.
	slowestSourcePoll = 30 * time.Second
)

// path is the two addresses of a connection to the app. With no from, the kernel chooses the source.
type path struct {
	from netip.Addr
	to   netip.AddrPort
}

// pathFor chooses the addresses of a client's connection to the app.
func (a *appPort) pathFor(source Source, client socket.FD) (path, error) {
	direct := path{to: a.address}
	if source == FromLoopback || !a.address.Addr().IsLoopback() {
		return direct, nil
	}
	if source == ByClient {
		switch peer := client.Remote().Addr(); {
		case peer == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || peer == netip.IPv6Loopback():
			return direct, nil
		case peer.IsLoopback() && a.address.Addr().Is4():
			// Istio delivers other pods' requests from 127.0.0.6, so that an app can tell them from 127.0.0.1.
			return path{peer, a.address}, nil
		}
	}
	if a.fromPod.to.IsValid() {
		return a.fromPod, nil
	}
	if a.awaitsSecondSocket {
		// The link tries again shortly, as it does when it is short of ports.
		return path{}, unix.EADDRNOTAVAIL
	}
	// A host may have no address that counts as a pod's, and still be reached on another, such as 169.254.8.1.
	if own := client.Local().Addr(); own.Is4() && own.IsLinkLocalUnicast() && a.address.Addr().Is4() {
		direct.from = own
	}
	return direct, nil
}

// awaitPathFromPod is for an app that can be reached only from loopback so far, such as one on ::1 in an IPv4 pod.
// It returns true once that has changed, and false if the app has to be found afresh.
func (p *listener) awaitPathFromPod(ctx context.Context, direct path) bool {
	for began, warned := time.Now(), false; ; {
		select {
		case <-ctx.Done():
			return false
		case <-p.app.moved:
			return false
		case <-time.After(min(firstAppPoll+time.Since(began)/10, slowestSourcePoll)):
		}
		if fromPod, err := p.tryApp(ctx, new(localaddr.Dialer).DialFromPod); err == nil {
			p.relay.loop.Control(func() { err = p.found(direct, fromPod, false) })
			return err == nil
		}
		if !warned && time.Since(began) >= secondSocketWait {
			warned = true
			p.relay.loop.Control(func() { p.app.awaitsSecondSocket = false })
			p.relay.log.Warn("the app sees every client as loopback, since it cannot be reached from the pod's address; "+
				"have it listen on an address family that the pod has, and give --upstream no host", zap.Stringer("upstream", direct.to))
		}
	}
}
