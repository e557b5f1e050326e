package agent

import (
	"context"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Where the app's hook fails, a deleted pod's containers are all signalled at once, and queue-proxy has to hear first.
	// An app that we too see failing is not kept waiting for that.
	queueProxyLag = 250 * time.Millisecond
	// A starved pod may be slow to answer, and until then the drain goes on as for a deletion.
	queueProxyTimeout = 10 * time.Second
)

// queueProxy is asked why a wrapper on Knative has been signalled. It fails probes from the moment that its pod
// is deleted, so one that still passes them shows that the kubelet is only restarting our container.
type queueProxy struct {
	addresses []string
	failing   func() (since time.Time, answered bool)
	asked     sync.Once
	serving   atomic.Bool
}

// podStays returns what the lifecycle asks during a shutdown, or nil if there is no queue-proxy to tell.
func (a *agent) podStays() func() bool {
	// Cloud Run sets Knative's variables too, and has no queue-proxy.
	if a.Sidecar || !a.Timing.Knative || os.Getenv("K_REVISION") == "" || os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil
	}
	// It listens on one of these, for HTTP/1 or for h2c.
	return (&queueProxy{addresses: []string{"127.0.0.1:8012", "127.0.0.1:8013"}, failing: a.monitor.Failing}).stillServes
}

// stillServes does not block: its first call sends the question, and a later one has the answer.
func (q *queueProxy) stillServes() bool {
	q.asked.Do(func() {
		if since, _ := q.failing(); since.IsZero() {
			time.AfterFunc(queueProxyLag, q.ask)
		} else {
			go q.ask()
		}
	})
	return q.serving.Load()
}

// ask sends the probe of Knative's ingresses, which never reaches the app, and whose hash queue-proxy repeats.
func (q *queueProxy) ask() {
	const hashHeader, hash = "K-Network-Hash", "shutdownproxy"
	ctx, cancel := context.WithTimeout(context.Background(), queueProxyTimeout)
	defer cancel()
	for _, address := range q.addresses {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/", nil)
		if err != nil {
			continue
		}
		request.Header = http.Header{"K-Network-Probe": {"probe"}, hashHeader: {hash}}
		if response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request); err == nil {
			_ = response.Body.Close()
			q.serving.Store(response.StatusCode == http.StatusOK && response.Header.Get(hashHeader) == hash)
			return
		}
	}
}
