package agent

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAQueueProxyThatPassesItsProbeShowsThatThePodStays(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	for name, c := range map[string]struct {
		status      int
		repeatsHash bool
		want        bool
	}{
		"serving":        {http.StatusOK, true, true},
		"draining":       {http.StatusServiceUnavailable, false, false},
		"another server": {http.StatusOK, false, false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c.repeatsHash && r.Header.Get("K-Network-Probe") == "probe" {
				w.Header().Set("K-Network-Hash", r.Header.Get("K-Network-Hash"))
			}
			w.WriteHeader(c.status)
		}))
		q := &queueProxy{addresses: []string{closed.Listener.Addr().String(), server.Listener.Addr().String()}}
		q.ask()
		assert.Equal(t, c.want, q.serving.Load(), name)
		server.Close()
	}
}
