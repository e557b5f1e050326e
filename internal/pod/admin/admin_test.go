package admin_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health/grpchealth"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/admin"
)

const (
	waitLimit = 40 * time.Second
	hook      = "GET /prestop/app HTTP/1.1\r\nHost: x\r\nX-Shutdown-Token: t\r\n\r\n"
)

// port is an admin port whose clients wait in the kernel's queue until serve.
type port struct {
	net.Listener
	t       *testing.T
	hooks   atomic.Int64
	drained chan struct{}
}

func newPort(t *testing.T) *port {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return &port{Listener: listener, t: t, drained: make(chan struct{})}
}

func (p *port) serve(ctx context.Context) {
	yes := func() bool { return true }
	var serving sync.WaitGroup
	serving.Go(func() {
		assert.NoError(p.t, admin.Serve(ctx, p.Listener, admin.Config{
			Live: yes, Ready: yes, Log: zap.NewNop(),
			Metrics: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 64<<10)) }),
			Hooks: admin.Hooks{Holds: admin.NewHolds(), Token: "t", Count: func(bool) {}, Terminate: func(drain.Trigger) <-chan struct{} {
				p.hooks.Add(1)
				return p.drained
			}},
		}))
	})
	p.t.Cleanup(serving.Wait)
}

func (p *port) send(text string) *net.TCPConn {
	conn, err := net.Dial("tcp", p.Addr().String())
	require.NoError(p.t, err)
	p.t.Cleanup(func() { conn.Close() })
	require.NoError(p.t, conn.SetDeadline(time.Now().Add(waitLimit)))
	_, err = io.WriteString(conn, text)
	require.NoError(p.t, err)
	return conn.(*net.TCPConn)
}

func (p *port) awaitHooks(n int64) {
	require.Eventually(p.t, func() bool { return p.hooks.Load() == n }, waitLimit, time.Millisecond)
}

func answer(conn net.Conn) string {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// answerHTTP2 returns the first data, or what came in its place.
func answerHTTP2(conn net.Conn) string {
	for framer := http2.NewFramer(nil, conn); ; {
		switch frame, err := framer.ReadFrame(); frame := frame.(type) {
		case nil:
			return err.Error()
		case *http2.DataFrame:
			return string(frame.Data())
		case *http2.RSTStreamFrame:
			return "reset"
		}
	}
}

func requestHTTP2(path string, whole bool, settings ...http2.Setting) string {
	var text, block bytes.Buffer
	for _, field := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":path", path}, {"x-shutdown-token", "t"}} {
		_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	framer := http2.NewFramer(&text, nil)
	_ = framer.WriteSettings(settings...)
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: whole})
	return http2.ClientPreface + text.String()
}

var shutWindow = http2.Setting{ID: http2.SettingInitialWindowSize}

// stalls are the ways to begin something and never finish it.
var stalls = map[string]string{
	"silence":                 "",
	"half a head":             "GET /livez HTTP/1.1\r\n",
	"no body":                 "POST /livez HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
	"no chunk":                "POST /prestop HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n",
	"no body for the server":  "OPTIONS * HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
	"no gRPC message":         "POST " + grpchealth.CheckPath + " HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
	"half an HTTP/2 preface":  http2.ClientPreface[:16],
	"no gRPC message, HTTP/2": requestHTTP2(grpchealth.CheckPath, false),
	"a shut window, HTTP/2":   requestHTTP2("/metrics", true, shutWindow),
}

func TestABurstOfHooksIsAnsweredWhole(t *testing.T) {
	p := newPort(t)
	var plain, multiplexed []net.Conn
	for range 60 {
		plain, multiplexed = append(plain, p.send(hook)), append(multiplexed, p.send(requestHTTP2("/prestop", true)))
		p.send("")
	}
	// They have all had their turn by the time that they are accepted, as after a pause.
	time.Sleep(200 * time.Millisecond)
	p.serve(t.Context())
	p.awaitHooks(120)
	assert.Equal(t, "OK\n", answer(p.send("GET /livez HTTP/1.0\r\n\r\n")))
	close(p.drained)
	for i := range plain {
		assert.Equal(t, "drained\n", answer(plain[i]))
		assert.Equal(t, "drained\n", answerHTTP2(multiplexed[i]))
	}
}

func TestHooksInTheKernelsQueueAreAnsweredBeforeTheExit(t *testing.T) {
	p := newPort(t)
	waiting := []net.Conn{p.send(hook), p.send(hook), p.send(hook)}
	close(p.drained)
	ended, end := context.WithCancel(t.Context())
	end()
	p.serve(ended)
	for _, conn := range waiting {
		assert.Equal(t, "drained\n", answer(conn))
	}
}

func TestStalledClientsAreLimitedAndLockNobodyOut(t *testing.T) {
	const clients, bound = 100, 40
	for name, stall := range stalls {
		t.Run(name, func(t *testing.T) {
			p := newPort(t)
			p.serve(t.Context())
			waiting := p.send(hook)
			p.awaitHooks(1)
			var closed atomic.Int64
			for range clients {
				conn := p.send(stall)
				go func() {
					_, _ = io.Copy(io.Discard, conn)
					closed.Add(1)
				}()
			}
			// Sooner than any timeout would have closed them.
			require.Eventually(t, func() bool { return closed.Load() >= clients-bound }, 8*time.Second, time.Millisecond)
			assert.Equal(t, "OK\n", answer(p.send("GET /livez HTTP/1.0\r\n\r\n")))
			close(p.drained)
			assert.Equal(t, "drained\n", answer(waiting))
		})
	}
}

func TestOnlyAHookMayWaitForLong(t *testing.T) {
	p := newPort(t)
	p.serve(t.Context())
	plain, multiplexed, halfClosed := p.send(hook), p.send(requestHTTP2("/prestop", true)), p.send(hook)
	bodiless := p.send("POST /prestop HTTP/1.1\r\nHost: x\r\nX-Shutdown-Token: t\r\nContent-Length: 9\r\n\r\n")
	require.NoError(t, halfClosed.CloseWrite())
	p.awaitHooks(4)

	var ends sync.WaitGroup
	for name, stall := range stalls {
		conn := p.send(stall)
		ends.Go(func() {
			if strings.HasSuffix(name, "HTTP/2") {
				// Its stream ends, and the connection is then idle like any other.
				assert.NotContains(t, awaitStreamsEnd(conn), "timeout", name)
			} else if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				assert.Fail(t, "it was held for good", name)
			}
		})
	}
	deaf := p.send("")
	var err error
	for err == nil {
		_, err = io.WriteString(deaf, strings.Repeat("GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n", 1000))
	}
	ends.Wait()
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "a client that never reads")

	close(p.drained)
	assert.Equal(t, "drained\n", answerHTTP2(multiplexed))
	for _, conn := range []net.Conn{plain, halfClosed, bodiless} {
		assert.Equal(t, "drained\n", answer(conn))
	}
}

func awaitStreamsEnd(conn net.Conn) string {
	for framer := http2.NewFramer(nil, conn); ; {
		frame, err := framer.ReadFrame()
		if err != nil {
			return err.Error()
		}
		if header := frame.Header(); header.Type == http2.FrameRSTStream || header.StreamID == 1 && header.Flags.Has(http2.FlagDataEndStream) {
			return "ended"
		}
	}
}
