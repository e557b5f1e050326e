package protocols_test

import (
	"context"
	"fmt"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// panicOnFatal lets a test catch the verdict of an interop case, which would otherwise end the process.
type panicOnFatal struct{ grpclog.LoggerV2 }

func (panicOnFatal) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (panicOnFatal) Fatalln(args ...any)               { panic(fmt.Sprint(args...)) }
func (panicOnFatal) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

type interopCase func(context.Context, *grpc.ClientConn)

func onTestService(run func(context.Context, testpb.TestServiceClient, ...grpc.CallOption)) interopCase {
	return func(ctx context.Context, conn *grpc.ClientConn) { run(ctx, testpb.NewTestServiceClient(conn)) }
}

// These are all the cases that need neither Google's credentials nor a load balancer.
var interopCases = map[string]interopCase{
	"empty_unary":                 onTestService(interop.DoEmptyUnaryCall),
	"large_unary":                 onTestService(interop.DoLargeUnaryCall),
	"client_streaming":            onTestService(interop.DoClientStreaming),
	"server_streaming":            onTestService(interop.DoServerStreaming),
	"ping_pong":                   onTestService(interop.DoPingPong),
	"empty_stream":                onTestService(interop.DoEmptyStream),
	"timeout_on_sleeping_server":  onTestService(interop.DoTimeoutOnSleepingServer),
	"cancel_after_begin":          onTestService(interop.DoCancelAfterBegin),
	"cancel_after_first_response": onTestService(interop.DoCancelAfterFirstResponse),
	"custom_metadata":             onTestService(interop.DoCustomMetadata),
	"status_code_and_message":     onTestService(interop.DoStatusCodeAndMessage),
	"special_status_message":      onTestService(interop.DoSpecialStatusMessage),
	"unimplemented_method":        interop.DoUnimplementedMethod,
	"unimplemented_service": func(ctx context.Context, conn *grpc.ClientConn) {
		interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn))
	},
}

func TestTheGRPCInteropCasesPassThroughTheRelay(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]struct {
		flags    []string
		draining bool
	}{
		"serving":            {},
		"with forwarded-for": {flags: []string{"--forwarded-for"}},
		"draining":           {flags: []string{"--grace", "300s", "--min-wait", "200s"}, draining: true},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := startSidecar(t, serveInterop(t, listen(t), interop.NewTestServer()), setting.flags...)
			runInteropCases(t, proxy, setting.draining)
		})
	}
}

func runInteropCases(t *testing.T, proxy *local.Proxy, draining bool) {
	conn := dialInterop(t, proxy.Listen)
	ctx, cancel := context.WithTimeout(t.Context(), testproc.Timeout)
	defer cancel()
	if draining {
		interopCases["empty_unary"](ctx, conn)
		proxy.Signal(syscall.SIGTERM)
		proxy.AwaitPhase("draining")
	}
	for name, run := range interopCases {
		assert.NotPanics(t, func() { run(ctx, conn) }, name)
	}
	assert.NotContains(t, proxy.Output(), `"problem"`)
}

func TestAnInteropCaseFailsAgainstAServerThatCannotAnswerIt(t *testing.T) {
	conn := dialInterop(t, serveInterop(t, listen(t), testpb.UnimplementedTestServiceServer{}))
	assert.Panics(t, func() { interopCases["large_unary"](t.Context(), conn) })
}

func serveInterop(t *testing.T, listener net.Listener, service testpb.TestServiceServer) (address string) {
	server := grpc.NewServer()
	testpb.RegisterTestServiceServer(server, service)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func dialInterop(t *testing.T, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
