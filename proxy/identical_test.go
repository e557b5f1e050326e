package proxy_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const (
	chunkedPost = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
	chunkedOK   = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	expecting   = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
	wsRequest   = "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	wsAccepted  = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\n"
	eventsOK    = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
	proxyV1     = "PROXY TCP4 192.0.2.1 192.0.2.2 1000 80\r\n"
	proxyV2     = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0caaaabbbbccdd"
)

// conversations alternate between the client, who speaks first, and the app, who closes last.
var conversations = map[string]struct {
	turns  []string
	served uint64
}{
	"odd target and own headers": {[]string{
		"GET /a%2Fb//c/../?x=1;y=%zz HTTP/1.1\r\nhOsT: Mine:1\r\nForwarded: for=x\r\nX-Forwarded-For: y\r\nTE: trailers\r\nX:  two  spaces \r\n\r\n",
		"HTTP/1.1 299 \r\nx-no-content-type: 1\r\nKeep-Alive: timeout=5\r\nContent-Length: 6\r\n\r\n<html>"}, 1},
	"keep-alive":            {[]string{post, okay, get, okay, post + "\r\n", okay, get, okay}, 4},
	"pipelining":            {[]string{post + "HEAD / HTTP/1.1\r\n\r\n" + get, okay + okay[:len(okay)-2] + okay}, 3},
	"chunks and trailers":   {[]string{chunkedPost + "2;x=y\r\nhi\r\n0\r\nA: b\r\n\r\n", chunkedOK + "1\r\no\r\n01\r\nk\r\n0\r\nC: d\r\n\r\n", get, okay}, 2},
	"continue":              {[]string{expecting, "HTTP/1.1 100 Continue\r\n\r\n", "hi", okay}, 1},
	"continue refused":      {[]string{expecting, "HTTP/1.1 417 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"}, 1},
	"early hints":           {[]string{get, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + okay}, 1},
	"early response":        {[]string{post[:len(post)-1], okay, "i" + get, okay}, 2},
	"both ways at once":     {[]string{chunkedPost + "1\r\na\r\n", chunkedOK + "1\r\nA\r\n", "1\r\nb\r\n", "1\r\nB\r\n", "0\r\n\r\n", "0\r\n\r\n"}, 1},
	"no body by status":     {[]string{get, "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", get, "HTTP/1.1 204 None\r\n\r\n"}, 2},
	"HTTP/1.0 until close":  {[]string{"GET / HTTP/1.0\r\n\r\n", "HTTP/1.0 200 OK\r\n\r\nall of it"}, 1},
	"bare line feeds":       {[]string{"\r\nget / HTTP/1.1\nHost: a\n\n", "HTTP/1.1 200 OK\nContent-Length: 2\n\nok"}, 1},
	"truncated head":        {[]string{get, "HTTP/1.1 200 OK\r\nConte"}, 0},
	"truncated body":        {[]string{get, okay[:len(okay)-1]}, 0},
	"reply is not HTTP":     {[]string{get, "SSH-2.0\r\n"}, 0},
	"unparsable reply":      {[]string{get, "HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\nok", strings.Repeat("GET / HTTP/1.1\n\n", 3), okay}, 0},
	"length too short":      {[]string{"GET / HTTP/1.1\r\nConnection: close\r\n\r\n", okayLast + "ay"}, 1},
	"unrequested 408":       {[]string{get, okay + "HTTP/1.1 408 Timeout\r\nConnection: close\r\n\r\n"}, 1},
	"upgrade refused":       {[]string{wsRequest, okay, get, okay}, 2},
	"WebSocket":             {[]string{wsRequest, wsAccepted + "\x81\x02hi", "\x81\x82MASKho", "\x01\x01a\x80\x01b"}, 1},
	"other upgrade":         {[]string{"GET / HTTP/1.1\r\nUpgrade: spdy\r\n\r\n", "HTTP/1.1 101 OK\r\nUpgrade: spdy\r\n\r\n\x00\xff", "\xff\x00", "x"}, 1},
	"CONNECT":               {[]string{"CONNECT a:443 HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n", "\x16\x03", "\x16\x04"}, 1},
	"event stream":          {[]string{get, eventsOK + "9\r\ndata: a\n\n\r\n0\r\n\r\n", get, okay}, 2},
	"PROXY header":          {[]string{proxyV1 + get, okay}, 1},
	"binary PROXY header":   {[]string{proxyV2 + get, okay}, 1},
	"TLS":                   {[]string{"\x16\x03\x01hello", "\x16\x03\x03", "\x17", "\x17"}, 0},
	"Redis, much like HTTP": {[]string{"GET key\r\n", "$-1\r\n"}, 0},
	"RTSP, more like HTTP":  {[]string{"OPTIONS * RTSP/1.0\r\n\r\n", "RTSP/1.0 200 OK\r\n\r\n"}, 0},
	"HTTP/2":                {[]string{h2Preface + h2Settings + h2Get(1), h2Settings + h2OK(1, false) + h2Data(1, true)}, 1},
	"h2c upgrade": {[]string{"GET / HTTP/1.1\r\nUpgrade: h2c\r\n\r\n", "HTTP/1.1 101 OK\r\nUpgrade: h2c\r\n\r\n" + h2Settings,
		h2Preface + h2Settings + h2Get(3), h2OK(1, true) + h2OK(3, true)}, 2},
}

// converse plays the turns, writing them in the pieces that split gives, and returns what each side read.
func converse(r *rig, address string, turns []string, split func(string) []string) (appRead, clientRead string) {
	client := dial(r.t, address)
	defer client.Close()
	var app *peer
	var read [2]bytes.Buffer
	for i, turn := range turns {
		for _, piece := range split(turn) {
			[]*peer{client, app}[i%2].send(piece)
			// Without a pause the kernel would join the pieces again.
			time.Sleep(50 * time.Microsecond)
		}
		if app == nil {
			app = r.accept()
		}
		if i == len(turns)-1 {
			app.halfClose()
		}
		_, err := io.CopyN(&read[i%2], []*peer{app, client}[i%2], int64(len(turn)))
		require.NoError(r.t, err, "turn %d", i)
	}
	defer app.Close()
	clientRead = read[1].String() + client.readToEOF()
	client.halfClose()
	return read[0].String() + app.readToEOF(), clientRead
}

func TestDirectAndRelayedExchangesAreIdenticalHoweverTheyAreSplit(t *testing.T) {
	// A relay that waits in epoll keeps one of Go's processors until the runtime takes it back, which can take 20 ms.
	// With a relay on each of them, every step of every conversation would wait for that.
	previous := runtime.GOMAXPROCS(2 * len(conversations))
	t.Cleanup(func() { runtime.GOMAXPROCS(previous) })
	for name, conversation := range conversations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, proxy.Config{})
			splits := []func(string) []string{func(turn string) []string { return strings.Split(turn, "") }}
			longest := 0
			for _, turn := range conversation.turns {
				longest = max(longest, len(turn))
			}
			for at := range longest {
				splits = append(splits, func(turn string) []string { return []string{turn[:min(at, len(turn))], turn[min(at, len(turn)):]} })
			}
			directApp, directClient := converse(r, r.appPort.Addr().String(), conversation.turns, splits[1])
			for i, split := range splits {
				app, client := converse(r, r.Addr(), conversation.turns, split)
				require.Equal(t, directApp, app, "split %d", i)
				require.Equal(t, directClient, client, "split %d", i)
			}
			assert.Equal(t, conversation.served*uint64(len(splits)), r.Stats().Served, "the relay followed the framing")
		})
	}
}

func TestLargeBodiesPassIntactInBothDirectionsAtOnce(t *testing.T) {
	body := make([]byte, 24<<20)
	_, _ = rand.Read(body)
	length := fmt.Sprintf("Content-Length: %d\r\n\r\n", len(body))
	for name, heads := range map[string][2]string{
		"sized":  {"PUT / HTTP/1.1\r\n" + length, "HTTP/1.1 200 OK\r\n" + length},
		"opaque": {"\x16", "\x17"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			client, app := r.open(heads[0])
			app.tell(client, heads[1])
			var transfers sync.WaitGroup
			for _, p := range []*peer{client, app} {
				// Small buffers make the relay's writes fall short.
				require.NoError(t, p.SetReadBuffer(64<<10))
				transfers.Go(func() { _, _ = p.Write(body) })
				transfers.Go(func() {
					got := make([]byte, len(body))
					_, err := io.ReadFull(p, got)
					assert.True(t, err == nil && bytes.Equal(body, got), err)
				})
			}
			transfers.Wait()
			assert.Zero(t, r.Load().InFlight)
			client.tell(app, get)
		})
	}
}

// This covers what has no parser of its own: the choice of protocol, and the state machines.
func FuzzNoBytesCanBreakTheRelay(f *testing.F) {
	for _, conversation := range conversations {
		f.Add(conversation.turns[0], conversation.turns[1], uint8(9), uint8(0))
		f.Add(conversation.turns[0], conversation.turns[1], uint8(60), uint8(3))
	}
	f.Fuzz(func(t *testing.T, request, response string, split, steps uint8) {
		r := newRig(t, proxy.Config{ForwardedFor: split%2 == 1})
		var app sync.WaitGroup
		defer app.Wait()
		defer r.appPort.Close()
		app.Go(func() {
			if conn, err := r.appPort.Accept(); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, response)
				_, _ = io.Copy(io.Discard, conn)
			}
		})
		client := dial(t, r.Addr())
		at := min(int(split), len(request))
		_, _ = io.WriteString(client, request[:at])
		for i, step := range []func(){r.Retire, func() { r.EndStreams(0); r.Age(2 * time.Second) }, r.Hold, r.Close} {
			if steps&(1<<i) != 0 {
				step()
			}
		}
		_, _ = io.WriteString(client, request[at:])
		_ = client.CloseWrite()
		// An app that never answers a request to switch protocols leaves the rest unread, as it should.
		_ = client.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		_, _ = io.Copy(io.Discard, client)
		client.reset()
		r.stop() // The rig's clean-up checks for panics and for leaked buffers.
	})
}
