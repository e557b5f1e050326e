package soak_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	terminationsPerRollout = 10
	callPeriod             = 60 * time.Millisecond
	// The longer lags outlast --min-wait, so there only the traffic keeps a pod open.
	leastLag, mostLag = 100 * time.Millisecond, 1500 * time.Millisecond
)

var shortDrain = local.Config{Flags: []string{"--min-wait", "1s", "--quiet", "1s", "--stream-grace", "0", "--stream-spread", "200ms"}}

func TestTerminationsAtRandomMomentsLoseNothingAndReportTrueCounts(t *testing.T) {
	var mu sync.Mutex
	var total load.Audit
	var rollouts errgroup.Group
	rollouts.SetLimit(*lanes)
	ended := 0
	for number := 0; number*terminationsPerRollout < *terminations; number++ {
		rollouts.Go(func() error {
			t.Run(fmt.Sprintf("rollout %d", number), func(t *testing.T) {
				r := startRollout(t, random(number), fleet.Run, fleet.Sidecar)
				for range terminationsPerRollout {
					r.replacePod(atRandomMoment)
				}
				r.replacePod(betweenRequests)
				audit := r.finish()
				audit.AssertLossless(t)
				for _, each := range r.ended {
					each.assertReport(t, r.load.Events())
				}
				mu.Lock()
				defer mu.Unlock()
				ended += len(r.ended)
				total.Add(audit.Audit)
			})
			return nil
		})
	}
	_ = rollouts.Wait()
	t.Logf("seed %d, %d terminations: %v; %d WebSocket messages, %d streams ended", *seed, ended, total, total.Messages, total.EndedStreams)
}

func TestWithoutShutdownproxyEveryOneOfTheSameTerminationsLoses(t *testing.T) {
	r := startRollout(t, random(0), fleet.Bare)
	failures := func() (count int) {
		for _, event := range r.load.Events() {
			if event.Kind == load.Request && event.Err != nil {
				count++
			}
		}
		return count
	}
	for i := range terminationsPerRollout {
		before := failures()
		r.replacePod(atRandomMoment)
		assert.Greater(t, failures(), before, "termination %d", i)
	}
	t.Log(r.finish())
}

// rollout replaces one pod again and again, under mixed load.
type rollout struct {
	t      *testing.T
	random *rand.Rand
	forms  []fleet.Form
	pods   []*fleet.Pod
	router *fleet.Router
	load   *fleet.Load
	ended  []termination
}

func startRollout(t *testing.T, random *rand.Rand, forms ...fleet.Form) *rollout {
	r := &rollout{t: t, random: random, forms: forms}
	r.router, r.load = fleet.NewRouter(r.startPod().Endpoint), fleet.NewLoad(t)
	for range 2 {
		r.load.Add(fleet.HTTP1(t, r.router), 1, callPeriod)
		r.load.AddWebSocket(r.router, callPeriod)
	}
	r.load.Add(fleet.HTTP1Once(t, r.router), 1, callPeriod)
	r.load.Add(fleet.HTTP2(t, r.router), 1, callPeriod)
	r.load.Add(fleet.GRPC(t, r.router), 2, callPeriod)
	r.load.AddWatch(r.router, callPeriod)
	r.load.AwaitAnswer(r.pods[0])
	return r
}

func (r *rollout) startPod() *fleet.Pod {
	r.pods = append(r.pods, startPod(r.t, r.forms[r.random.IntN(len(r.forms))], shortDrain))
	return r.pods[len(r.pods)-1]
}

// moment runs the start of a termination.
type moment func(l *fleet.Load, terminate func())

func atRandomMoment(_ *fleet.Load, terminate func()) { terminate() }

// betweenRequests leaves no doubt about which requests came after the signal.
func betweenRequests(l *fleet.Load, terminate func()) { l.Pause(terminate) }

func (r *rollout) replacePod(at moment) {
	end := termination{pod: r.pods[len(r.pods)-1]}
	next := r.startPod()
	time.Sleep(between(r.random, 0, time.Second))
	lag := between(r.random, leastLag, mostLag)
	at(r.load, func() {
		end.signalled = time.Now()
		end.pod.Terminate()
		if end.pod.Proxy != nil {
			end.pod.Proxy.AwaitPhase("draining")
		}
		end.seenDraining = time.Now()
	})
	time.Sleep(lag)
	r.router.Route(next.Endpoint)
	end.pod.Wait()
	r.load.AwaitAnswer(next)
	r.ended = append(r.ended, end)
}

func (r *rollout) finish() fleet.Audit {
	// A watch's client may not have read yet what its pod wrote last.
	if last := r.ended[len(r.ended)-1]; last.pod.Proxy != nil {
		closed := last.pod.Proxy.Report().StreamsClosed
		assert.Eventually(r.t, func() bool { return last.count(r.load.Events()).streams >= closed }, 10*time.Second, 20*time.Millisecond)
	}
	return r.load.Audit(r.pods...)
}

// termination began, for the pod, at some time between signalled and seenDraining.
type termination struct {
	pod                     *fleet.Pod
	signalled, seenDraining time.Time
}

// clientCounts are the clients' own counters for one pod.
type clientCounts struct{ requests, surelyAfter, maybeAfter, streams int }

func (e termination) count(events []load.Event) (c clientCounts) {
	for _, event := range events {
		switch {
		case event.Pod != e.pod.Name || event.Err != nil || event.Kind == load.Message:
		case event.Kind == load.StreamEnd:
			c.streams++
		default:
			c.requests++
			if event.Began.After(e.seenDraining) {
				c.surelyAfter++
			}
			if event.Ended.After(e.signalled) {
				c.maybeAfter++
			}
		}
	}
	return c
}

func (e termination) assertReport(t *testing.T, events []load.Event) {
	report, clients := e.pod.Proxy.Report(), e.count(events)
	which := fmt.Sprintf("%s (%s): %s", e.pod.Name, e.pod.Form, e.pod.Proxy.Record("shutdown report"))
	assert.Equal(t, "clean", report.Outcome, which)
	assert.Zero(t, report.RequestsCut, which)
	assert.Equal(t, clients.requests, report.RequestsTotal, "requests_total of %s", which)
	assert.Equal(t, clients.streams, report.StreamsClosed, "streams_closed of %s", which)
	assert.GreaterOrEqual(t, report.RequestsServed, clients.surelyAfter, "requests_served of %s", which)
	assert.LessOrEqual(t, report.RequestsServed, clients.maybeAfter, "requests_served of %s", which)
}
