package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

var (
	bareSeconds = lazy.Regexp(`^-?[0-9]+(\.[0-9]+)?$`)
	hostName    = lazy.Regexp(`^[A-Za-z0-9_.-]*$`)
)

// Duration parses a Go duration or bare seconds.
func Duration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if bareSeconds().MatchString(text) {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return 0, errors.New("not a duration; write it as 30, 30s, 500ms or 2m")
	case d < 0:
		return 0, errors.New("a duration cannot be negative; give zero or more")
	}
	return d, nil
}

// Signal parses TERM, SIGTERM, term or 15.
func Signal(text string) (syscall.Signal, error) {
	const highest = 64
	name := strings.ToUpper(strings.TrimSpace(text))
	if number, err := strconv.Atoi(name); err == nil && number > 0 && number <= highest {
		return syscall.Signal(number), nil
	}
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, errors.New("not a signal; write it as TERM, SIGTERM or 15")
}

// Address is a TCP address. An empty host means every interface, or for an app, whichever it is found on.
type Address struct {
	Host string
	Port int
}

// ParseAddress parses PORT, :PORT, HOST:PORT or [IPv6]:PORT.
func ParseAddress(text string) (Address, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, portText, err := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	_, ipErr := netip.ParseAddr(host)
	if err != nil || portErr != nil || port == 0 || ipErr != nil && !hostName().MatchString(host) {
		return Address{}, errors.New("not an address; write it as 8080, 127.0.0.1:8080 or [::1]:8080, with a port from 1 to 65535")
	}
	return Address{Host: host, Port: int(port)}, nil
}

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// Overlaps says whether a and b can name the same socket of this host.
func (a Address) Overlaps(b Address) bool {
	if a.Port != b.Port {
		return false
	}
	x, y := a.ip(), b.ip()
	return a.Host == b.Host || x.IsValid() && x == y || x.IsUnspecified() && isLocal(y) || y.IsUnspecified() && isLocal(x)
}

func (a Address) ip() netip.Addr {
	switch a.Host {
	case "":
		return netip.IPv6Unspecified()
	case "localhost":
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	ip, _ := netip.ParseAddr(a.Host)
	return ip.Unmap()
}

func isLocal(ip netip.Addr) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, _ := net.InterfaceAddrs()
	for _, address := range own {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == ip {
			return true
		}
	}
	return false
}

// Loopback is where an app whose host is not given is looked for first.
const Loopback = "127.0.0.1"

// Route is a traffic port and the app's port behind it.
type Route struct {
	Listen, Upstream Address
	// TCP turns protocol detection off.
	TCP bool
}

// ParseRoute parses LISTEN=UPSTREAM[/tcp].
func ParseRoute(text string) (Route, error) {
	listen, upstream, found := strings.Cut(text, "=")
	if !found {
		return Route{}, errors.New("not a route; write it as LISTEN=UPSTREAM or LISTEN=UPSTREAM/tcp, such as 9090=9091")
	}
	var route Route
	var err error
	upstream, route.TCP = strings.CutSuffix(strings.TrimSpace(upstream), "/tcp")
	if route.Listen, err = ParseAddress(listen); err != nil {
		return Route{}, fmt.Errorf("%q is %w", listen, err)
	}
	if route.Upstream, err = ParseAddress(upstream); err != nil {
		return Route{}, fmt.Errorf("%q is %w", upstream, err)
	}
	return route, nil
}

func verbatim(text string) (string, error) { return text, nil }

func positiveDuration(text string) (time.Duration, error) {
	d, err := Duration(text)
	if err == nil && d == 0 {
		err = errors.New("cannot be zero; give a duration such as 1s")
	}
	return d, err
}

func parseQuiet(text string) (*time.Duration, error) {
	if text == "auto" {
		return nil, nil
	}
	d, err := Duration(text)
	return &d, err
}

// parseToken trims because a header's value is trimmed in transit, and a Secret often ends in a newline.
func parseToken(text string) (string, error) {
	if text = strings.TrimSpace(text); !httpguts.ValidHeaderFieldValue(text) {
		return "", errors.New("cannot be sent in a header; use letters and digits")
	}
	return text, nil
}

// StopSignal parses a signal that can stop an app.
func StopSignal(text string) (syscall.Signal, error) {
	sig, err := Signal(text)
	if err == nil && (IsOwnSignal(sig) || sig == syscall.SIGSTOP) {
		err = errors.New("cannot stop an app; give one such as TERM, INT, QUIT or WINCH")
	}
	return sig, err
}

func parseHTTPURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("not an HTTP URL; write it as http://127.0.0.1:8081/draining")
	}
	return u, nil
}

// IsOwnSignal says whether a signal concerns only this process: Go's preemption, its children, its closed pipes.
func IsOwnSignal(sig syscall.Signal) bool {
	return sig == syscall.SIGURG || sig == syscall.SIGCHLD || sig == syscall.SIGPIPE
}

// ParseEnvoyURL parses the address of Envoy's admin listener. Its errors never repeat it: it may hold a password.
func ParseEnvoyURL(text string) (*url.URL, error) {
	const fix = "; give the address of Envoy's admin listener, such as http://127.0.0.1:9901"
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("not an http:// or https:// URL" + fix)
	}
	switch port, err := strconv.ParseUint(u.Port(), 10, 16); {
	case u.Hostname() == "":
		return nil, errors.New("names no host" + fix)
	case u.Port() != "" && (err != nil || port == 0):
		return nil, errors.New("has a port outside 1 to 65535" + fix)
	case u.User != nil || u.RawQuery != "" || u.ForceQuery || u.Fragment != "":
		return nil, errors.New("cannot have a user, a query or a fragment" + fix)
	}
	return u, nil
}
