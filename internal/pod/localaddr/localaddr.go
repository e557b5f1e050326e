// Package localaddr finds an app on whichever of this host's addresses it listens, and knows the pod's own.
// It asks only the kernel, and names no address that is not this host's.
package localaddr

import (
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

var loopback4, loopback6 = netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()

// Candidates lists where an app on this port may be, the likeliest first: 127.0.0.1, ::1 if the host has it,
// and then each other address of the host on which something listens. Where the kernel does not say who
// listens, as under gVisor, those are the pod's addresses. It takes a few system calls, and does not block.
func Candidates(port uint16) []netip.AddrPort {
	own := ownAddresses()
	others, err := listeners(port)
	if err != nil && runtime.GOOS == "linux" {
		others = podAddresses()
	}
	candidates := []netip.AddrPort{netip.AddrPortFrom(loopback4, port)}
	for _, ip := range append([]netip.Addr{loopback6}, others...) {
		// All of 127/8 is local. Any other address can be bound, with IP_FREEBIND, while it is another host's.
		local := ip.Is4() && ip.IsLoopback() || slices.Contains(own, ip) && (ip.Is4() || !ip.IsLinkLocalUnicast())
		if candidate := netip.AddrPortFrom(ip, port); local && !slices.Contains(candidates, candidate) {
			candidates = append(candidates, candidate)
		}
	}
	return candidates
}

func listeners(port uint16) (bound []netip.Addr, err error) {
	table, err := sockdiag.Open(port)
	if err != nil {
		return nil, err
	}
	defer table.Close()
	err = table.Listeners(func(socket *sockdiag.Socket) { bound = append(bound, socket.Local.Addr()) })
	return bound, err
}

// Pod returns the pod's own address of one family, if it has one.
func Pod(ipv6 bool) (netip.Addr, bool) { return ofFamily(podAddresses(), ipv6) }

// Primary returns the address by which the kubelet knows the pod. With both families and no POD_IP, that is taken to be IPv4.
func Primary() (netip.Addr, bool) {
	if pod := podAddresses(); len(pod) > 0 {
		return pod[0], true
	}
	return netip.Addr{}, false
}

func ofFamily(addresses []netip.Addr, ipv6 bool) (netip.Addr, bool) {
	for _, ip := range addresses {
		if ip.Is6() == ipv6 {
			return ip, true
		}
	}
	return netip.Addr{}, false
}

// podAddresses has at most one address of each family.
func podAddresses() (pod []netip.Addr) {
	own := ownAddresses()
	consider := func(addresses ...netip.Addr) {
		for _, ip := range addresses {
			if _, taken := ofFamily(pod, ip.Is6()); !taken && ip.IsGlobalUnicast() && slices.Contains(own, ip) {
				pod = append(pod, ip)
			}
		}
	}
	// The usual names for the downward API's status.podIP and status.podIPs.
	for _, variable := range []string{"POD_IP", "MY_POD_IP", "POD_IPS"} {
		for text := range strings.SplitSeq(os.Getenv(variable), ",") {
			if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
				consider(ip.Unmap())
			}
		}
	}
	for _, ipv6 := range []bool{false, true} {
		var routed []netip.Addr
		if link, err := net.InterfaceByName(defaultInterface(ipv6)); err == nil {
			routed = parse(link.Addrs())
		}
		consider(slices.DeleteFunc(append(routed, own...), func(ip netip.Addr) bool { return ip.Is6() != ipv6 })...)
	}
	return pod
}

func ownAddresses() []netip.Addr { return parse(net.InterfaceAddrs()) }

// parse takes a failure for an empty list, which leaves 127.0.0.1.
func parse(addresses []net.Addr, _ error) (ips []netip.Addr) {
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			ips = append(ips, prefix.Addr().Unmap())
		}
	}
	return ips
}

// defaultInterface names the interface of the default route, or is empty.
func defaultInterface(ipv6 bool) string {
	// The columns of the interface's name, and of the mask or the prefix's length.
	path, name, mask := "/proc/net/route", 0, 7
	if ipv6 {
		path, name, mask = "/proc/net/ipv6_route", 9, 1
	}
	table, _ := os.ReadFile(path)
	for line := range strings.Lines(string(table)) {
		// The kernel keeps an IPv6 default route of its own, to nowhere, on lo.
		if fields := strings.Fields(line); len(fields) > max(name, mask) && strings.Trim(fields[mask], "0") == "" && fields[name] != "lo" {
			return fields[name]
		}
	}
	return ""
}
