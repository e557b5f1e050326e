package knative_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
)

// coldStarts are the seconds from the container's start to the first answer on its port, and to the client's; and all that the client waited.
type coldStarts struct {
	*service
	container, through, client []float64
}

// wake sends a request once every pod so far has been deleted.
func (c *coldStarts) wake(t *testing.T) {
	pods := c.ns.AwaitPods("deleted", c.revision(1), 1+len(c.client), deleted)
	// It would hold its share of the node for 30 s more.
	c.ns.Kubectl("delete", "pod", pods[len(pods)-1].Name(), "--grace-period=1", "--wait=false", "--ignore-not-found")
	reply := c.ns.Get(c.url("/"))
	require.Equal(t, http.StatusOK, reply.Status, reply.Error)
	c.client = append(c.client, reply.Ended.Sub(reply.Sent).Seconds())
	// The activator does not wait for the kubelet to tell of the container.
	c.ns.AwaitPod("started", reply.ServedBy, func(p cluster.Pod) bool { return p.Container("app").State.Running != nil })
	answer := c.ns.Follow(reply.ServedBy, "app").Await("first answer")
	seconds := answer.Fields["seconds"].(float64)
	c.container, c.through = append(c.container, seconds), append(c.through, seconds+reply.Ended.Sub(answer.Time).Seconds())
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func summary(seconds []float64) string {
	return fmt.Sprintf("%.0f ms (%.0f to %.0f)", 1000*median(seconds), 1000*slices.Min(seconds), 1000*slices.Max(seconds))
}

// This test runs by itself, and its services take turns, so that they share whatever else the node is doing.
func TestAColdStartTakesUnder100MillisecondsMore(t *testing.T) {
	const rounds = 5
	ns := newNamespace(t)
	start := func(f form, startDelay time.Duration) *coldStarts {
		s := &service{form: f, ns: ns, name: fmt.Sprintf("%s-%v", f, startDelay), port: http1}
		s.apply(t, "cpu: 10m", "cpu: 100m", "command:\n", "command:\n            - /stopwatch\n", "- /app #", fmt.Sprintf("- /app\n            - -start-delay=%v #", startDelay))
		return &coldStarts{service: s}
	}
	// The relay polls a slow app less often.
	quick, slow := []*coldStarts{start(alone, 0), start(relay, 0), start(watch, 0), start(copied, 0)}, []*coldStarts{start(alone, time.Second), start(relay, time.Second)}
	all := slices.Concat(quick, slow)
	for round := range rounds {
		for i := range all {
			all[(round+i)%len(all)].wake(t)
		}
	}
	for _, group := range [][]*coldStarts{quick, slow} {
		for _, c := range group {
			t.Logf("%s: %s to its port, %s to the client, %s in all", c.name, summary(c.container), summary(c.through), summary(c.client))
			assert.Less(t, median(c.container)-median(group[0].container), 0.1, c.name)
		}
	}
}
