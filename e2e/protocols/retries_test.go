package protocols_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// refusals are the two ways of saying that a call was not run, after which clients normally send it again unasked.
var refusals = map[string]func(framer *http2.Framer, stream uint32) error{
	"REFUSED_STREAM": func(framer *http2.Framer, stream uint32) error {
		return framer.WriteRSTStream(stream, http2.ErrCodeRefusedStream)
	},
	"GOAWAY below the stream": func(framer *http2.Framer, _ uint32) error { return framer.WriteGoAway(0, http2.ErrCodeNo, nil) },
}

func TestTheClientsOfTheseTestsNeverSendACallAgain(t *testing.T) {
	for refusal, refuse := range refusals {
		for name, start := range http2Clients {
			t.Run(name+" after "+refusal, func(t *testing.T) {
				address, seen := serveRefusals(t, refuse)
				_, err := start(t)(t, fleet.NewRouter(fleet.Endpoint{HTTP: address, GRPC: address}))(t.Context(), "1")
				require.Error(t, err)
				require.NotErrorIs(t, err, load.ErrUnsent)
				assert.EqualValues(t, 1, seen.Load())
			})
		}
	}
}

func TestTheSameClientsAsUsuallyConfiguredDoSendItAgain(t *testing.T) {
	for refusal, refuse := range refusals {
		t.Run("grpc-go after "+refusal, func(t *testing.T) {
			address, seen := serveRefusals(t, refuse)
			conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry())
			require.NoError(t, err)
			defer conn.Close()
			_, err = testpb.NewTestServiceClient(conn).EmptyCall(t.Context(), &testpb.Empty{})
			require.Error(t, err)
			assert.EqualValues(t, 2, seen.Load())
		})
		t.Run("Go after "+refusal, func(t *testing.T) {
			address, seen := serveRefusals(t, refuse)
			transport := &http.Transport{Protocols: new(http.Protocols)}
			transport.Protocols.SetUnencryptedHTTP2(true)
			_, err := (&http.Client{Transport: transport}).Post("http://"+address, "text/plain", strings.NewReader("1")) //nolint:bodyclose // There is no response.
			require.Error(t, err)
			assert.EqualValues(t, 2, seen.Load())
		})
	}
}

// serveRefusals counts whole requests. It refuses the first, and fails any other in a way that nobody retries.
func serveRefusals(t *testing.T, refuse func(*http2.Framer, uint32) error) (address string, seen *atomic.Int32) {
	listener, seen := listen(t), new(atomic.Int32)
	serve := func(conn net.Conn) {
		defer conn.Close()
		framer := http2.NewFramer(conn, conn)
		_ = framer.WriteSettings()
		eachRequestSent(conn, func(stream uint32) {
			if seen.Add(1) == 1 {
				_ = refuse(framer, stream)
			} else {
				_ = framer.WriteRSTStream(stream, http2.ErrCodeInternal)
			}
		})
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return listener.Addr().String(), seen
}

// eachRequestSent reads a client's side of an HTTP/2 connection, and calls sent at the end of each request.
func eachRequestSent(client io.Reader, sent func(stream uint32)) {
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(client, preface); err != nil || !bytes.Equal(preface, []byte(http2.ClientPreface)) {
		return
	}
	for framer := http2.NewFramer(nil, client); ; {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		if ending, ok := frame.(interface{ StreamEnded() bool }); ok && ending.StreamEnded() {
			sent(frame.Header().StreamID)
		}
	}
}
