package localaddr

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
)

// Dialer connects to an app. Its zero value is ready, and it may be shared by goroutines.
type Dialer struct {
	// FromPod makes a connection to loopback come from the pod's address, if the pod has one of that family.
	FromPod bool
	// Dialled, if set, is given each socket that has connected, and its remote port.
	Dialled func(fd int, port uint16)

	last atomic.Pointer[netip.AddrPort]
}

// Dial connects to HOST:PORT as it stands. For :PORT it tries the address that last worked and then the other
// candidates, and its error is ECONNREFUSED only if all of them refused.
func (d *Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host != "" {
		return d.connect(ctx, address)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	var failure error
	for candidate := range d.candidates(uint16(port)) {
		conn, err := d.connect(ctx, candidate.String())
		if err == nil {
			d.last.Store(&candidate)
			return conn, nil
		}
		if failure == nil || refused(failure) && !refused(err) {
			failure = err
		}
	}
	d.last.Store(nil)
	return nil, failure
}

func refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// candidates asks the kernel only once the address that last worked has failed.
func (d *Dialer) candidates(port uint16) func(func(netip.AddrPort) bool) {
	return func(yield func(netip.AddrPort) bool) {
		last := d.last.Load()
		if last != nil && last.Port() == port && !yield(*last) {
			return
		}
		list := Candidates
		if d.FromPod {
			list = CandidatesFromPod
		}
		slices.Values(slices.DeleteFunc(list(port), func(c netip.AddrPort) bool { return last != nil && c == *last }))(yield)
	}
}

func (d *Dialer) connect(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	if d.FromPod {
		// Go may try several addresses for a name, so the source is chosen for each.
		dialer.Control = func(_, target string, raw syscall.RawConn) (err error) {
			to, _ := netip.ParseAddrPort(target)
			if from, found := Pod(to.Addr().Is6()); found && to.Addr().IsLoopback() {
				_ = raw.Control(func(fd uintptr) { err = bind(int(fd), from) })
			}
			return err
		}
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if tcp, ok := conn.(*net.TCPConn); ok && d.Dialled != nil {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { d.Dialled(int(fd), tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Port()) })
		}
	}
	return conn, err
}

func bind(fd int, ip netip.Addr) error {
	if ip.Is4() {
		return syscall.Bind(fd, &syscall.SockaddrInet4{Addr: ip.As4()})
	}
	return syscall.Bind(fd, &syscall.SockaddrInet6{Addr: ip.As16()})
}
