package load_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const waitLimit = 30 * time.Second

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func newClient(t *testing.T, network load.Network, connections load.Connections) *load.Client {
	client := load.NewClient(network, connections)
	t.Cleanup(client.Close)
	return client
}

func TestAGETThatDiesOnAKeptConnectionIsNotSentAgain(t *testing.T) {
	var seen atomic.Int32
	server := serve(t, func(http.ResponseWriter, *http.Request) {
		if seen.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	})
	for _, connections := range []load.Connections{load.KeepAlive, load.StrictKeepAlive, load.OnePerCall, load.HTTP2} {
		seen.Store(0)
		client := newClient(t, load.Network{}, connections)
		for _, fails := range []bool{false, true, false} {
			_, err := client.Do(t.Context(), load.Call{URL: server.URL})
			assert.Equal(t, fails, err != nil, "client %d: %v", connections, err)
		}
		assert.EqualValues(t, 3, seen.Load())
	}

	seen.Store(0)
	for range 2 {
		response, err := server.Client().Get(server.URL)
		require.NoError(t, err, "net/http's own client hides the loss")
		response.Body.Close()
	}
	assert.EqualValues(t, 3, seen.Load())
}

func TestOnlyNewConnectionsFollowTheRouter(t *testing.T) {
	answer := func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }
	old, next := serve(t, answer).Listener.Addr().String(), serve(t, answer).Listener.Addr().String()
	for connections, want := range map[load.Connections]string{load.KeepAlive: old, load.StrictKeepAlive: old, load.HTTP2: old, load.OnePerCall: next} {
		router := load.NewRouter(old)
		client := newClient(t, load.Network{Dial: router.Dial}, connections)
		// net/http closes a connection by itself when a busy machine keeps its writer waiting for 50 ms.
		mayBeClosed := true
		for checked := 0; checked < 200; {
			if router.Route(next); mayBeClosed {
				router.Route(old)
			}
			began := time.Now()
			reply, err := client.Do(t.Context(), load.Call{Method: http.MethodPost, URL: "http://service/", Body: make([]byte, checked%2)})
			require.NoError(t, err)
			if !mayBeClosed {
				require.Equal(t, want, reply.Peer)
				require.Equal(t, want == old, reply.Reused)
				checked++
			}
			mayBeClosed = time.Since(began) >= 50*time.Millisecond
		}
	}
}

// noticed signals when the client has closed its side.
type noticed struct {
	net.Conn
	closed chan struct{}
}

func (c noticed) Close() error {
	c.closed <- struct{}{}
	return c.Conn.Close()
}

func TestAnIdleConnectionsCloseFailsOnlyAStrictClient(t *testing.T) {
	for connections, want := range map[load.Connections]error{load.KeepAlive: nil, load.StrictKeepAlive: load.ErrDropped} {
		server, closed := serve(t, func(http.ResponseWriter, *http.Request) {}), make(chan struct{}, 8)
		client := newClient(t, load.Network{Dial: func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := net.Dial(network, address)
			return noticed{conn, closed}, err
		}}, connections)
		_, err := client.Do(t.Context(), load.Call{URL: server.URL})
		require.NoError(t, err)
		server.CloseClientConnections()
		<-closed
		_, err = client.Do(t.Context(), load.Call{URL: server.URL})
		assert.Equal(t, want, err)
	}
}

func TestAShortBodyIsALoss(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "200000")
		_, _ = w.Write(make([]byte, 100000))
	})
	_, err := newClient(t, load.Network{}, load.KeepAlive).Do(t.Context(), load.Call{URL: server.URL})
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestGRPCCallsReachARealServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	client := newClient(t, load.Network{}, load.HTTP2)
	call := func(path string) ([]byte, error) {
		reply, err := client.Do(t.Context(), load.GRPC("http://"+listener.Addr().String()+path, nil, nil))
		require.NoError(t, err)
		return reply.GRPC()
	}

	message, err := call("/grpc.health.v1.Health/Check")
	require.NoError(t, err)
	assert.Equal(t, []byte{8, 1}, message, "SERVING")
	_, err = call("/no.Such/Method")
	assert.Equal(t, load.GRPCError(12), err)
}

func TestASocketIsLostUnlessItEndsWithAnOrderlyClose(t *testing.T) {
	ends := []websocket.StatusCode{websocket.StatusGoingAway, websocket.StatusServiceRestart, websocket.StatusInternalError, 0}
	for name, checkEcho := range map[string]func(string, []byte) error{"pings": nil, "messages": func(string, []byte) error { return nil }} {
		var opened atomic.Int32
		server := serve(t, func(w http.ResponseWriter, r *http.Request) {
			code := ends[int(opened.Add(1)-1)%len(ends)]
			if conn, err := websocket.Accept(w, r, nil); err == nil && code != 0 {
				_ = conn.Close(code, "")
			} else if err == nil {
				_ = conn.CloseNow()
			}
		})
		l := load.New(t.Context(), waitLimit)
		l.AddSocket("", time.Millisecond, load.Socket{URL: server.URL, CheckEcho: checkEcho, Orderly: ends[:2]})
		require.Eventually(t, func() bool { return int(opened.Load()) > len(ends) }, waitLimit, time.Millisecond)
		l.Stop()
		ended := slices.DeleteFunc(slices.Clone(l.Events()), func(e load.Event) bool { return e.Kind != load.StreamEnd })
		for i, lost := range []bool{false, false, true, true} {
			assert.Equal(t, lost, ended[i].Err != nil, "%s, Close %d: %v", name, ends[i], ended[i].Err)
		}
	}
}

func TestStoppingLetsACallFinish(t *testing.T) {
	l, began := load.New(t.Context(), waitLimit), make(chan struct{}, 100)
	l.Add("slow", time.Millisecond, func(ctx context.Context, _ string) (string, error) {
		began <- struct{}{}
		time.Sleep(50 * time.Millisecond)
		return "pod", ctx.Err()
	})
	<-began
	l.Stop()
	require.Len(t, l.Events(), 1+len(began))
	assert.NoError(t, l.Events()[len(began)].Err)
}

func TestARequestMustBeAnsweredAndRunExactlyOnce(t *testing.T) {
	audit := load.NewAudit([]load.Event{
		{ID: "good"}, {ID: "unanswered", Err: io.EOF}, {ID: "unrecorded"}, {ID: "repeated"}, {ID: "unsent", Err: load.ErrUnsent},
	}, []string{"good", "unanswered", "repeated", "repeated"})
	assert.Equal(t, load.Audit{Succeeded: 2, Unsent: 1, Failed: 2, RunTwice: 1, Causes: map[string]int{"EOF": 1, "no app ran it": 1}}, audit)
}
