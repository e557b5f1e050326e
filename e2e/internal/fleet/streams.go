package fleet

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/coder/websocket"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// AddWebSocket starts a client that sends a message each period, and connects again when its socket ends.
func (l *Load) AddWebSocket(router *Router, period time.Duration) {
	l.AddSocket("", period, load.Socket{
		Orderly: []websocket.StatusCode{websocket.StatusGoingAway},
		Network: load.Network{Dial: router.HTTP.Dial}, URL: "ws://service/socket", PodHeader: podHeader,
		CheckEcho: func(id string, echo []byte) error {
			_, err := podOf(string(echo), id)
			return err
		},
	})
}

// AddWatch starts a client that holds an endless gRPC stream, and opens another when it ends.
func (l *Load) AddWatch(router *Router, period time.Duration) {
	client := newGRPCClient(l.t, "passthrough:///service", grpc.WithContextDialer(router.dialGRPC))
	l.AddStream("", period, func(ctx context.Context) (string, error) { return watch(ctx, client) })
}

func watch(ctx context.Context, client testpb.TestServiceClient) (pod string, err error) {
	stream, err := client.StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
	if err != nil {
		return "", fmt.Errorf("opening a watch: %w", err)
	}
	first, err := stream.Recv()
	if err != nil {
		return "", fmt.Errorf("opening a watch: %w", err)
	}
	pod = string(first.GetPayload().GetBody())
	if _, err = stream.Recv(); status.Code(err) != codes.Unavailable {
		return pod, fmt.Errorf("a watch did not end as unavailable: %w", err)
	}
	return pod, nil
}
