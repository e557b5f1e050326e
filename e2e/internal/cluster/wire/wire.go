// Package wire holds what a test and its client pod say to each other.
package wire

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Task is one job for the client, with exactly one of the pointers set. With none, it stops the earlier task of that ID.
type Task struct {
	ID      int
	Request *Request `json:",omitempty"`
	Await   *Await   `json:",omitempty"`
	Poll    *Request `json:",omitempty"`
	Load    *Load    `json:",omitempty"`
}

// A Progress comes twice for each task: with no result when it is under way, and with one when it is done.
type Progress struct {
	ID     int
	Result json.RawMessage `json:",omitempty"`
}

// A Request is sent once, on a connection of its own.
type Request struct {
	Method  string            `json:",omitempty"` // GET by default.
	URL     string            // With the scheme redis, the request is a PING.
	Header  map[string]string `json:",omitempty"`
	Body    string            `json:",omitempty"`
	Timeout time.Duration     `json:",omitempty"` // 90 s by default.
}

// An Await gets a URL until the answer is 200 with a body that matches a regular expression.
type Await struct{ URL, Pattern string }

// A Reply is a whole response, or else an error and the status 0. Its times are by the node's clock.
type Reply struct {
	Sent, Ended time.Time
	Status      int
	Body        string
	ServedBy    string // The sample app's pod.
	Error       string
}

// A Load is a number of clients of each kind. Each waits for its reply, pauses and asks again. None retries.
type Load struct {
	Address   string
	KeepAlive int // POSTs that take 50 ms, on a kept connection.
	Dialling  int // The same, on a new connection each time.
	Slow      int // POSTs that take 2 s, on a kept connection.
	Bursting  int // POSTs that take 550 ms, all sent together every 1.2 s, on a kept connection each.
	Lengthy   int // POSTs that take 8 s, on a new connection each time.
	GRPC      int // Unary calls that take 50 ms, on a channel each.
	WebSocket int // Messages that are echoed; a client reconnects when its connection ends.
	// These hold a stream, and open another when it ends.
	Events, HTTP2Events, GRPCStream int
	Redis                           int // A PING each second, on a kept connection.
	// TLS has the clients use HTTPS. OwnClose makes OwnCloseCode the only orderly end of a WebSocket.
	TLS, OwnClose bool
}

// A LoadResult holds counters for each kind of client.
type LoadResult struct {
	HTTP, GRPC, WebSocket Counters
	// Ends has the streams that ended, by their kind. Those in good order count as served: with Close 1001, after a
	// whole event, or with the status UNAVAILABLE. Any other end is a loss, here and above.
	// A message that crossed a Close is counted nowhere.
	Ends map[string]Counters
}

// OwnCloseCode is one that only an app would send.
const OwnCloseCode = 4000

// The kinds of stream.
const (
	WebSocket   = "WebSocket"
	Events      = "event stream"
	HTTP2Events = "event stream over HTTP/2"
	GRPCStream  = "gRPC stream"
)

// Counters count replies by the pod that gave them, and losses by their error.
type Counters struct {
	ServedBy, Errors map[string]int
}

// Served returns the number of correct replies.
func (t Counters) Served() int { return sum(t.ServedBy) }

// Lost returns the number of requests with no correct reply.
func (t Counters) Lost() int { return sum(t.Errors) }

// Served returns the number of correct replies in all protocols.
func (r LoadResult) Served() int { return r.HTTP.Served() + r.GRPC.Served() + r.WebSocket.Served() }

// Lost returns the number of losses in all protocols.
func (r LoadResult) Lost() int { return r.HTTP.Lost() + r.GRPC.Lost() + r.WebSocket.Lost() }

func (r LoadResult) String() string {
	text := fmt.Sprintf("HTTP %s\ngRPC %s\nWebSocket %s", r.HTTP, r.GRPC, r.WebSocket)
	for _, kind := range slices.Sorted(maps.Keys(r.Ends)) {
		text += fmt.Sprintf("\nends of %s: %s", kind, r.Ends[kind])
	}
	return text
}

func (t Counters) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "served %d, lost %d", t.Served(), t.Lost())
	for _, message := range slices.Sorted(maps.Keys(t.Errors)) {
		fmt.Fprintf(&text, "\n  %d: %s", t.Errors[message], message)
	}
	return text.String()
}

func sum(counts map[string]int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
