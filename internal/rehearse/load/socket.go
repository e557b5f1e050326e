package load

import (
	"context"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/coder/websocket"
)

// Socket describes a WebSocket client.
type Socket struct {
	Network
	URL    string
	Header http.Header
	// PodHeader is the header of the handshake's answer that names the pod. Without one, its name is the address dialled.
	PodHeader string
	// CheckEcho judges the answer to a message, which is an id. Without it, the client sends only pings.
	CheckEcho func(id string, echo []byte) error
	// Orderly lists the Close codes that are no loss.
	Orderly []websocket.StatusCode
}

// AddSocket starts a client that sends something each period, and connects again when its socket ends.
func (l *Load) AddSocket(client string, period time.Duration, s Socket) {
	l.repeat(client, period, func(record func(Event)) {
		var open *openSocket
		began := l.attempt(record, Event{Kind: Handshake}, func(ctx context.Context) (pod string, err error) {
			if open, err = s.open(ctx); err != nil {
				return "", err
			}
			return open.pod, nil
		})
		if open == nil {
			return
		}
		go open.read()
		defer open.close()
		if err := l.use(open, period, record); err != nil {
			if slices.Contains(s.Orderly, websocket.CloseStatus(err)) {
				err = nil
			}
			record(Event{Kind: StreamEnd, Pod: open.pod, Began: began, Err: err})
		}
	})
}

// Try opens a socket and closes it.
func (s Socket) Try(ctx context.Context) error {
	open, err := s.open(ctx)
	if err == nil {
		_ = open.conn.CloseNow()
	}
	return err
}

type openSocket struct {
	Socket
	conn   *websocket.Conn
	pod    string
	echoes chan []byte
	// end may be read once ended is closed.
	ended chan struct{}
	end   error
}

func (s Socket) open(ctx context.Context) (*openSocket, error) {
	peers := make(chan string, 1)
	transport := s.transport(false, func(conn net.Conn) net.Conn {
		peers <- conn.RemoteAddr().String()
		return conn
	})
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	options := &websocket.DialOptions{HTTPClient: client, HTTPHeader: s.Header, Host: s.Header.Get("Host"), Subprotocols: s.Header.Values("Sec-Websocket-Protocol")}
	conn, response, err := websocket.Dial(ctx, s.URL, options) //nolint:bodyclose // The connection owns the body.
	if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, StatusError(response.StatusCode)
	} else if err != nil {
		return nil, err
	}
	// Longer messages than the default allows are an app's own business.
	conn.SetReadLimit(64 << 20)
	open := &openSocket{Socket: s, conn: conn, pod: <-peers, echoes: make(chan []byte, 1), ended: make(chan struct{})}
	if s.PodHeader != "" {
		open.pod = response.Header.Get(s.PodHeader)
	}
	return open, nil
}

// read goes on all the time, as a browser's does, and so answers a Close at once.
func (s *openSocket) read() {
	defer close(s.ended)
	for {
		var message []byte
		if _, message, s.end = s.conn.Read(context.Background()); s.end != nil {
			return
		}
		select {
		case s.echoes <- message:
		default:
		}
	}
}

func (s *openSocket) close() {
	_ = s.conn.CloseNow()
	<-s.ended
}

// use returns how the socket ended, or nil if the load stopped first.
func (l *Load) use(s *openSocket, period time.Duration, record func(Event)) (err error) {
	for err == nil {
		select {
		case <-s.ended:
			return s.end
		case <-l.stopped.Done():
			return nil
		case <-time.After(period):
		}
		ctx, cancel := context.WithTimeout(l.aborted, l.timeout)
		if s.CheckEcho != nil {
			err = s.exchange(ctx, l.newID(), record)
		} else if s.conn.Ping(ctx) != nil {
			err = s.awaitEnd(ctx)
		}
		cancel()
	}
	return err
}

// exchange records any message that it has written: the app must run it even if a Close comes in place of the echo.
func (s *openSocket) exchange(ctx context.Context, id string, record func(Event)) error {
	event := Event{Kind: Message, ID: id, Began: time.Now()}
	if s.conn.Write(ctx, websocket.MessageText, []byte(id)) != nil {
		return s.awaitEnd(ctx)
	}
	defer func() { record(event) }()
	var echo []byte
	select {
	case <-ctx.Done():
		return ctx.Err()
	case echo = <-s.echoes:
	case <-s.ended:
		if len(s.echoes) == 0 {
			return s.end
		}
		echo = <-s.echoes
	}
	err := s.CheckEcho(id, echo)
	if err == nil {
		event.Pod = s.pod
	}
	return err
}

// awaitEnd follows a failed write, since only the reader knows whether a Close came first.
func (s *openSocket) awaitEnd(ctx context.Context) error {
	select {
	case <-s.ended:
		return s.end
	case <-ctx.Done():
		return ctx.Err()
	}
}
