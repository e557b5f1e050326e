package agent

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/capture"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const (
	// A node agent installs the rules a moment after the pod has started. Readiness waits this long for them, so
	// that the first clients are relayed. It never waits for good, since the app serves as well without them.
	rulesWait = 2 * time.Second
	// The rules are looked for this often during that wait, while they are missing, and once they are in place.
	firstRulesPoll, missingRulesPoll, rulesPoll = 20 * time.Millisecond, 2 * time.Second, 10 * time.Second
)

// rules follows whether the capture rules are in place, and tells the relay. It is nil without --capture.
type rules struct {
	ports []int
	relay *proxy.Relay
	log   *zap.Logger
	// decided is set once the rules have been found, or the wait for them is over.
	inPlace, decided atomic.Bool
}

func (r *rules) run(ctx context.Context) {
	for began := time.Now(); ; {
		pause := missingRulesPoll
		if r.poll(time.Since(began) >= rulesWait); !r.decided.Load() {
			pause = firstRulesPoll
		} else if r.inPlace.Load() {
			pause = rulesPoll
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// poll keeps its last answer when it cannot ask, as when the process is out of descriptors.
func (r *rules) poll(waitIsOver bool) {
	was := r.inPlace.Load()
	is, err := capture.InPlace(r.ports)
	if err == nil && is != was {
		r.inPlace.Store(is)
		r.relay.SetRulesInPlace(is)
	}
	switch {
	case is && !was:
		r.log.Info("capturing", zap.Ints("ports", r.ports))
	case was && !is && err == nil, waitIsOver && !r.decided.Load():
		r.log.Warn("the capture rules are missing, so these ports are only watched, and keep-alive clients cannot be asked to leave; "+
			`run "shutdownproxy capture" with the same ports in the same order, in an init container with NET_ADMIN`, zap.Ints("ports", r.ports), zap.Error(err))
	}
	r.decided.Store(r.decided.Load() || is || waitIsOver)
}

// live is the answer to the liveness route. A stuck relay holds its open connections up, and only a restart frees them.
func (a *agent) live() bool { return a.monitor.Live() && (a.rules == nil || !a.relay.Stuck()) }

// ready is the answer to the readiness route.
func (a *agent) ready() bool { return a.monitor.Ready() && (a.rules == nil || a.rules.decided.Load()) }
