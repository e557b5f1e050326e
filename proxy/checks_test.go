package proxy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/proxy"
)

func TestARequestThatLooksLikeAHealthCheckIsWaitedForButArrivesOnlyAmongMany(t *testing.T) {
	for _, check := range []string{"OPTIONS / HTTP/1.0\r\n\r\n", "GET /healthz HTTP/1.0\r\ncontent-length: 0\r\n\r\n",
		"GET /api/health HTTP/1.1\r\nHost: localhost\r\nUser-Agent: curl/8.5.0\r\n\r\n"} {
		r := newRig(t, proxy.Config{})
		r.open(check)
		load := r.Load()
		assert.Equal(t, 1, load.InFlight)
		assert.Zero(t, load.Arrivals)
		assert.False(t, load.Arriving)
		r.eventually("fast traffic", func() bool { r.open(check); return r.Load().Arriving })

		r.open("GET / HTTP/1.0\r\nHost: app\r\n\r\n")
		r.open("GET /orders HTTP/1.1\r\nHost: app\r\nUser-Agent: curl/8.5.0\r\n\r\n")
		assert.EqualValues(t, 2, r.Load().Arrivals)
	}
}
