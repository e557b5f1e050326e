package watch

import (
	"maps"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// Own remembers the connections that this process makes to watched ports, which are not traffic. They are known
// by their source ports, since a mesh's proxy has the same address. The zero value is ready, for any goroutine.
type Own struct {
	mu sync.Mutex
	// dials has, for each watched port, the dials that no poll has shown yet. A source in the pod has no address.
	dials map[uint16]map[netip.AddrPort]dial
}

type dial struct {
	at        time.Time
	fd, count int
}

// Dialled notes a socket that is connected, or connecting, to a port of the app. Call it before the first write.
func (o *Own) Dialled(fd int, port uint16) { o.DialledAs(fd, port, netip.Addr{}) }

// DialledAs is Dialled for a socket that NAT shows to the app with a remote client's address.
func (o *Own) DialledAs(fd int, port uint16, client netip.Addr) {
	source := netip.AddrPortFrom(client.Unmap().WithZone(""), localPort(fd))
	o.mu.Lock()
	defer o.mu.Unlock()
	if dials := o.dials[port]; dials != nil {
		dials[source] = dial{time.Now(), fd, dials[source].count + 1}
	}
}

// keep remembers a port's dials from the given time on, and older ones that are still open: a full queue can delay them.
func (o *Own) keep(port uint16, since time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.dials == nil {
		o.dials = map[uint16]map[netip.AddrPort]dial{}
	}
	if o.dials[port] == nil {
		o.dials[port] = map[netip.AddrPort]dial{}
	}
	maps.DeleteFunc(o.dials[port], func(source netip.AddrPort, d dial) bool {
		return d.count == 0 || d.at.Before(since) && localPort(d.fd) != source.Port()
	})
}

// claim says whether this process is at the other end of one of the app's sockets. It says so once for each dial.
func (o *Own) claim(socket *sockdiag.Socket) bool {
	source := socket.Remote
	if isLocal(socket) {
		source = netip.AddrPortFrom(netip.Addr{}, source.Port())
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	d := o.dials[socket.Local.Port()][source]
	if d.count > 0 {
		o.dials[socket.Local.Port()][source] = dial{d.at, d.fd, d.count - 1}
	}
	return d.count > 0
}

func isLocal(s *sockdiag.Socket) bool {
	return s.Local.Addr() == s.Remote.Addr() || s.Local.Addr().IsLoopback() || s.Remote.Addr().IsLoopback()
}

func localPort(fd int) uint16 {
	switch address, _ := syscall.Getsockname(fd); address := address.(type) {
	case *syscall.SockaddrInet4:
		return uint16(address.Port)
	case *syscall.SockaddrInet6:
		return uint16(address.Port)
	}
	return 0
}
