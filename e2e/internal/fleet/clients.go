package fleet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/stats"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const podHeader = "X-Pod"

// Caller makes one call, once, and returns the app's answer: the id and the pod's name.
type Caller func(ctx context.Context, id string) (answer string, err error)

var errResent = errors.New("the call was sent, and needed sending again")

// HTTP1 returns a caller with one keep-alive connection.
func HTTP1(t testing.TB, router *Router) Caller { return httpCaller(t, router, load.KeepAlive) }

// HTTP1Stubborn keeps its connection until a call on it fails. [HTTP1] cannot promise that: net/http closes a
// connection by itself when a busy machine keeps its writer waiting for 50 ms.
func HTTP1Stubborn(t testing.TB, router *Router) Caller {
	var conn net.Conn
	drop := func() {
		if conn != nil {
			_ = conn.Close()
			conn = nil
		}
	}
	t.Cleanup(drop)
	return func(ctx context.Context, id string) (answer string, err error) {
		if conn == nil {
			if conn, err = router.HTTP.Dial(ctx, "tcp", ""); err != nil {
				return "", err
			}
		}
		deadline, _ := ctx.Deadline()
		_ = conn.SetDeadline(deadline)
		if answer, err = post(conn, id); err != nil {
			drop()
		}
		return answer, err
	}
}

func post(conn net.Conn, id string) (string, error) {
	if _, err := fmt.Fprintf(conn, "POST /call HTTP/1.1\r\nHost: service\r\nContent-Length: %d\r\n\r\n%s", len(id), id); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// HTTP1Once returns a caller that makes a connection for each call.
func HTTP1Once(t testing.TB, router *Router) Caller { return httpCaller(t, router, load.OnePerCall) }

// HTTP2 returns a caller that uses net/http's cleartext HTTP/2.
func HTTP2(t testing.TB, router *Router) Caller { return httpCaller(t, router, load.HTTP2) }

func httpCaller(t testing.TB, router *Router, connections load.Connections) Caller {
	client := load.NewClient(load.Network{Dial: router.HTTP.Dial}, connections)
	t.Cleanup(client.Close)
	return func(ctx context.Context, id string) (string, error) {
		reply, err := client.Do(ctx, load.Call{Method: http.MethodPost, URL: "http://service/call", Body: []byte(id)})
		if err == nil && reply.Status != http.StatusOK {
			err = load.StatusError(reply.Status)
		}
		return string(reply.Body), err
	}
}

// GRPC returns a caller with one grpc-go channel.
func GRPC(t testing.TB, router *Router) Caller {
	return GRPCTo(t, "passthrough:///service", grpc.WithContextDialer(router.dialGRPC))
}

// GRPCTo is GRPC for a client that finds its pods by itself.
func GRPCTo(t testing.TB, target string, options ...grpc.DialOption) Caller {
	client := newGRPCClient(t, target, options...)
	return func(ctx context.Context, id string) (string, error) {
		var sent atomic.Int32
		response, err := client.UnaryCall(context.WithValue(ctx, sendCounter{}, &sent), &testpb.SimpleRequest{Payload: &testpb.Payload{Body: []byte(id)}})
		if err == nil && sent.Load() > 1 {
			err = errResent
		}
		return string(response.GetPayload().GetBody()), err
	}
}

func newGRPCClient(t testing.TB, target string, options ...grpc.DialOption) testpb.TestServiceClient {
	conn, err := grpc.NewClient(target, append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// WithDisableRetry leaves transparent retries on. Those need a copy of the message, which this forbids.
		grpc.WithDisableRetry(), grpc.WithDefaultCallOptions(grpc.MaxRetryRPCBufferSize(0)),
		grpc.WithStatsHandler(sendCounter{}))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return testpb.NewTestServiceClient(conn)
}

// sendCounter counts the streams that a call opens. It is also the context's key for that count.
type sendCounter struct{}

func (sendCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (sendCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (sendCounter) HandleConn(context.Context, stats.ConnStats)                       {}

func (sendCounter) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if _, opens := event.(*stats.OutHeader); opens {
		if sent, ok := ctx.Value(sendCounter{}).(*atomic.Int32); ok {
			sent.Add(1)
		}
	}
}
