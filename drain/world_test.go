package drain_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const (
	second = time.Second
	never  = time.Duration(-1)
	// poll is how late the lifecycle may notice a change.
	poll = 25 * time.Millisecond
)

// world is a pod on a fake clock: models of the traffic, the app and the health that a lifecycle drives.
type world struct {
	*drain.Lifecycle
	t      *testing.T
	budget drain.Budget
	done   chan struct{}

	mu sync.Mutex
	// zero is the time that calls are recorded from: that of the first trigger.
	zero    time.Time
	calls   map[string][]time.Time
	reports []drain.Report
	app     drain.AppState
	ready   bool
	stalled bool
	// failingSince is zero while liveness passes.
	failingSince, frozenUntil, judgedSilentSince time.Time
	failsByAnswer                                bool
	// stopTakes is how long the app takes to obey its stop signal.
	stopTakes time.Duration
	// obeysKubelet has the app signalled when its hook is released.
	obeysKubelet bool
	dumps        bool
	// lenient allows states that only a broken relay leads to.
	lenient bool
	polls   int
	relay
}

// inWorld runs a test against a pod that has been serving for two minutes.
func inWorld(t *testing.T, settings drain.Settings, config drain.Config, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, settings, config, true)
		time.Sleep(2 * time.Minute)
		test(w)
	})
}

func newWorld(t *testing.T, settings drain.Settings, config drain.Config, serving bool) *world {
	budget, err := drain.NewBudget(settings)
	require.NoError(t, err)
	w := &world{
		t: t, budget: budget, done: make(chan struct{}), calls: map[string][]time.Time{}, ready: serving,
		relay: relay{load: drain.Load{Open: serving}}, app: drain.AppState{Presence: drain.Running, Killable: true},
	}
	config.Budget, config.Traffic, config.App, config.Health = budget, w, w, w
	config.OnBegin = func(drain.Status) { w.record("begin", func() { w.zero = time.Now() }) }
	config.OnReport = func(r drain.Report) { w.record("report", func() { w.reports = append(w.reports, r) }) }
	w.Lifecycle = drain.New(config)
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	go func() {
		w.Run(ctx)
		w.record("exit", nil)
		close(w.done)
	}()
	return w
}

// set changes the world from the test's goroutine, between two steps of the lifecycle.
func (w *world) set(change func()) {
	synctest.Wait()
	w.locked(change)
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) record(call string, change func()) {
	w.locked(func() {
		if w.calls[call] = append(w.calls[call], time.Now()); change != nil {
			change()
		}
	})
}

// after is a nanosecond late, so that the change cannot fall in the middle of a step.
func (w *world) after(d time.Duration, change func()) {
	time.AfterFunc(d+1, func() { w.locked(change) })
}

// times lists when a call was made, counted from the latest termination's start.
func (w *world) times(call string) (times []time.Duration) {
	w.set(func() {
		for _, at := range w.calls[call] {
			times = append(times, at.Sub(w.zero))
		}
	})
	return times
}

func (w *world) expectOnce(call string, at time.Duration) {
	w.t.Helper()
	times := w.times(call)
	require.Len(w.t, times, 1, call)
	assert.True(w.t, at <= times[0] && times[0] <= at+poll, "%s at %v, want %v", call, times[0], at)
}

func (w *world) expectNone(calls ...string) {
	w.t.Helper()
	for _, call := range calls {
		assert.Empty(w.t, w.times(call), call)
	}
}

// finish waits for the lifecycle's end and returns its last report.
func (w *world) finish() drain.Report {
	<-w.done
	return w.reports[len(w.reports)-1]
}

// hook calls a hook, and records its release under the trigger's name.
func (w *world) hook(trigger drain.Trigger) {
	released := w.Terminate(trigger)
	go func() {
		<-released
		w.record(string(trigger), func() {
			if trigger == drain.TriggerAppHook && w.obeysKubelet {
				w.signal()
			}
		})
	}()
}

func (w *world) exit(code int) {
	if w.app.Presence != drain.Exited {
		w.app = drain.AppState{Presence: drain.Exited, ExitCode: &code}
	}
	w.ready, w.load.Streams, w.load.Opaque = false, 0, 0
	w.breakOff()
}

func (w *world) replaceApp() {
	w.app = drain.AppState{Presence: drain.Running, Killable: true}
}

// forbid fails the test in a state that the real parts must never be put in.
func (w *world) forbid(happened bool, what string) {
	assert.False(w.t, happened && !w.lenient, "at %v: %s", time.Since(w.zero), what)
}

func (w *world) State() (state drain.AppState) {
	var frozen time.Duration
	w.locked(func() { frozen = time.Until(w.frozenUntil) })
	time.Sleep(frozen)
	w.locked(func() { state, w.polls = w.app, w.polls+1 })
	return state
}

func (w *world) Stop() { w.record("stop", w.signal) }

func (w *world) signal() {
	if w.app.Presence != drain.Running {
		return
	}
	w.forbid(!w.closed && !w.held, "the app was signalled while requests could reach it")
	if generation := w.generation; w.stopTakes != never {
		w.after(w.stopTakes, func() {
			if generation == w.generation {
				w.exit(0)
			}
		})
	}
}

func (w *world) Dump() (dumps bool) {
	if w.locked(func() { dumps = w.dumps }); dumps {
		w.record("dump", nil)
	}
	return dumps
}

func (w *world) Kill() {
	w.record("kill", func() {
		w.forbid(w.load.InFlight > 0, "the app was killed under requests that were not broken off first")
		w.exit(137)
	})
}

func (w *world) Enter(phase drain.Phase) {
	w.record(string(phase), func() {
		w.stalled = w.stalled && phase != drain.Starting
		w.forbid(phase == drain.Serving && (w.retired || w.held || w.closed || w.endingStreams), "serving, with a drain left on")
		w.forbid(phase == drain.Stopping && (!w.retired || !w.closed && !w.held), "stopping, with the traffic not shut out")
	})
}

func (w *world) Ready() (ready bool) {
	w.locked(func() { ready = w.ready })
	return ready
}

func (w *world) Stall(lastResponse time.Time) (stall *drain.Stall) {
	w.locked(func() {
		if w.judgedSilentSince = lastResponse; w.stalled {
			stall = &drain.Stall{Evidence: "it is stuck"}
		}
	})
	return stall
}

func (w *world) Failing() (since time.Time, answered bool) {
	w.locked(func() { since, answered = w.failingSince, w.failsByAnswer })
	return since, answered
}
