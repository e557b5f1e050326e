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

// errNoPodAddress means that a loopback address cannot be reached from the pod's own, which is of another family.
var errNoPodAddress = errors.New("the pod has no address of that family")

// Dialer connects to an app. Its zero value is ready, and it may be shared by goroutines.
type Dialer struct {
	// FromPod makes a connection to loopback come from the pod's address, wherever the app can be reached that way.
	FromPod bool
	// Dialled, if set, is given each socket that has connected, and its remote port.
	Dialled func(fd int, port uint16)

	last atomic.Pointer[netip.AddrPort]
}

// Dial connects to HOST:PORT as it stands. For :PORT it tries the address that last worked and then the other
// candidates, and its error is ECONNREFUSED only if all of them refused.
func (d *Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	if d.FromPod {
		if conn, err := d.DialFromPod(ctx, address); err == nil || ctx.Err() != nil {
			return conn, err
		}
	}
	return d.search(ctx, address, nil)
}

// DialFromPod is like Dial, but fails where the connection could only come from loopback.
func (d *Dialer) DialFromPod(ctx context.Context, address string) (net.Conn, error) {
	// 0.0.0.0 and :: mean loopback only for a socket that has not been bound.
	if to, _ := netip.ParseAddrPort(address); to.Addr().IsUnspecified() {
		address = ":" + strconv.Itoa(int(to.Port()))
	}
	return d.search(ctx, address, bindToPod)
}

// beforeConnect is a [net.Dialer.Control]. Go calls it for each address that a name stands for.
type beforeConnect = func(network, target string, raw syscall.RawConn) error

func bindToPod(network, target string, raw syscall.RawConn) (err error) {
	if to, _ := netip.ParseAddrPort(target); to.IsValid() && !to.Addr().IsLoopback() {
		return nil
	}
	from, found := Pod(network == "tcp6")
	if !found {
		return errNoPodAddress
	}
	_ = raw.Control(func(fd uintptr) { err = bind(int(fd), from) })
	return err
}

func (d *Dialer) search(ctx context.Context, address string, prepare beforeConnect) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host != "" {
		return d.connect(ctx, address, prepare)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	var failure error
	for candidate := range d.candidates(uint16(port)) {
		conn, err := d.connect(ctx, candidate.String(), prepare)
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
		slices.Values(slices.DeleteFunc(Candidates(port), func(c netip.AddrPort) bool { return last != nil && c == *last }))(yield)
	}
}

func (d *Dialer) connect(ctx context.Context, address string, prepare beforeConnect) (net.Conn, error) {
	dialer := net.Dialer{Control: prepare}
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
