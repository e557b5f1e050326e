package protocols_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	sockets        = 1000
	socketsMinWait = time.Second
)

// The closes are timed by the clients, which see them in bunches if another suite takes their CPU.
func TestAThousandWebSocketsEachGet1001EvenlySpread(t *testing.T) {
	tier.FullOnly(t)
	const spread = 10 * time.Second
	_, closes := drainSockets(t, spread)
	evenShare, busiest := sockets/spread.Seconds(), busiestSecond(closes)
	t.Logf("the busiest second had %d closes; an even share is %.0f", busiest, evenShare)
	assert.LessOrEqual(t, float64(busiest), 1.5*evenShare)
}

// A busy machine can make a close late, but never early.
func TestAThousandWebSocketsEachGet1001AndNoneBeforeItsTurn(t *testing.T) {
	t.Parallel()
	const spread = 5 * time.Second
	hooked, closes := drainSockets(t, spread)
	slices.SortFunc(closes, time.Time.Compare)
	for i, at := range closes {
		require.GreaterOrEqual(t, at.Sub(hooked), socketsMinWait+spread/sockets*time.Duration(i), "close %d", i)
	}
}

// drainSockets checks how each ended, and returns when the hook was called and when the clients got their closes.
func drainSockets(t *testing.T, spread time.Duration) (hooked time.Time, closes []time.Time) {
	app := startSocketApp(t)
	proxy := startSidecar(t, app.address, "--min-wait", socketsMinWait.String(), "--quiet", "1s", "--stream-grace", "0", "--stream-spread", spread.String())
	awaitEnds := openSockets(t, proxy.Listen)
	hooked = time.Now()
	require.NoError(t, fleet.CallHook(proxy, "/prestop/app"))
	app.kill()
	app.handlers.Wait()

	for socket, client := range awaitEnds() {
		server := app.ends[socket]
		require.Equal(t, websocket.StatusGoingAway, client.status, "client of socket %d: %v", socket, client.err)
		require.Equal(t, websocket.StatusGoingAway, server.status, "app's end of socket %d: %v", socket, server.err)
		require.Equal(t, client.sent, server.received, "messages of the client of socket %d", socket)
		closes = append(closes, client.at)
	}
	report := proxy.Report()
	assert.Equal(t, "clean", report.Outcome)
	assert.Equal(t, sockets, report.StreamsClosed)
	assert.Equal(t, sockets, report.RequestsTotal)
	return hooked, closes
}

func TestWithoutShutdownproxyWebSocketsBreakWithNoClose(t *testing.T) {
	t.Parallel()
	app := startSocketApp(t)
	awaitEnds := openSockets(t, app.address)
	app.kill()
	for socket, client := range awaitEnds() {
		require.NotEqual(t, websocket.StatusGoingAway, client.status, "socket %d", socket)
	}
}

// busiestSecond counts the most that fall in any one second, wherever it starts.
func busiestSecond(times []time.Time) (most int) {
	slices.SortFunc(times, time.Time.Compare)
	first := 0
	for last, at := range times {
		for at.Sub(times[first]) >= time.Second {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

func openSockets(t *testing.T, address string) (awaitEnds func() []socketEnd) {
	ctx, cancel := context.WithTimeout(t.Context(), testproc.Timeout)
	t.Cleanup(cancel)
	ends := make([]socketEnd, sockets)
	var clients, opening sync.WaitGroup
	for socket := range sockets {
		options := &websocket.DialOptions{}
		if styleOf(socket) == compressed {
			options.CompressionMode = websocket.CompressionNoContextTakeover
		}
		opening.Add(1)
		clients.Go(func() {
			conn, response, err := websocket.Dial(ctx, fmt.Sprintf("ws://%s/%d", address, socket), options) //nolint:bodyclose // The connection owns the body.
			opening.Done()
			if assert.NoError(t, err) {
				assert.Equal(t, styleOf(socket) == compressed, response.Header.Get("Sec-WebSocket-Extensions") != "")
				ends[socket] = converse(ctx, conn, socket)
			}
		})
		if socket%50 == 49 {
			opening.Wait()
		}
	}
	opening.Wait()
	return func() []socketEnd {
		clients.Wait()
		return ends
	}
}

// converse checks each message and answers it. It has a status only if a Close came between two messages.
func converse(ctx context.Context, conn *websocket.Conn, socket int) (end socketEnd) {
	defer func() { _ = conn.CloseNow() }()
	for ; ; end.sent++ {
		_, reader, err := conn.Reader(ctx)
		if err != nil {
			end.status, end.err, end.at = websocket.CloseStatus(err), err, time.Now()
			return end
		}
		if text, err := io.ReadAll(reader); err != nil || !bytes.Equal(text, message(socket, end.sent)) {
			end.err = fmt.Errorf("message %d is not whole: %w", end.sent, err)
			return end
		}
		if end.err = conn.Write(ctx, websocket.MessageText, []byte("got it")); end.err != nil {
			return end
		}
	}
}
