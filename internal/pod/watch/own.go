package watch

import (
	"hash/maphash"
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
	// dials has, for each watched port, the dials that no poll has shown yet.
	dials map[uint16]map[source]dial
}

// There is a source and a dial for each relayed connection, so they are kept small and free of pointers.
type (
	source struct {
		// client is a hash of the address, and zero for a source in the pod.
		client uint32
		port   uint16
	}
	dial struct {
		at        stamp
		fd, count int32
	}
)

var seed = maphash.MakeSeed()

func sourceOf(client netip.Addr, port uint16) source {
	if !client.IsValid() {
		return source{port: port}
	}
	return source{uint32(maphash.Comparable(seed, client.As16())), port}
}

// stamp is a time in 8 bytes, where a time.Time takes 24.
type stamp time.Duration

var epoch = time.Now()

func stampOf(t time.Time) stamp { return stamp(t.Sub(epoch)) }

func (s stamp) time() time.Time { return epoch.Add(time.Duration(s)) }

// Dialled notes a socket that is connected, or connecting, to a port of the app. Call it before the first write.
func (o *Own) Dialled(fd int, port uint16) { o.DialledAs(fd, port, netip.Addr{}) }

// DialledAs is Dialled for a socket that NAT shows to the app with a remote client's address.
func (o *Own) DialledAs(fd int, port uint16, client netip.Addr) {
	from := sourceOf(client, localPort(fd))
	o.mu.Lock()
	defer o.mu.Unlock()
	if dials := o.dials[port]; dials != nil {
		dials[from] = dial{stampOf(time.Now()), int32(fd), dials[from].count + 1}
	}
}

// keep remembers a port's dials from the given time on, and older ones that are still open: a full queue can delay them.
func (o *Own) keep(port uint16, since time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.dials == nil {
		o.dials = map[uint16]map[source]dial{}
	}
	if o.dials[port] == nil {
		o.dials[port] = map[source]dial{}
	}
	maps.DeleteFunc(o.dials[port], func(from source, d dial) bool {
		return d.at.time().Before(since) && localPort(int(d.fd)) != from.port
	})
}

// claim says whether this process is at the other end of one of the app's sockets. It says so once for each dial.
func (o *Own) claim(socket *sockdiag.Socket) bool {
	from := sourceOf(socket.Remote.Addr(), socket.Remote.Port())
	if isLocal(socket) {
		from.client = 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	dials := o.dials[socket.Local.Port()]
	d, found := dials[from]
	if d.count--; d.count > 0 {
		dials[from] = d
	} else {
		delete(dials, from)
	}
	return found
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
