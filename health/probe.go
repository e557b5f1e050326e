package health

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/shutdownproxy/shutdownproxy/health/grpchealth"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/localaddr"
)

const (
	// Apps that keep probes out of their logs know them by the first word.
	userAgent = "kube-probe/1 (shutdownproxy)"
	// The kubelet's limits.
	maxBody      = 10 << 10
	maxRedirects = 10
)

var errNoAnswer = errors.New("no answer in time")

// statusError is an HTTP status that fails a probe.
type statusError int

func (s statusError) Error() string { return "status " + strconv.Itoa(int(s)) }

// ProbeOptions are what a probe needs beside its target.
type ProbeOptions struct {
	// Upstream is the app's HOST:PORT or :PORT, for a target that is only a path.
	Upstream string
	// Header goes with HTTP and HTTPS probes.
	Header http.Header
	// ProxyHeaderFor lists the addresses that expect each connection to start with a PROXY header.
	ProxyHeaderFor []string
	// FromPod makes probes come from the pod's address, not from loopback.
	FromPod bool
}

// Probe checks an app as the kubelet would.
type Probe struct {
	url *url.URL
	// host is empty for an app that is to be found.
	host, port string
	// asPod means that the Host header is the pod's address, as in the kubelet's probes, since the user gave no other.
	asPod bool
	// accepted is the authority with which a request has passed.
	accepted atomic.Pointer[string]
	options  ProbeOptions
	dialer   localaddr.Dialer
	client   *http.Client
}

// NewProbe takes a /path on the upstream, or an http://, https://, tcp:// or grpc:// URL.
// A gRPC URL's path is the service's name. With no host, the app is found on whichever local address it listens.
func NewProbe(target string, options ProbeOptions) (*Probe, error) {
	isPath := strings.HasPrefix(target, "/")
	if isPath {
		if options.Upstream == "" {
			return nil, errors.New("a path needs an upstream; give a whole URL, such as http://127.0.0.1:8080/healthz")
		}
		target = "http://" + options.Upstream + target
	}
	u, err := url.Parse(target)
	if err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "tcp", "grpc"}, u.Scheme) {
		return nil, errors.New("not a probe; give a /path, or an http://, https://, tcp:// or grpc:// URL with host and port")
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return nil, fmt.Errorf("needs a port from 1 to 65535, as in %s://127.0.0.1:8081", u.Scheme)
	}
	p := &Probe{url: u, host: u.Hostname(), port: port, options: options, dialer: localaddr.Dialer{FromPod: options.FromPod}}
	ip, _ := netip.ParseAddr(p.host)
	p.asPod = p.host == "" || isPath && (p.host == "localhost" || ip.IsLoopback() || ip.IsUnspecified())
	if p.host == "" {
		u.Host = p.Address()
	}
	transport := &http.Transport{
		DialContext:        p.dial,
		DisableKeepAlives:  true,
		DisableCompression: true,
		ForceAttemptHTTP2:  true,
		// A pod's certificate is not for its loopback address, so the kubelet does not verify it either.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
	if u.Scheme == "grpc" {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	p.client = &http.Client{Transport: transport, CheckRedirect: followLocalRedirects}
	return p, nil
}

// Address is the HOST:PORT that the probe connects to. For an app that is to be found, it is the first that is tried.
func (p *Probe) Address() string { return net.JoinHostPort(cmp.Or(p.host, "127.0.0.1"), p.port) }

// Path is the target that the probe requests, with any query. It is empty for a TCP probe.
func (p *Probe) Path() string {
	switch p.url.Scheme {
	case "tcp":
		return ""
	case "grpc":
		return grpchealth.CheckPath
	default:
		return p.url.RequestURI()
	}
}

// String leaves out the query and any credentials, so it is fit for logs.
func (p *Probe) String() string {
	return p.url.Scheme + "://" + net.JoinHostPort(p.host, p.port) + p.url.EscapedPath()
}

func (p *Probe) check(ctx context.Context) (err error) {
	switch p.url.Scheme {
	case "tcp":
		var conn net.Conn
		if conn, err = p.dial(ctx, "tcp", p.Address()); err == nil {
			_ = conn.Close()
		}
	case "grpc":
		err = p.checkGRPC(ctx)
	default:
		err = p.checkHTTP(ctx)
	}
	if err != nil && ctx.Err() != nil {
		return errNoAnswer
	}
	// The outer error repeats the URL, with its query.
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}

// dial takes only the port from its address: requests may name the pod, and no redirect to another host is followed.
func (p *Probe) dial(ctx context.Context, _, address string) (net.Conn, error) {
	_, port, _ := net.SplitHostPort(address)
	address = net.JoinHostPort(p.host, port)
	conn, err := p.dialer.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	names := []string{address, conn.RemoteAddr().String()}
	if remote := conn.RemoteAddr().(*net.TCPAddr).IP; remote.IsLoopback() || remote.Equal(conn.LocalAddr().(*net.TCPAddr).IP) {
		names = append(names, ":"+port)
	}
	if slices.ContainsFunc(p.options.ProxyHeaderFor, func(expecting string) bool { return slices.Contains(names, expecting) }) {
		// A failure shows in the next write.
		_, _ = io.WriteString(conn, "PROXY UNKNOWN\r\n")
	}
	return conn, nil
}

// authority is the host and port that requests name.
func (p *Probe) authority() string {
	if accepted := p.accepted.Load(); accepted != nil {
		return *accepted
	}
	if p.asPod {
		if pod, found := localaddr.Primary(); found {
			return net.JoinHostPort(pod.String(), p.port)
		}
	}
	return p.url.Host
}

func (p *Probe) checkHTTP(ctx context.Context) error {
	authority := p.authority()
	err := p.get(ctx, authority)
	// An app that has only ever been probed over loopback may admit no other name, as Django's default settings do.
	if status, _ := errors.AsType[statusError](err); status/100 == 4 && authority != p.url.Host && p.mayNameLoopback() {
		if p.get(ctx, p.url.Host) == nil {
			authority, err = p.url.Host, nil
		}
	}
	if err == nil {
		p.accepted.Store(&authority)
	}
	return err
}

func (p *Probe) mayNameLoopback() bool {
	return p.accepted.Load() == nil && !p.options.FromPod && p.options.Header.Get("Host") == ""
}

func (p *Probe) get(ctx context.Context, authority string) error {
	target := *p.url
	target.Host = authority
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	request.Header = http.Header{"User-Agent": {userAgent}, "Accept": {"*/*"}}
	for name, values := range p.options.Header {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	// This is how a pod tells the kubelet to send none.
	if request.Header.Get("Accept") == "" {
		request.Header.Del("Accept")
	}
	request.Host = request.Header.Get("Host")
	response, err := p.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, io.LimitReader(response.Body, maxBody)); err != nil {
		return err
	}
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return statusError(response.StatusCode)
	}
	return nil
}

// followLocalRedirects leaves a redirect to another host unfollowed, which makes it a pass.
func followLocalRedirects(next *http.Request, earlier []*http.Request) error {
	switch {
	case next.URL.Hostname() != earlier[0].URL.Hostname():
		return http.ErrUseLastResponse
	case len(earlier) >= maxRedirects:
		return errors.New("too many redirects")
	default:
		return nil
	}
}

func (p *Probe) checkGRPC(ctx context.Context) error {
	body := grpchealth.Request(strings.TrimPrefix(p.url.Path, "/"))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.authority()+grpchealth.CheckPath, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"User-Agent": {userAgent}, "Content-Type": {grpchealth.ContentType}, "Te": {"trailers"}}
	response, err := p.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	status, err := grpchealth.ReadResponse(response.Body)
	// An error comes as headers alone.
	switch code := cmp.Or(response.Trailer.Get("Grpc-Status"), response.Header.Get("Grpc-Status")); {
	case code != "0" && (code != "" || err == nil):
		return fmt.Errorf("gRPC status %.8q", code)
	case err != nil:
		return err
	case status != grpchealth.Serving:
		return errors.New("not SERVING")
	default:
		return nil
	}
}
