package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	servedBy                  = "X-Served-By"
	requestTimeout            = 15 * time.Second
	callPeriod, messagePeriod = 125 * time.Millisecond, 75 * time.Millisecond
)

var (
	// The test apps' certificates are their own.
	network      = load.Network{TLS: &tls.Config{InsecureSkipVerify: true}}
	errWrongEcho = errors.New("a wrong echo")
	// Errors are counted by their text, which must not differ by the client's port.
	clientAddress = regexp.MustCompile(`\S+->`)
)

func runLoad(stopped context.Context, wanted wire.Load, started func()) wire.LoadResult {
	l, app := load.New(context.Background(), requestTimeout), "http://"+wanted.Address
	if wanted.TLS {
		app = "https://" + wanted.Address
	}
	for _, kind := range []struct {
		count       int
		name        string
		connections load.Connections
		period      time.Duration
		caller      func(*load.Client) load.Caller
	}{
		{wanted.KeepAlive, "HTTP", load.KeepAlive, callPeriod, poster(app + "/echo?delay=50ms")},
		{wanted.Dialling, "HTTP", load.OnePerCall, callPeriod, poster(app + "/echo?delay=50ms")},
		{wanted.Slow, "HTTP", load.KeepAlive, callPeriod, poster(app + "/echo?delay=2s")},
		{wanted.Bursting, "HTTP", load.KeepAlive, callPeriod, inStep(1200*time.Millisecond, poster(app+"/echo?delay=550ms"))},
		// A period as long as the call spreads their starts. In step, all could be near their end at a deletion.
		{wanted.Lengthy, "HTTP", load.OnePerCall, 8 * time.Second, poster(app + "/echo?delay=8s")},
		{wanted.GRPC, "gRPC", load.HTTP2, callPeriod, grpcCaller(app + "/example.Echo/Echo")},
	} {
		for range kind.count {
			client := load.NewClient(network, kind.connections)
			defer client.Close()
			l.Add(kind.name, kind.period, kind.caller(client))
		}
	}
	socket := load.Socket{URL: app + "/ws", PodHeader: servedBy, CheckEcho: func(id string, echo []byte) error { return checkEcho([]byte(id), echo) }}
	if socket.Orderly = []websocket.StatusCode{websocket.StatusGoingAway}; wanted.OwnClose {
		socket.Orderly[0] = wire.OwnCloseCode
	}
	for range wanted.WebSocket {
		l.AddSocket(wire.WebSocket, messagePeriod, socket)
	}
	for range wanted.Redis {
		client := &redisClient{address: wanted.Address}
		defer client.close()
		l.Add("HTTP", time.Second, func(ctx context.Context, _ string) (string, error) { return "redis", client.ping(ctx) })
	}
	l.AwaitFirst()
	defer addStreams(l, app, wanted)()
	started()
	<-stopped.Done()
	l.Stop()
	return count(l.Events())
}

func count(events []load.Event) wire.LoadResult {
	newCounters := func() wire.Counters { return wire.Counters{ServedBy: map[string]int{}, Errors: map[string]int{}} }
	result := wire.LoadResult{HTTP: newCounters(), GRPC: newCounters(), WebSocket: newCounters(), Ends: map[string]wire.Counters{}}
	byClient := map[string]wire.Counters{
		"HTTP": result.HTTP, "gRPC": result.GRPC, wire.WebSocket: result.WebSocket,
		wire.Events: result.HTTP, wire.HTTP2Events: result.HTTP, wire.GRPCStream: result.GRPC,
	}
	for _, event := range events {
		if event.Kind == load.StreamEnd && event.Pod != "" {
			if _, known := result.Ends[event.Client]; !known {
				result.Ends[event.Client] = newCounters()
			}
			if ends := result.Ends[event.Client]; event.Err == nil {
				ends.ServedBy[event.Pod]++
			} else {
				ends.Errors[clientAddress.ReplaceAllString(event.Err.Error(), "")]++
			}
		}
		switch counters := byClient[event.Client]; {
		case event.Err != nil:
			counters.Errors[clientAddress.ReplaceAllString(event.Err.Error(), "")]++
		case event.Kind == load.Request, event.Kind == load.Message && event.Pod != "":
			counters.ServedBy[event.Pod]++
		}
	}
	return result
}

func checkEcho(sent, echo []byte) error {
	if !bytes.Equal(sent, echo) {
		return errWrongEcho
	}
	return nil
}

func poster(url string) func(*load.Client) load.Caller {
	return func(client *load.Client) load.Caller {
		return func(ctx context.Context, id string) (string, error) {
			reply, err := client.Do(ctx, load.Call{Method: http.MethodPost, URL: url, Body: []byte(id)})
			switch {
			case err != nil:
				return "", err
			case reply.Status != http.StatusOK:
				return "", load.StatusError(reply.Status)
			default:
				return reply.Header.Get(servedBy), checkEcho([]byte(id), reply.Body)
			}
		}
	}
}

// inStep holds each call until the clock's next multiple of the period.
func inStep(period time.Duration, caller func(*load.Client) load.Caller) func(*load.Client) load.Caller {
	return func(client *load.Client) load.Caller {
		call := caller(client)
		return func(ctx context.Context, id string) (string, error) {
			time.Sleep(time.Until(time.Now().Truncate(period).Add(period)))
			return call(ctx, id)
		}
	}
}

func grpcCaller(url string) func(*load.Client) load.Caller {
	return func(client *load.Client) load.Caller {
		return func(ctx context.Context, id string) (string, error) {
			stringValue := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), id)
			reply, err := client.Do(ctx, load.GRPC(url, http.Header{"Delay": {"50ms"}}, stringValue))
			if err != nil {
				return "", err
			}
			echo, err := reply.GRPC()
			if err != nil {
				return "", err
			}
			return reply.Header.Get(servedBy), checkEcho(stringValue, echo)
		}
	}
}
