// Package rehearse shows what an app loses when it is replaced: on this machine in each form, or live in a rollout.
package rehearse

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Client is a kind of client.
type Client string

// The kinds.
const (
	newConnections Client = "new"
	keepAlive      Client = "keep-alive"
	http2          Client = "http2"
	grpc           Client = "grpc"
	webSocket      Client = "websocket"
)

// Clients lists the kinds.
func Clients() []string {
	return []string{string(newConnections), string(keepAlive), string(http2), string(grpc), string(webSocket)}
}

// mostRate keeps a slip of the finger from being a flood, and the record of the requests small.
const mostRate = 2000

// Load is the flags that say what is sent.
type Load struct {
	// Clients are KIND or KIND=PATH, Headers are 'Name: value', and a Body of @FILE is that file's content.
	Clients, Headers   []string
	Path, Method, Body string
	// Rate is in requests a second, over all clients.
	Rate    int
	Timeout time.Duration
}

// stream is the traffic of one kind of client.
type stream struct {
	client Client
	// path has any query, and is empty if the user gave none.
	path string
}

// plan is a Load that has been checked.
type plan struct {
	Load
	origin, method string
	streams        []stream
	header         http.Header
	body           []byte
	// secrets hides header values and queries in others' text.
	secrets *strings.Replacer
}

func (l Load) plan(origin string) (*plan, error) {
	p := &plan{Load: l, origin: origin, header: http.Header{}, body: []byte(l.Body)}
	p.method = strings.ToUpper(cmp.Or(l.Method, http.MethodGet))
	switch {
	case l.Rate < 1 || l.Rate > mostRate:
		return nil, fmt.Errorf("--rate %d: give from 1 to %d requests a second", l.Rate, mostRate)
	case l.Timeout <= 0:
		return nil, errors.New("--timeout must be more than 0")
	case !httpguts.ValidHeaderFieldName(p.method) || p.method == http.MethodConnect:
		return nil, fmt.Errorf("--method %q: give one such as GET or POST", l.Method)
	}
	if err := cmp.Or(p.readClients(), p.readHeaders(), p.readBody()); err != nil {
		return nil, err
	}
	p.secrets = p.findSecrets()
	return p, nil
}

func (p *plan) readClients() error {
	for _, text := range p.Clients {
		name, path, _ := strings.Cut(text, "=")
		s := stream{Client(strings.ToLower(strings.TrimSpace(name))), cmp.Or(path, p.Path)}
		_, err := url.ParseRequestURI(s.path)
		switch {
		case !slices.Contains(Clients(), string(s.client)):
			return fmt.Errorf("--clients: %q is no kind of client; give any of %v, with commas", name, Clients())
		case p.has(s.client):
			return fmt.Errorf("--clients: %s is given twice", s.client)
		case s.path != "" && (err != nil || s.path[0] != '/' || strings.ContainsAny(s.path, " #")):
			return fmt.Errorf("the path for %s clients is not valid; start it with / and escape it as in a URL", s.client)
		}
		p.streams = append(p.streams, s)
	}
	if len(p.streams) == 0 {
		return fmt.Errorf("--clients is empty; give any of %v, with commas", Clients())
	}
	return nil
}

func (p *plan) has(clients ...Client) bool {
	return slices.ContainsFunc(p.streams, func(s stream) bool { return slices.Contains(clients, s.client) })
}

func (p *plan) sendsHTTP() bool { return p.has(newConnections, keepAlive, http2) }

func (p *plan) readHeaders() error {
	for i, text := range p.Headers {
		name, value, found := strings.Cut(text, ":")
		if value = strings.TrimSpace(value); !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("--header number %d is not a header; write it as 'Name: value', on one line", i+1)
		}
		if name = http.CanonicalHeaderKey(name); slices.Contains([]string{"Connection", "Upgrade", "Content-Length", "Transfer-Encoding"}, name) {
			return fmt.Errorf("--header cannot set %s, which follows from --clients and --body", name)
		}
		p.header.Add(name, value)
	}
	return nil
}

func (p *plan) readBody() (err error) {
	if p.Body != "" && p.Method == "" && p.sendsHTTP() {
		return errors.New("--body needs --method, since only GET is sent unasked; add --method POST")
	}
	if file, named := strings.CutPrefix(p.Body, "@"); named {
		if p.body, err = os.ReadFile(file); err != nil {
			return fmt.Errorf("--body: %w", err)
		}
	}
	return nil
}

func (p *plan) findSecrets() *strings.Replacer {
	// Shorter words would be found everywhere, and hide nothing.
	const shortest = 4
	var secrets []string
	for _, values := range p.header {
		secrets = append(secrets, values...)
	}
	for _, s := range p.streams {
		_, query, _ := strings.Cut(s.path, "?")
		secrets = append(secrets, query)
	}
	// An app may log a token without its scheme or its name.
	for _, secret := range secrets {
		for part := range strings.FieldsFuncSeq(secret, func(r rune) bool { return strings.ContainsRune(" ;,&=", r) }) {
			if len(part) >= 2*shortest {
				secrets = append(secrets, part)
			}
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= shortest {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// quote makes another program's text fit to print: without secrets, and with nothing that a terminal would obey.
func (p *plan) quote(text string) string {
	return printable.Lines(p.secrets.Replace(withoutColours(strings.ReplaceAll(text, "\r", ""))))
}

func withoutColours(text string) string {
	parts := strings.Split(text, "\x1b[")
	for i, part := range parts[1:] {
		parts[i+1] = strings.TrimPrefix(strings.TrimLeft(part, "0123456789;"), "m")
	}
	return strings.Join(parts, "")
}
