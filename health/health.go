// Package health probes an app, answers for it, and judges whether it has stalled.
// A [Monitor] is a [drain.Health].
package health

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
)

const (
	// The kubelet's default timeout, and a period short enough for its probes to find a fresh result.
	defaultPeriod, defaultTimeout = time.Second, time.Second
	// Refusals cost the app nothing, so a port that has not opened yet is tried more often.
	startingPeriod = 50 * time.Millisecond
)

// Config describes a [Monitor].
type Config struct {
	// Liveness and Readiness may be nil, which passes.
	Liveness, Readiness *Probe
	// Period and Timeout are one second by default.
	Period, Timeout time.Duration
	// LivenessPeriod is Period by default. Both are for a serving app: a start or a drain is followed more closely.
	LivenessPeriod time.Duration
	// UnreadyDelay is how long into a drain readiness goes on following the app.
	UnreadyDelay time.Duration
	// StallTimeout is how long the app must show no sign of life to have stalled. Zero means never.
	StallTimeout time.Duration
	// WarmUp is how long after its first pass a serving app may fail without that counting towards a stall.
	WarmUp time.Duration
	// Activity measures the app's processes, if it can. Without it there is no verdict after the stop signal.
	Activity func() (Activity, bool)
	// Dialled, if set, is given each probe's socket and the port that it has connected to, before anything is written.
	Dialled func(fd int, port uint16)
	// OnFailure, if set, is called when a probe has failed. It must not block.
	OnFailure func()
	Log       *zap.Logger
}

// Monitor keeps the app's latest probe results. Its methods may be called from any goroutine, and do not block.
type Monitor struct {
	config Config
	log    *zap.Logger

	mu      sync.Mutex
	phase   drain.Phase
	entered time.Time
	// changed is closed when the phase changes, or a new app starts.
	changed chan struct{}
	// apps counts the app's processes, so that a late result of one is not taken for the next one's.
	apps                int
	liveness, readiness record
	idleness            idleness
}

// record is what one probe has shown of the present app process.
type record struct {
	passing, passedOnce bool
	firstPassed         time.Time
	// The present run of failures spans from the start of its first probe to the end of its last, less our pauses.
	failures     int
	failingFor   time.Duration
	failingSince time.Time
	lastError    error
	// answered counts the failures since the last timeout.
	answered int
}

var _ drain.Health = (*Monitor)(nil)

// NewMonitor returns a monitor whose probes have not passed yet. They start with Run.
func NewMonitor(config Config) *Monitor {
	config.Period, config.Timeout = cmp.Or(config.Period, defaultPeriod), cmp.Or(config.Timeout, defaultTimeout)
	for _, probe := range []*Probe{config.Liveness, config.Readiness} {
		if probe != nil {
			probe.dialer.Dialled = config.Dialled
		}
	}
	return &Monitor{config: config, log: cmp.Or(config.Log, zap.NewNop()), phase: drain.Starting, changed: make(chan struct{})}
}

// Run probes the app until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var loops sync.WaitGroup
	if m.config.Liveness != nil {
		loops.Go(func() { m.probe(ctx, "liveness", m.config.Liveness, &m.liveness) })
	}
	if m.config.Readiness != nil {
		loops.Go(func() { m.probe(ctx, "readiness", m.config.Readiness, &m.readiness) })
	}
	if m.config.Activity != nil && m.config.StallTimeout > 0 {
		loops.Go(func() { m.watchActivity(ctx) })
	}
	loops.Wait()
	<-ctx.Done()
}

// Enter implements [drain.Health].
func (m *Monitor) Enter(phase drain.Phase) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.phase, m.entered, m.idleness = phase, time.Now(), idleness{}
	if phase == drain.Starting {
		m.apps++
		m.liveness, m.readiness = record{}, record{}
	}
	close(m.changed)
	m.changed = make(chan struct{})
}

// Live is the answer to a liveness probe: the app's own, and from the start of termination always yes.
func (m *Monitor) Live() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.config.Liveness == nil || m.liveness.passing || m.phase != drain.Starting && m.phase != drain.Serving
}

// Ready is the answer to a readiness probe: the app's own, and no from UnreadyDelay into a drain.
func (m *Monitor) Ready() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	leaving := m.stopping() || m.phase == drain.Draining && time.Since(m.entered) >= m.config.UnreadyDelay
	return !leaving && (m.config.Readiness == nil || m.readiness.passing)
}

// Failing returns since when the app's own liveness probe, having passed once, has failed at least twice in a row,
// and whether the latest two failures were answers or refusals and not timeouts. The time is zero if it has not,
// and from the stop signal on.
func (m *Monitor) Failing() (since time.Time, answered bool) {
	const inARow = 2
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.liveness; !m.stopping() && r.passedOnce && r.failures >= inARow {
		return r.failingSince, r.answered >= inARow
	}
	return time.Time{}, false
}

func (m *Monitor) stopping() bool { return m.phase == drain.Stopping || m.phase == drain.Stopped }

func (m *Monitor) view() (stopping bool, app int, changed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stopping(), m.apps, m.changed
}

// probe stops once the app has its stop signal: the results would mean nothing, and answering would look like work.
func (m *Monitor) probe(ctx context.Context, name string, probe *Probe, r *record) {
	var waited time.Duration
	for ctx.Err() == nil {
		stopping, app, changed := m.view()
		var due <-chan time.Time
		if !stopping {
			result := m.attempt(ctx, probe)
			if ctx.Err() != nil {
				return
			}
			interval := m.note(name, probe, r, app, waited, result) - result.took
			if result.err != nil {
				if m.config.OnFailure != nil {
					m.config.OnFailure()
				}
				waited = pause.Wait(ctx, interval, changed)
				continue
			}
			// Only the time between failures is evidence, so this wait need not look out for pauses.
			due = time.After(interval)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-due:
		}
	}
}

// result is what came of one probe.
type result struct {
	began time.Time
	err   error
	// took leaves out our pauses.
	took time.Duration
	// void marks a failure that this process may have caused, and which is therefore ignored.
	void bool
}

func (m *Monitor) attempt(ctx context.Context, probe *Probe) (r result) {
	began, done := time.Now(), make(chan struct{})
	limited, cancel := context.WithCancel(ctx)
	go func() {
		defer close(done)
		r.err = probe.check(limited)
	}()
	took := pause.Wait(ctx, m.config.Timeout, done)
	cancel()
	<-done
	r.began, r.took = began, took
	// If this process was paused for long, the app may have closed the connection because of that.
	keptWaiting := r.err != nil && !errors.Is(r.err, errNoAnswer) && time.Since(began)-took > max(m.config.Timeout, defaultTimeout)
	r.void = keptWaiting || errors.Is(r.err, syscall.EMFILE) || errors.Is(r.err, syscall.ENFILE)
	return r
}

// note records a probe's result. It returns the time from this probe's start to the next one's.
func (m *Monitor) note(name string, probe *Probe, r *record, app int, waited time.Duration, latest result) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := latest.err
	switch {
	case app != m.apps || m.stopping():
		return 0
	case latest.void:
		return m.period(r)
	case err == nil:
		if !r.passing {
			m.log.Info(name+" passes", zap.Stringer("probe", probe))
		}
		*r = record{passing: true, passedOnce: true, firstPassed: cmp.Or(r.firstPassed, time.Now())}
		return m.period(r)
	}
	refused := errors.Is(err, syscall.ECONNREFUSED)
	if r.failures > 0 {
		r.failingFor += waited
	} else {
		r.failingSince = latest.began
	}
	if r.answered++; errors.Is(err, errNoAnswer) {
		r.answered = 0
	}
	// One line for each change: the first failure, and the first that shows the app's port to be open.
	if r.failures == 0 || !refused && errors.Is(r.lastError, syscall.ECONNREFUSED) {
		level := zap.InfoLevel
		if r.passedOnce {
			level = zap.WarnLevel
		}
		m.log.Log(level, name+" fails", zap.Stringer("probe", probe), zap.Error(err))
	}
	r.passing, r.failures, r.failingFor, r.lastError = false, r.failures+1, r.failingFor+latest.took, err
	if refused && !r.passedOnce {
		return min(m.period(r), startingPeriod+r.failingFor/100)
	}
	return m.period(r)
}

func (m *Monitor) period(r *record) time.Duration {
	period := m.config.Period
	if r == &m.liveness {
		period = cmp.Or(m.config.LivenessPeriod, period)
	}
	switch {
	case m.phase == drain.Draining:
		return min(period, defaultPeriod)
	case !r.passedOnce:
		return min(period, defaultPeriod+r.failingFor/10)
	}
	return period
}
