package soak_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
)

const (
	// The deadline is a second earlier, and the drain limit at 5.25 s.
	grace = 8 * time.Second
	// A probe's default timeoutSeconds.
	probeTimeout = time.Second
	// How long a pod lives with its fault before it is deleted: time for two of its own probes of the app.
	faultTime = 2 * time.Second
)

// fault is something that goes wrong in or around a pod. Each step is optional.
type fault struct {
	launcher        func(t *testing.T, terminationLog string) []string
	strike, inDrain func(*testing.T, *fleet.Pod)

	outcome string
	// sparesOthers means that well-behaved clients must lose nothing.
	sparesOthers bool
	// endsRun means that under run the fault is itself the termination.
	endsRun bool
	// appMustBeKilled means that a sidecar, which cannot do that, leaves it to the kubelet.
	appMustBeKilled bool
	// unlogged and readOnlyLog say where the report cannot be.
	unlogged, readOnlyLog bool
}

func TestProbesAndHooksAnswerAndTheDeadlineHoldsInEveryFault(t *testing.T) {
	for name, f := range faults {
		for _, form := range []fleet.Form{fleet.Run, fleet.Sidecar} {
			t.Run(fmt.Sprintf("%s under %s", name, form), func(t *testing.T) {
				t.Parallel()
				f.suffer(t, form)
			})
		}
	}
}

func (f fault) suffer(t *testing.T, form fleet.Form) {
	terminationLog := filepath.Join(t.TempDir(), "termination-log")
	require.NoError(t, os.WriteFile(terminationLog, nil, 0o600))
	config := local.Config{Flags: []string{
		"--grace", grace.String(), "--min-wait", "2s", "--quiet", "1s", "--liveness", "/healthz", "--termination-log", terminationLog,
	}}
	if f.launcher != nil {
		config.Launcher = f.launcher(t, terminationLog)
	}
	pod, next := startPod(t, form, config), startPod(t, fleet.Bare, local.Config{})
	router, others := fleet.NewRouter(pod.Endpoint), fleet.NewLoad(t)
	if f.sparesOthers {
		others.Add(fleet.HTTP1(t, router), 1, callPeriod)
		others.Add(fleet.GRPC(t, router), 1, callPeriod)
		others.AwaitAnswer(pod)
	}

	awaitProbes := startProbing(pod.Proxy)
	began := f.strikeAndTerminate(t, pod)
	time.Sleep(leastLag)
	router.Route(next.Endpoint)
	if f.appMustBeKilled && form == fleet.Sidecar {
		pod.Proxy.Report()
		assert.Less(t, time.Since(began), grace, "time until the report")
		pod.App.Signal(syscall.SIGKILL)
	}
	pod.Wait()
	took := time.Since(began)
	assert.Less(t, took, grace, "time until the hooks had returned and the pod had gone")
	slowest := awaitProbes(t)

	f.assertReported(t, pod, terminationLog)
	if f.sparesOthers {
		others.Audit(pod, next).AssertLossless(t)
	}
	t.Logf("gone after %.1f s; slowest probe %v", took.Seconds(), slowest.Round(time.Millisecond))
}

func (f fault) strikeAndTerminate(t *testing.T, pod *fleet.Pod) (began time.Time) {
	if f.strike != nil {
		f.strike(t, pod)
	}
	if f.endsRun && pod.Form == fleet.Run {
		return time.Now()
	}
	time.Sleep(faultTime)
	began = time.Now()
	pod.Terminate()
	pod.Proxy.AwaitPhase("draining")
	// With no app there is nothing to drain, and the sidecar may have gone already.
	if !f.endsRun {
		live, _ := pod.Proxy.Get("/livez")
		ready, _ := pod.Proxy.Get("/readyz")
		assert.Equal(t, [2]int{http.StatusOK, http.StatusServiceUnavailable}, [2]int{live, ready}, "liveness and readiness")
	}
	if f.inDrain != nil {
		f.inDrain(t, pod)
	}
	return began
}

func (f fault) assertReported(t *testing.T, pod *fleet.Pod, terminationLog string) {
	message, err := os.ReadFile(terminationLog)
	require.NoError(t, err)
	if f.readOnlyLog {
		assert.Empty(t, message)
		assert.Contains(t, pod.Proxy.Output(), "cannot write the termination log")
	} else {
		reports := strings.Split(string(message), "shutdown report: ")
		want := 1
		if pod.Proxy.Record("shutdown ended after its report") != nil {
			// The late report goes before the first.
			want++
		}
		require.Len(t, reports, 1+want, "%s", message)
		assert.Empty(t, reports[0], "the termination log must begin with a report")
		assert.True(t, strings.HasPrefix(reports[want], f.outcome+" "), "want %s in the termination log: %q", f.outcome, message)
	}
	if f.unlogged {
		assert.Nil(t, pod.Proxy.Record("starting"), "stderr should have been unusable")
	} else {
		assert.Equal(t, f.outcome, pod.Proxy.Report().Outcome)
	}
}

// startProbing asks the admin port, as the kubelet does, until the process has gone. The function that it
// returns checks that each probe was answered in time, except those that met the exit.
func startProbing(proxy *local.Proxy) (await func(*testing.T) (slowest time.Duration)) {
	// The admin port closes this long before the exit at most, while the logs get their last chance.
	const exiting = time.Second
	type probe struct {
		route, answer string
		status        int
		ended         time.Time
		took          time.Duration
	}
	var probes []probe
	gone := make(chan time.Time, 1)
	go func() {
		routes := []string{"/livez", "/readyz", "/ping", "/status", "/metrics"}
		for i := 0; ; i++ {
			p, began := probe{route: routes[i%len(routes)]}, time.Now()
			p.status, p.answer = proxy.Get(p.route)
			p.ended, p.took = time.Now(), time.Since(began)
			probes = append(probes, p)
			select {
			case <-proxy.Exited():
				gone <- time.Now()
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func(t *testing.T) (slowest time.Duration) {
		exit := <-gone
		for _, p := range probes {
			slowest = max(slowest, p.took)
			if p.status == 0 && exit.Sub(p.ended) > exiting {
				assert.Failf(t, "a probe got no answer", "%s: %s", p.route, p.answer)
			}
		}
		assert.Less(t, slowest, probeTimeout, "the slowest probe")
		return slowest
	}
}
