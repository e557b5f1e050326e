// Package rule_test shows on a real cluster that, with default settings, no pod is worse off than it was as written.
// docs/contributing.md has the six points of that rule.
package rule_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
)

const sleep5 = "sleep: {seconds: 5}"

// ruleCase is an ordinary workload, and what is done to it.
type ruleCase struct {
	name string
	// run is given the number of rollouts to make.
	run func(r *trial, rollouts int) outcome
	// short cases run in CI, with one rollout.
	short bool
	// lossless cases are cleartext and have no hook of their own, so with the rules they lose nothing.
	lossless bool
	// prompt cases have no streams either, so their pods go about as soon as with a sleep.
	prompt bool
	// lossy cases must lose requests as written, which shows that their clients notice a loss.
	lossy bool
	// outageSlack is how much longer than as written an outage may be.
	outageSlack time.Duration
	otherWays   []way
}

var keepAlive = wire.Load{KeepAlive: 8, Dialling: 1}

var cases = []ruleCase{
	{name: "an app that exits at once", short: true, lossless: true, prompt: true, lossy: true, otherWays: []way{withInit}, run: func(r *trial, n int) outcome {
		return r.start(sampleApp(r.t).alone()).roll(n, keepAlive)
	}},
	{name: sleepCase, lossy: true, run: func(r *trial, n int) outcome {
		return r.start(sampleApp(r.t).withHook(sleep5).alone()).roll(n, keepAlive)
	}},
	{name: "a graceful app with a sleep", run: func(r *trial, n int) outcome {
		return r.start(gracefulApp(r.t).withHook(sleep5).alone()).roll(n, keepAlive)
	}},
	{name: "gRPC with streams", lossless: true, lossy: true, run: func(r *trial, n int) outcome {
		return r.start(sampleApp(r.t).alone()).roll(n, wire.Load{GRPC: 4, GRPCStream: 2})
	}},
	{name: "WebSockets with their own close code", lossless: true, run: func(r *trial, n int) outcome {
		o := r.start(gracefulApp(r.t).alone()).roll(n, wire.Load{WebSocket: 4, OwnClose: true})
		assert.Positive(r.t, o.load.Ends[wire.WebSocket].Served())
		assert.Empty(r.t, o.load.Ends[wire.WebSocket].Errors, "every socket must end with the app's own code")
		return o
	}},
	{name: "nginx with a backend", short: true, lossless: true, prompt: true, lossy: true, otherWays: []way{withInit}, run: func(r *trial, n int) outcome {
		return r.start(nginxAndBackend(r.t)).roll(n, keepAlive)
	}},
	{name: "a graceful HTTPS server with a sleep", run: func(r *trial, n int) outcome {
		app := gracefulApp(r.t, "-tls").withHook(sleep5)
		app.Probe = "tcpSocket: {port: 8080}" // Nothing in the manifest shows that it is TLS.
		return r.start(app.alone()).roll(n, wire.Load{KeepAlive: 8, Dialling: 1, TLS: true})
	}},
	{name: "an address allow-list", lossless: true, prompt: true, run: func(r *trial, n int) outcome {
		o := r.start(gracefulApp(r.t, "-allow="+r.ClientIP()).alone()).roll(n, keepAlive)
		assert.NotContains(r.t, o.load.String(), "403")
		return o
	}},
	{name: "a hook that does work", lossy: true, run: func(r *trial, n int) outcome {
		o := r.start(gracefulApp(r.t, "-abrupt").withHook("httpGet: {path: /deregister, port: 8080}").alone()).roll(n, keepAlive)
		for _, old := range o.old {
			assert.Contains(r.t, old.Container("app").State.Terminated.Message, "deregistered: true")
		}
		return o
	}},
	{name: "a long streamed answer", lossless: true, run: (*trial).streamThroughRollouts},
	{name: "a Redis StatefulSet", outageSlack: 3 * time.Second, run: (*trial).restartRedis},
	{name: "a Job", lossless: true, run: (*trial).runJob},
	// The kubelet counts a grace period in whole seconds, and takes up to one more to notice the container's end.
	{name: "a deadlock", outageSlack: 2 * time.Second, run: func(r *trial, _ int) outcome {
		return outcome{outages: []time.Duration{r.start(sampleApp(r.t).alone()).deadlock().sinceVerdict}}
	}},
}

const sleepCase = "an app that exits at once, with a sleep"

// The agent serves the whole node, so the ways that have it and those that lack it take turns.
func TestNoPodIsWorseOffThanAsWritten(t *testing.T) {
	release, results := chart.Install(t), &results{outcomes: map[string]map[way]outcome{}}
	t.Run("with the agent", func(t *testing.T) {
		for _, c := range cases {
			results.run(t, c, withLabel, 5)
			results.run(t, c, asWritten, 10)
		}
	})
	if !testing.Short() {
		release.Upgrade("--set", "nodeAgent.enabled=false")
		release.AwaitServing()
		t.Run("without it", func(t *testing.T) {
			for _, c := range cases {
				results.run(t, c, withoutAgent, 10)
				for _, w := range c.otherWays {
					results.run(t, c, w, 5)
				}
			}
		})
	}
	for _, c := range cases {
		outcomes := results.outcomes[c.name]
		for _, w := range slices.Sorted(maps.Keys(outcomes)) {
			t.Logf("%s, %s: %v", c.name, w, outcomes[w])
			if written, ran := outcomes[asWritten]; ran {
				c.judge(t, w, outcomes[w], written, results.outcomes[sleepCase][asWritten])
			}
		}
	}
}

type results struct {
	mu       sync.Mutex
	outcomes map[string]map[way]outcome
}

func (all *results) run(t *testing.T, c ruleCase, w way, rollouts int) {
	if testing.Short() {
		if rollouts = 1; !c.short {
			return
		}
	}
	t.Run(c.name+", "+string(w), func(t *testing.T) {
		t.Parallel()
		r := newTrial(t, w)
		o := c.run(r, rollouts)
		if c.lossless && w == withLabel {
			assert.Empty(t, r.warnings())
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.outcomes[c.name] == nil {
			all.outcomes[c.name] = map[way]outcome{}
		}
		all.outcomes[c.name][w] = o
	})
}

// judge has points 1, 4 and 5 of the rule. Each trial checks the others itself.
func (c ruleCase) judge(t *testing.T, w way, o, written, slept outcome) {
	name := c.name + ", " + string(w)
	if w == asWritten {
		assert.True(t, !c.lossy || o.lost > 0, "%s: these clients must notice a loss", name)
		return
	}
	assert.LessOrEqual(t, median(o.outages), median(written.outages)+c.outageSlack, name)
	if w != withoutAgent && c.lossless {
		assert.Zero(t, o.lost, "%s: %v", name, o.load)
	}
	if w != withoutAgent && c.prompt && len(slept.stops) > 0 {
		assert.LessOrEqual(t, median(o.stops), median(slept.stops)+5*time.Second, name)
	}
	// Whether a kept connection has a request as it breaks is up to chance, so equal risks give totals within three standard deviations.
	expected := float64(written.lost*len(o.old)) / float64(max(1, len(written.old)))
	assert.LessOrEqual(t, float64(o.lost), expected+3*math.Sqrt(expected+float64(o.lost)), "%s: %v", name, o.load)
}

func median(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.SortedFunc(slices.Values(times), cmp.Compare)[len(times)/2].Round(100 * time.Millisecond)
}

func (o outcome) String() string {
	var parts []string
	if len(o.old) > 0 {
		parts = append(parts, fmt.Sprintf("lost %d of %d in %d rollouts; old pods gone after %v", o.lost, o.lost+o.served, len(o.old), median(o.stops)))
	}
	if len(o.outages) > 0 {
		parts = append(parts, fmt.Sprint("down for ", median(o.outages)))
	}
	return cmp.Or(strings.Join(parts, "; "), "ran to its end")
}
