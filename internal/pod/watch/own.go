package watch

import (
	"math"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// Own remembers the connections that this process makes to the app, which are not traffic. They
// are known by their ports, since their addresses are those of any client in the pod, such as a
// mesh's proxy, and most have gone before a look could find their descriptors.
// The zero value is ready, and may be shared by goroutines.
type Own struct {
	mu sync.Mutex
	// dials has the latest from each local port, so the range of those bounds it.
	dials map[portPair]dial
	epoch time.Time
}

type portPair struct{ from, to uint16 }

type dial struct {
	// second counts from the epoch.
	second uint32
	fd     uint16
	// unmet counts this port's dials whose other end no look has shown yet. Any further connection from it is a stranger's.
	unmet uint16
}

// Dialled notes a socket that is connected, or connecting, to a port of the app. Call it before the first write.
func (o *Own) Dialled(fd int, port uint16) {
	from := localPort(fd)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.dials == nil {
		o.dials, o.epoch = map[portPair]dial{}, time.Now()
	}
	ports := portPair{from, port}
	o.dials[ports] = dial{second: uint32(time.Since(o.epoch) / time.Second), fd: uint16(fd), unmet: min(o.dials[ports].unmet, math.MaxUint16-1) + 1}
}

// made says whether the app's end of a connection, which was not yet in use at the given time, has this process at the other.
// A connection that it has owned is not to be asked about again.
func (o *Own) made(socket *sockdiag.Socket, since time.Time) bool {
	if !isLocal(socket.Local.Addr(), socket.Remote.Addr()) {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	ports := portPair{socket.Remote.Port(), socket.Local.Port()}
	last, found := o.dials[ports]
	// The end of that second, and one more for a socket that a look has passed over.
	recent := o.epoch.Add(time.Duration(last.second+2) * time.Second).After(since)
	// An older dial may have taken this long to get through a full queue.
	if !found || !recent && localPort(int(last.fd)) != ports.from {
		return false
	}
	if last.unmet--; last.unmet == 0 {
		delete(o.dials, ports)
	} else {
		o.dials[ports] = last
	}
	return true
}

func isLocal(app, client netip.Addr) bool {
	return app == client || app.IsLoopback() || client.IsLoopback()
}

func localPort(fd int) uint16 {
	switch address, _ := syscall.Getsockname(fd); address := address.(type) {
	case *syscall.SockaddrInet4:
		return uint16(address.Port)
	case *syscall.SockaddrInet6:
		return uint16(address.Port)
	default:
		return 0
	}
}
