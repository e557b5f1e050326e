package drain

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
)

const (
	// Gaps under half a second never change the quiet period, so a serving pod is polled no more often.
	servingPoll  = 250 * time.Millisecond
	startingPoll = 40 * time.Millisecond
	shutdownPoll = 20 * time.Millisecond
	// Requests are held for a new app that is up but not ready for this long; then it gets them anyway.
	readinessTimeout = 10 * time.Second
)

// Config says what a [Lifecycle] drives.
type Config struct {
	Budget Budget
	// Pod is the name that reports carry.
	Pod string
	// Sidecar means that the app is another container, which the kubelet signals when its hook returns.
	Sidecar bool
	// AppUnheld means that a sidecar's app is known to have no hook of ours, so it is signalled without waiting for the drain.
	AppUnheld bool
	// SharedHook means that another container calls the app's hook too, so that it does not show the app to be stopping.
	SharedHook bool
	// Watchdog acts on a stall at any time, not only during termination.
	Watchdog bool
	// PodStays, if set, is polled during a termination, and must not block. It says whether only the app's container is known to be restarting.
	PodStays func() bool

	// Traffic may be nil: the drain is then a wait of the budget's MinWait.
	Traffic Traffic
	App     App
	Health  Health
	// IdlePoll is the time between polls of a serving pod that has had no traffic lately. Zero polls it like any other.
	// A change that cannot wait that long must send on Wake, which needs room for one value.
	IdlePoll time.Duration
	Wake     <-chan struct{}

	// OnBegin is called at the start of each termination, and OnReport at its end. A shutdown that
	// outlasts its deadline is reported then, and again with AfterDeadline set. Neither may block.
	OnBegin  func(Status)
	OnReport func(Report)
	Log      *zap.Logger
}

// Status is the state of the lifecycle.
type Status struct {
	Phase Phase `json:"phase"`
	// Deadline is nil until termination begins.
	Deadline *time.Time `json:"deadline"`
	InFlight int        `json:"in_flight"`
	Streams  int        `json:"streams"`
	// WaitingFor is empty, or one of min_wait, quiet, requests, streams, connections,
	// unreadable_traffic, app_hook, app and delivery.
	WaitingFor string `json:"waiting_for"`
	// Peers names a few addresses whose watched traffic has lately held the drain.
	Peers string `json:"peers,omitempty"`
	// Capture is not the lifecycle's to know. It is filled in by whoever serves the status.
	Capture Capture `json:"capture,omitempty"`
}

// Lifecycle takes an app from starting to stopped. The goroutine in Run owns all of its state.
type Lifecycle struct {
	config   Config
	traffic  Traffic
	log      *zap.Logger
	requests chan func()
	done     chan struct{}
	status   atomic.Pointer[Status]

	phase    Phase
	gate     gate
	arrivals arrivalHistory
	pauses   pause.History
	// served is set once the pod has been able to serve, and so may have been routed to.
	served bool
	// appStarted is when the present app was first seen.
	appStarted time.Time
	// appReported is set from a report on an app that has gone until the next app comes.
	appReported bool
	// shutdown is nil between terminations.
	shutdown *shutdown

	// These are the results of the latest poll.
	now  time.Time
	load Load
	app  AppState
}

// New returns a lifecycle in the phase Starting. Nothing happens until Run.
func New(config Config) *Lifecycle {
	l := &Lifecycle{
		config:   config,
		traffic:  noTraffic{},
		log:      cmp.Or(config.Log, zap.NewNop()),
		requests: make(chan func()),
		done:     make(chan struct{}),
		phase:    Starting,
	}
	if config.Traffic != nil {
		l.traffic = &timedTraffic{source: config.Traffic}
	}
	l.gate.traffic = l.traffic
	l.status.Store(&Status{Phase: Starting})
	return l
}

// Run drives the lifecycle until the process should exit, or until ctx ends.
func (l *Lifecycle) Run(ctx context.Context) {
	defer close(l.done)
	defer l.publish()
	for l.serve(ctx); l.shutdown != nil; l.serve(ctx) {
		s := l.shutdown
		s.run(ctx)
		if s.triggers.exit || ctx.Err() != nil {
			l.enter(Stopped)
			return
		}
		// Only the app has stopped. The next one must not find its streams ended or its connections retired.
		l.shutdown, l.appReported = nil, l.app.gone()
		l.gate.set(gateOpen)
		if s.appMayBeStaying() && l.app.Presence == Running {
			// It is the same app, so what is known of its health still holds.
			l.enter(Serving)
		} else {
			l.awaitNewApp()
		}
	}
}

// Terminate starts a termination or joins the one under way. The channel closes when its drain is over.
func (l *Lifecycle) Terminate(trigger Trigger) <-chan struct{} {
	drained := make(chan struct{})
	if !l.ask(func() { l.trigger(trigger, drained) }) {
		close(drained)
	}
	return drained
}

// ExpectSignal says that the kubelet is stopping this sidecar, and so will signal it. Call it after Terminate.
func (l *Lifecycle) ExpectSignal() {
	l.ask(func() {
		if l.shutdown != nil {
			l.shutdown.triggers.signalExpected = true
		}
	})
}

// Hurry skips what is left of the present drain.
func (l *Lifecycle) Hurry() {
	l.ask(func() {
		if l.shutdown != nil {
			l.shutdown.hurried = true
		}
	})
}

// Status returns the state as of the latest poll.
func (l *Lifecycle) Status() Status { return *l.status.Load() }

// ask runs a request on the lifecycle's goroutine, unless that has ended.
func (l *Lifecycle) ask(request func()) bool {
	handled := make(chan struct{})
	select {
	case l.requests <- func() { request(); close(handled) }:
		<-handled
		return true
	case <-l.done:
		return false
	}
}

// poll waits for the interval, a request or a value from wake. It then reads the traffic and the app, and runs the request.
func (l *Lifecycle) poll(ctx context.Context, interval time.Duration, wake <-chan struct{}) (woken bool) {
	l.publish()
	request := func() {}
	select {
	case <-ctx.Done():
	case request = <-l.requests:
	case <-wake:
		woken = true
	case <-time.After(interval):
	}
	wasGone := l.app.gone()
	l.load, l.app, l.now = l.traffic.Load(), l.config.App.State(), time.Now()
	l.pauses.Poll(l.now, interval)
	l.arrivals.observe(l.load.Arrivals, l.load.LastArrival)
	if wasGone && !l.app.gone() {
		l.appStarted, l.appReported = l.now, false
	}
	if l.shutdown == nil {
		l.followApp(wasGone)
	}
	request()
	return woken
}

// serve returns when a termination has begun, or ctx has ended.
func (l *Lifecycle) serve(ctx context.Context) {
	var interval time.Duration
	var wake <-chan struct{}
	for l.shutdown == nil && ctx.Err() == nil {
		woken := l.poll(ctx, interval, wake)
		switch {
		case l.shutdown != nil:
		case l.app.gone() && !l.config.Sidecar:
			l.trigger(TriggerAppExit, nil)
		case l.config.Watchdog && l.app.Killable && l.stallEvidence() != nil:
			l.trigger(TriggerWatchdog, nil)
		}
		interval, wake = l.planPoll(woken)
	}
}

// followApp moves between Starting and Serving as the app comes and goes.
func (l *Lifecycle) followApp(wasGone bool) {
	switch {
	case l.config.Sidecar && l.app.gone() && !wasGone:
		l.awaitNewApp()
	case l.phase == Starting && l.canServe():
		l.gate.set(gateOpen)
		l.served = true
		l.enter(Serving)
	}
}

func (l *Lifecycle) canServe() bool {
	if l.app.gone() {
		return false
	}
	return l.config.Health.Ready() || l.load.Open && (l.gate.state == gateOpen || l.pauses.Since(l.appStarted) >= readinessTimeout)
}

// awaitNewApp keeps a sidecar's ports open while its app is replaced.
func (l *Lifecycle) awaitNewApp() {
	if l.served {
		l.log.Info("the app has gone; holding requests for its replacement")
		l.gate.set(gateHeld)
	}
	l.appStarted = l.now
	l.enter(Starting)
}

func (l *Lifecycle) trigger(trigger Trigger, drained chan struct{}) {
	if l.shutdown == nil {
		l.shutdown = newShutdown(l, trigger)
		l.shutdown.begin()
	}
	l.shutdown.join(trigger, drained)
}

func (l *Lifecycle) enter(phase Phase, fields ...zap.Field) {
	l.config.Health.Enter(phase)
	if phase != l.phase {
		l.log.Info(string(phase), fields...)
	}
	l.phase = phase
}

func (l *Lifecycle) publish() {
	status := Status{Phase: l.phase, InFlight: l.load.InFlight, Streams: l.load.Streams, Peers: l.load.Peers}
	if s := l.shutdown; s != nil {
		status.Deadline = new(s.began.Add(l.config.Budget.Deadline))
		status.WaitingFor = string(s.waitingFor)
	}
	l.status.Store(&status)
}
