package apps_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

// streamKind opens a stream, and returns a function that waits to say how it ended.
// The rest are patterns for an end that came from the app, from the relay, and from nobody.
type streamKind struct {
	open                     func(t *testing.T, scheme, address string) func() string
	apps, relays, connection string
}

var (
	webSocket  = streamKind{openSocket, `^StatusCode\(4000\)$`, `^StatusGoingAway$`, `^StatusCode\(-1\)$`}
	grpcStream = streamKind{openGRPCStream, `^Aborted: the app's own$`, `^Unavailable: $`, `^Unavailable: .*(EOF|reset by peer)`}
)

func openSocket(t *testing.T, scheme, address string) func() string {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	conn, _, err := websocket.Dial(t.Context(), scheme+"://"+address+"/socket", &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // The connection owns the body.
	require.NoError(t, err)
	return func() string {
		defer func() { _ = conn.CloseNow() }()
		_, _, err := conn.Read(t.Context())
		return websocket.CloseStatus(err).String()
	}
}

func openGRPCStream(t *testing.T, scheme, address string) func() string {
	security := insecure.NewCredentials()
	if scheme == "https" {
		security = credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})
	}
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(security))
	require.NoError(t, err)
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, "/app/Stream")
	require.NoError(t, err)
	require.NoError(t, stream.RecvMsg(new(emptypb.Empty)))
	return func() string {
		defer conn.Close()
		end := status.Convert(stream.RecvMsg(new(emptypb.Empty)))
		return fmt.Sprintf("%v: %s", end.Code(), end.Message())
	}
}

// endOfStream stops a pod that has one stream open.
func endOfStream(t *testing.T, s server, kind streamKind, scheme string, f form, env ...string) string {
	if s.grace = "12s"; scheme == "https" {
		env = append(env, "PEM="+writeCertificate(t))
	}
	old := s.start(t, f, testport.Address(t), env...)
	awaitEnd := kind.open(t, scheme, old.address)
	old.Signal(s.stopSignal)
	end := awaitEnd()
	assert.Contains(t, []string{"clean", "unknown"}, old.proxy.Report().Outcome)
	return end
}

func forEachStream(t *testing.T, test func(*testing.T, server, streamKind)) {
	tier.FullOnly(t)
	t.Parallel()
	inGo := goServer(t)
	for name, c := range map[string]struct {
		server server
		kind   streamKind
	}{"Go WebSocket": {inGo, webSocket}, "Go gRPC": {inGo, grpcStream}, "Node WebSocket": {gracefulNode, webSocket}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.server, c.kind)
		})
	}
}

func TestAGracefulServersOwnCloseReachesItsClient(t *testing.T) {
	forEachStream(t, func(t *testing.T, s server, kind streamKind) {
		for _, scheme := range []string{"http", "https"} {
			t.Run(scheme, func(t *testing.T) {
				t.Parallel()
				besideASleep(t, func(t *testing.T, f form) {
					assert.Regexp(t, kind.apps, endOfStream(t, s, kind, scheme, f))
				}, withWatch, withRelay)
			})
		}
	})
}

func TestTheRelayEndsTheStreamsOfAServerThatExitsAtOnce(t *testing.T) {
	forEachStream(t, func(t *testing.T, s server, kind streamKind) {
		besideASleep(t, func(t *testing.T, f form) {
			want := map[form]string{withRelay: kind.relays, withSleep: kind.connection}[f]
			assert.Regexp(t, want, endOfStream(t, s, kind, "http", f, "ABRUPT=1"))
		}, withRelay)
	})
}
