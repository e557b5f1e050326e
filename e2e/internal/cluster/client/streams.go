package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	reopenPeriod = 250 * time.Millisecond
	unavailable  = load.GRPCError(14)
)

// addStreams returns once each client has had a first answer, or has failed.
func addStreams(l *load.Load, app string, wanted wire.Load) (closeClients func()) {
	var unopened sync.WaitGroup
	var clients []*load.Client
	for _, kind := range []struct {
		count       int
		name        string
		connections load.Connections
		call        load.Call
		judge       func(load.Reply) error
	}{
		{wanted.Events, wire.Events, load.KeepAlive, load.Call{URL: app + "/events"}, judgeEvents},
		{wanted.HTTP2Events, wire.HTTP2Events, load.HTTP2, load.Call{URL: app + "/events"}, judgeEvents},
		{wanted.GRPCStream, wire.GRPCStream, load.HTTP2, load.GRPC(app+"/example.Echo/Ticks", nil, nil), judgeGRPC},
	} {
		for range kind.count {
			client := load.NewClient(load.Network{}, kind.connections)
			clients = append(clients, client)
			unopened.Add(1)
			opened := sync.OnceFunc(unopened.Done)
			l.AddStream(kind.name, reopenPeriod, func(ctx context.Context) (string, error) {
				defer opened()
				reply, err := client.Do(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: opened}), kind.call)
				switch {
				case err != nil:
					return reply.Header.Get(servedBy), err
				case reply.Status != http.StatusOK:
					return "", load.StatusError(reply.Status)
				default:
					return reply.Header.Get(servedBy), kind.judge(reply)
				}
			})
		}
	}
	unopened.Wait()
	return func() {
		for _, client := range clients {
			client.Close()
		}
	}
}

func judgeEvents(reply load.Reply) error {
	if !bytes.HasSuffix(reply.Body, []byte("\n\n")) {
		return errors.New("it ended inside an event")
	}
	return nil
}

func judgeGRPC(reply load.Reply) error {
	if _, err := reply.GRPC(); !errors.Is(err, unavailable) {
		return fmt.Errorf("it did not end as unavailable: %w", err)
	}
	return nil
}
