package rehearse

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/shutdownproxy/shutdownproxy/health/grpchealth"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	// The checks are told apart, so that an app's log can be set against the counts.
	userAgent, checkAgent = "shutdownproxy-rehearse", "shutdownproxy-rehearse-check"
	// Each client sends this many requests a second, if they are answered in time.
	clientRate = 5
	// The sockets each send a ping, or try to connect, once a period.
	sockets, socketPeriod = 4, 500 * time.Millisecond

	grpcUnimplemented = load.GRPCError(12)
)

// traffic sends a plan's requests.
type traffic struct {
	*plan
	// lenient takes "not found" for an answer, where the user has chosen no path.
	lenient bool
	// usual is the error status that each kind of client gets from an app left alone, and which is therefore no loss.
	usual map[Client]error
	notes []string
}

func newTraffic(p *plan, lenient bool) *traffic {
	return &traffic{plan: p, lenient: lenient, usual: map[Client]error{}}
}

// network sends a Host header's name in the TLS handshake too, as a client of that name would.
func (t *traffic) network(dial func(context.Context, string, string) (net.Conn, error)) load.Network {
	network := load.Network{Dial: dial}
	if host := t.header.Get("Host"); host != "" {
		network.TLS = &tls.Config{ServerName: (&url.URL{Host: host}).Hostname()}
	}
	return network
}

func (t *traffic) call(s stream, agent string) load.Call {
	header := t.header.Clone()
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), agent))
	if s.client != grpc {
		return load.Call{Method: t.method, URL: t.origin + cmp.Or(s.path, "/"), Header: header, Body: t.body}
	}
	message := t.body
	if t.sendsHTTP() {
		message = nil
		header.Del("Content-Type")
	}
	return load.GRPC(t.origin+cmp.Or(s.path, grpchealth.CheckPath), header, message)
}

func (t *traffic) socket(s stream, network load.Network, agent string) load.Socket {
	call := t.call(s, agent)
	return load.Socket{
		Network: network, URL: call.URL, Header: call.Header,
		Orderly: []websocket.StatusCode{websocket.StatusNormalClosure, websocket.StatusGoingAway, websocket.StatusServiceRestart},
	}
}

func newClient(network load.Network, kind Client) *load.Client {
	switch kind {
	case newConnections:
		return load.NewClient(network, load.OnePerCall)
	case keepAlive:
		return load.NewClient(network, load.KeepAlive)
	default:
		return load.NewClient(network, load.HTTP2)
	}
}

// send gives an error status as an error.
func send(ctx context.Context, client *load.Client, kind Client, call load.Call) (load.Reply, error) {
	reply, err := client.Do(ctx, call)
	switch {
	case err != nil:
	case kind == grpc:
		_, err = reply.GRPC()
	case reply.Status >= http.StatusBadRequest:
		err = load.StatusError(reply.Status)
	}
	return reply, err
}

// check sends one request of each kind, and learns the usual answers.
func (t *traffic) check(ctx context.Context, network load.Network) error {
	for _, s := range t.streams {
		if err := t.checkOne(ctx, network, s); err != nil {
			return &failure{s.client, err}
		}
	}
	return nil
}

func (t *traffic) checkOne(ctx context.Context, network load.Network, s stream) error {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	if s.client == webSocket {
		return t.socket(s, network, checkAgent).Try(ctx)
	}
	client := newClient(network, s.client)
	defer client.Close()
	reply, err := send(ctx, client, s.client, t.call(s, checkAgent))
	switch {
	case t.lenient && s.path == "" && isRejection(err):
		t.usual[s.client] = err
		t.note("The app answers with " + cause(err) + ", which was taken for an answer. Give a --path that does real work, for a truer result.")
		return nil
	case err == nil && reply.Status >= http.StatusMultipleChoices:
		t.note(fmt.Sprintf("The answer is status %d. No redirect is followed, so only what gives that answer was tested.", reply.Status))
	}
	return err
}

// isRejection tells an answer that blames the request from a failure of the server.
func isRejection(err error) bool {
	status, isStatus := errors.AsType[load.StatusError](err)
	return isStatus && status < http.StatusInternalServerError || errors.Is(err, grpcUnimplemented)
}

func (t *traffic) note(text string) {
	if !slices.Contains(t.notes, text) {
		t.notes = append(t.notes, text)
	}
}

// start starts the clients. stop lets their requests finish, and closes their connections.
func (t *traffic) start(ctx context.Context, network load.Network) (l *load.Load, stop func()) {
	l = load.New(ctx, t.Timeout)
	kinds := len(t.streams)
	if t.has(webSocket) {
		kinds--
	}
	var clients []*load.Client
	for _, s := range t.streams {
		if s.client == webSocket {
			for range sockets {
				l.AddSocket(string(s.client), socketPeriod, t.socket(s, network, userAgent))
			}
			continue
		}
		count := (t.Rate + kinds*clientRate - 1) / (kinds * clientRate)
		period := time.Second * time.Duration(count*kinds) / time.Duration(t.Rate)
		for range count {
			client := newClient(network, s.client)
			clients = append(clients, client)
			l.Add(string(s.client), period, t.sender(client, s))
		}
	}
	return l, func() {
		l.Stop()
		for _, client := range clients {
			client.Close()
		}
	}
}

// sender returns a function that sends one request.
func (t *traffic) sender(client *load.Client, s stream) load.Caller {
	call, usual := t.call(s, userAgent), t.usual[s.client]
	return func(ctx context.Context, _ string) (string, error) {
		_, err := send(ctx, client, s.client, call)
		if errors.Is(err, usual) {
			err = nil
		}
		return "", err
	}
}

// allAnswered says whether each kind of client has had an answer, or gives the first failure.
func (t *traffic) allAnswered(events []load.Event) (bool, error) {
	seen := map[string]bool{}
	for _, event := range events {
		if seen[event.Client] = true; event.Err != nil {
			return false, &failure{Client(event.Client), event.Err}
		}
	}
	return len(seen) == len(t.streams), nil
}

func (t *traffic) String() string {
	var parts []string
	if t.sendsHTTP() || t.has(grpc) {
		parts = append(parts, fmt.Sprintf("%d requests a second", t.Rate))
	}
	if t.has(webSocket) {
		parts = append(parts, fmt.Sprintf("%d WebSockets", sockets))
	}
	return strings.Join(parts, " and ")
}
