package protocol_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
)

// wishes records what a protocol asks of its link.
type wishes []string

func (w *wishes) NeedApp(bool)                 { *w = append(*w, "app") }
func (w *wishes) DropApp(bool)                 { *w = append(*w, "drop") }
func (w *wishes) Linger(bool)                  { *w = append(*w, "linger") }
func (w *wishes) Warn(protocol.Problem, error) { *w = append(*w, "warn") }
func (*wishes) Wake(loop.Instant)              {}
func (*wishes) ClientAddress() string          { return "client" }

func TestAConnectionIsServedAndRetiredWithBytesAlone(t *testing.T) {
	const request, response, closing = "GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 204 OK\r\n\r\n", "Connection: close\r\n"
	clock, memory, link := &loop.Clock{Now: 1}, new(loop.Memory), new(wishes)
	shared := &protocol.Shared{Clock: clock, Memory: memory, Ledger: ledger.Ledger{Clock: clock}}
	client, app := loop.NewSocketState(memory), loop.NewSocketState(memory)
	var conn protocol.Conn
	conn.Start(shared, new(protocol.Route), link, &client, &app)

	assert.Zero(t, conn.Take(&client, []byte(request[:8])))
	assert.Equal(t, len(request), conn.Take(&client, []byte(request)))
	assert.Equal(t, []int{len(request), 1}, []int{app.Queued(), conn.Protocol.Work().Requests})

	clock.Now++
	shared.Ledger.BeginDrain()
	conn.Take(&app, []byte(response))
	assert.Equal(t, []int{len(response + closing), 0}, []int{client.Queued(), conn.Protocol.Work().Requests})
	assert.Equal(t, &wishes{"app", "linger"}, link)
}
