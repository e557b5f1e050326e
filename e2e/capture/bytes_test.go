package capture_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func frame(kind http2.FrameType, flags http2.Flags, stream int, payload string) string {
	n := len(payload)
	return string([]byte{byte(n >> 16), byte(n >> 8), byte(n), byte(kind), byte(flags), 0, 0, byte(stream >> 8), byte(stream)}) + payload
}

func TestWhatTheRelayCannotFollowPassesUnchanged(t *testing.T) {
	const (
		get, ok  = "GET / HTTP/1.1\r\nHost: app\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
		bad      = "HTTP/1.1 400 The app's own\r\nContent-Length: 0\r\n\r\n"
		upgrade  = "GET / HTTP/1.1\r\nHost: app\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
		switched = "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
		// A control frame may not be a fragment.
		badSocketFrame = "\x09\x00 and more"
	)
	settings, huge := frame(http2.FrameSettings, 0, 0, ""), strings.Repeat("x", 2<<20)
	var manyStreams strings.Builder
	for i := range 10_002 {
		manyStreams.WriteString(frame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, 2*i+1, "\x82\x86\x84"))
	}
	// The client and the app take turns, and the client begins.
	conversations := map[string][]string{
		"a length and chunks":       {"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\nx", bad, get, ok},
		"a bad head after a good":   {get, ok, "GET / HTTP/1.1\r\nno colon\r\n\r\n", bad},
		"a bad chunk of a request":  {"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\nrest", bad},
		"a bad chunk of a response": {get, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\nrest", get, ok},
		"a huge request line":       {"GET /" + huge, bad},
		"a huge head":               {"GET / HTTP/1.1\r\nCookie: " + huge + "\r\n\r\n", ok},
		"a bad PROXY header":        {"PROXY " + huge, bad},
		"a word with no line end":   {"PING", "PONG"},
		"a bad WebSocket frame":     {upgrade, switched, badSocketFrame, "fine"},
		"the app's bad WebSocket":   {upgrade, switched + badSocketFrame, "fine", "fine"},
		"a bad HTTP/2 frame":        {http2.ClientPreface + settings + frame(http2.FramePing, 0, 0, "short"), settings},
		"the app's bad HTTP/2":      {http2.ClientPreface + settings, settings + frame(http2.FrameContinuation, 0, 1, "x"), "fine", "fine"},
		"a bad header block":        {http2.ClientPreface + frame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, 1, "\xff\xff\xff"), settings},
		"a huge header block":       {http2.ClientPreface + frame(http2.FrameHeaders, 0, 1, huge), settings},
		"too many streams":          {http2.ClientPreface + settings + manyStreams.String(), settings},
		"a head that never ends":    {get, ok, "GET / HTTP/1.1\r\nHost:"},
	}
	p := newPod(t)
	arrived := make(chan net.Conn)
	p.serve(fmt.Sprint(":", appPort), func(conn net.Conn) {
		arrived <- conn
		<-t.Context().Done()
	})
	sidecar := p.startSidecar()
	for name, turns := range conversations {
		t.Run(name, func(t *testing.T) {
			client := dial(t, p.address(ipv4, appPort))
			sides := [2]net.Conn{client, <-arrived}
			defer sides[1].Close()
			for i, said := range turns {
				go func() {
					if _, _ = io.WriteString(sides[i%2], said); i == len(turns)-1 && i%2 == 0 {
						_ = client.CloseWrite()
					}
				}()
				heard := make([]byte, len(said))
				_, err := io.ReadFull(sides[1-i%2], heard)
				require.NoError(t, err, "turn %d", i)
				require.Zero(t, strings.Compare(said, string(heard)), "turn %d was %.200q", i, heard)
			}
		})
	}
	assert.Equal(t, len(conversations), count(sidecar, accepted))
	assert.NotContains(t, sidecar.Output(), `"problem"`)
}

func TestProbesReachTheAppInADrainAndTheSidecarIsReadyWithoutAnApp(t *testing.T) {
	p := newPod(t)
	sidecar := p.startSidecar("--liveness", "/healthz", "--min-wait", "10s")
	for _, route := range []string{"/readyz", "/ping"} {
		status, _ := sidecar.Get(route)
		assert.Equal(t, http.StatusOK, status, route)
	}
	p.serve(fmt.Sprint(":", appPort), func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 4096))
		fmt.Fprint(conn, "HTTP/1.1 418 No\r\nContent-Length: 7\r\n\r\nthe app")
	})
	sidecar.Signal(syscall.SIGTERM)
	sidecar.AwaitPhase("draining")
	status, body := testproc.Fetch(http.MethodGet, p.address(ipv4, appPort), "/healthz", "User-Agent", "kube-probe/1.34")
	assert.Equal(t, http.StatusTeapot, status)
	assert.Equal(t, "the app", body)
	assert.Equal(t, 1, count(sidecar, accepted))
}

func TestBytesThatOnlyBeginLikeARequestAreNotKeptFromTheApp(t *testing.T) {
	p := newPod(t)
	p.serve(fmt.Sprint(":", appPort), func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	p.startSidecar()
	for _, said := range []string{"get /a\x00", "CONNECT bob;"} {
		conn, echo := dial(t, p.address(ipv4, appPort)), make([]byte, len(said))
		fmt.Fprint(conn, said)
		_, err := io.ReadFull(conn, echo)
		require.NoError(t, err, said)
	}
}
