package apps_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// echo makes a call whose body must come back.
func echo(ctx context.Context, client *load.Client, method, url, body string) (load.Reply, error) {
	reply, err := client.Do(ctx, load.Call{Method: method, URL: url, Body: []byte(body)})
	if err == nil && (reply.Status != http.StatusOK || string(reply.Body) != body) {
		err = fmt.Errorf("the answer was %d: %q", reply.Status, reply.Body)
	}
	return reply, err
}

func once(address, method, target, body string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testproc.Timeout)
	defer cancel()
	_, err := echo(ctx, load.NewClient(load.Network{}, load.OnePerCall), method, "http://"+address+target, body)
	return err
}

func get(address, target string) error { return once(address, http.MethodGet, target, "") }

// The slow client keeps a request in flight nearly always, except in nginx, which answers at once.
var clients = []struct {
	connections load.Connections
	// work is how long the app is asked to take.
	work time.Duration
}{{load.StrictKeepAlive, 0}, {load.StrictKeepAlive, 0}, {load.StrictKeepAlive, 300 * time.Millisecond}, {load.OnePerCall, 0}, {load.OnePerCall, 0}}

// With the clients above, about 40 requests a second.
const pause = 100 * time.Millisecond

type traffic struct {
	*load.Load
	*load.Router
	answered, kept atomic.Int64
}

func startTraffic(t *testing.T, endpoint string) *traffic {
	l := &traffic{Load: load.New(t.Context(), testproc.Timeout), Router: load.NewRouter(endpoint)}
	for _, c := range clients {
		client := load.NewClient(load.Network{Dial: l.Dial}, c.connections)
		t.Cleanup(client.Close)
		l.Add("", c.work+pause, func(ctx context.Context, id string) (string, error) {
			reply, err := echo(ctx, client, http.MethodPost, fmt.Sprintf("http://app/?id=%s&seconds=%g", id, c.work.Seconds()), id)
			if err == nil {
				l.answered.Add(1)
			}
			if reply.Reused {
				l.kept.Add(1)
			}
			return reply.Peer, err
		})
	}
	return l
}

// begunSince counts only the requests that have also ended.
func (l *traffic) begunSince(from time.Time) (count int) {
	for _, event := range l.Events() {
		if event.Began.After(from) {
			count++
		}
	}
	return count
}
