package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
)

// Connections is how a client connects.
type Connections int

// The ways.
const (
	// KeepAlive is HTTP/1.1 on one connection. Like most clients, it dials again if the server closes that while it is idle.
	KeepAlive Connections = iota
	// StrictKeepAlive fails its next call in that case, as a client does that the close has not yet reached.
	StrictKeepAlive
	// OnePerCall is HTTP/1.1 on a new connection each time.
	OnePerCall
	// HTTP2 is one connection for any number of calls at once. In cleartext, it starts with prior knowledge.
	HTTP2
)

// keptBody bounds the memory that an answer takes. The rest is read and dropped.
const keptBody = 64 << 10

// Errors of a client's own.
var (
	ErrDropped  = errors.New("the server closed a kept connection without warning")
	ErrNotHTTP2 = errors.New("the server does not speak HTTP/2")
)

// Network is how a server is reached. The zero value dials the URL's own host, through no proxy.
type Network struct {
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	TLS  *tls.Config
}

func (n Network) transport(http2 bool, dialled func(net.Conn) net.Conn) *http.Transport {
	dial := n.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	t := &http.Transport{TLSClientConfig: n.TLS.Clone(), DisableCompression: true, Protocols: new(http.Protocols)}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			conn = dialled(conn)
		}
		return conn, err
	}
	t.Protocols.SetHTTP1(!http2)
	t.Protocols.SetHTTP2(http2)
	t.Protocols.SetUnencryptedHTTP2(http2)
	return t
}

// Call is a request. The method is GET by default, and a Host header replaces the URL's.
type Call struct {
	Method, URL string
	Header      http.Header
	Body        []byte
}

// Reply is a whole response.
type Reply struct {
	Status          int
	Header, Trailer http.Header
	// Body is the start of the body.
	Body []byte
	// Peer is the address that was dialled, and Reused says that an earlier call did so.
	Peer   string
	Reused bool
}

// Client sends each call at most once, to one server, and follows no redirect. Only with HTTP2 may calls overlap.
//
// It holds its own connection because net/http's pool resends some requests unasked, which would hide their loss.
type Client struct {
	connections Connections
	transport   *http.Transport

	mu      sync.Mutex
	current *http.ClientConn
	peer    string
	socket  *watchedConn
}

// watchedConn notes whether the server ended it. net/http also ends one by itself, when its writer is slow to report.
type watchedConn struct {
	net.Conn
	endedByServer atomic.Bool
}

func (s *watchedConn) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		s.endedByServer.Store(true)
	}
	return n, err
}

// NewClient returns a client that has not connected yet.
func NewClient(network Network, connections Connections) *Client {
	c := &Client{connections: connections}
	// Dials happen in reserve, under the lock.
	c.transport = network.transport(connections == HTTP2, func(conn net.Conn) net.Conn {
		c.peer, c.socket = conn.RemoteAddr().String(), &watchedConn{Conn: conn}
		return c.socket
	})
	return c
}

// Do makes a call. An answer of any status is no error.
func (c *Client) Do(ctx context.Context, call Call) (Reply, error) {
	var written atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { written.Store(true) }})
	for {
		request, err := http.NewRequestWithContext(ctx, call.Method, call.URL, bytes.NewReader(call.Body))
		if err != nil {
			return Reply{}, err
		}
		if call.Header != nil {
			request.Header, request.Host = call.Header, cmp.Or(call.Header.Get("Host"), request.Host)
		}
		request.Close = c.connections == OnePerCall
		conn, reply, err := c.reserve(ctx, request.URL)
		if err != nil {
			return Reply{}, err
		}
		reusable, err := c.exchange(conn, request, &reply)
		// A connection can go between its choice and its use. To choose another then is no retry.
		unsent := err != nil && reply.Reused && !written.Load() && ctx.Err() == nil && c.connections != StrictKeepAlive
		c.release(conn, reusable && !unsent)
		if !unsent {
			return reply, err
		}
	}
}

func (c *Client) reserve(ctx context.Context, to *url.URL) (*http.ClientConn, Reply, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.current; old != nil {
		if old.Reserve() == nil {
			return old, Reply{Peer: c.peer, Reused: true}, nil
		}
		c.current = nil
		c.closeIfDone(old)
		if c.connections == StrictKeepAlive && c.socket.endedByServer.Load() {
			return nil, Reply{}, ErrDropped
		}
	}
	port := to.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[to.Scheme]
	}
	conn, err := c.transport.NewClientConn(ctx, to.Scheme, net.JoinHostPort(to.Hostname(), port))
	if err != nil {
		return nil, Reply{}, err
	}
	// If this fails, so will the call, with the cause.
	_ = conn.Reserve()
	c.current = conn
	return conn, Reply{Peer: c.peer}, nil
}

func (c *Client) exchange(conn *http.ClientConn, request *http.Request, reply *Reply) (reusable bool, err error) {
	multiplexed := c.connections == HTTP2
	response, err := conn.RoundTrip(request)
	if err != nil {
		return multiplexed, err
	}
	defer response.Body.Close()
	if multiplexed && response.ProtoMajor != 2 {
		return false, ErrNotHTTP2
	}
	if reply.Body, err = io.ReadAll(io.LimitReader(response.Body, keptBody)); err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	reply.Status, reply.Header, reply.Trailer = response.StatusCode, response.Header, response.Trailer
	return multiplexed || err == nil && !request.Close && !response.Close, err
}

func (c *Client) release(conn *http.ClientConn, reusable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn == c.current && !reusable {
		c.current = nil
	}
	if conn != c.current {
		c.closeIfDone(conn)
	}
}

// closeIfDone leaves a connection that has other calls on it to the last of them.
func (c *Client) closeIfDone(conn *http.ClientConn) {
	if c.connections != HTTP2 || conn.InFlight() == 0 {
		_ = conn.Close()
	}
}

// Close closes the client's connection.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		_ = c.current.Close()
		c.current = nil
	}
}
