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
	// Gaps under half a second never change the quiet period, so a serving pod is looked at no more often.
	servingPoll = 250 * time.Millisecond
	busyPoll    = 20 * time.Millisecond
	// Requests are held for a new app that is up but not ready for this long; then it gets them anyway.
	readinessPatience = 10 * time.Second
)

// Config says what a [Lifecycle] drives.
type Config struct {
	Budget Budget
	// Pod is the name that reports carry.
	Pod string
	// Sidecar means that the app is another container, which the kubelet signals when its hook returns.
	Sidecar bool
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
	// Rest is how long a serving pod with no recent traffic may go unlooked at. Zero means no longer than any other.
	// Whatever changes and cannot wait that long must send on Stirs, which needs room for one.
	Rest  time.Duration
	Stirs <-chan struct{}

	// OnBegin is called at the start of each termination, and OnReport at its end. A shutdown that
	// outlasts its deadline is reported then, and again with Late set. Neither may block.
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
}

// Lifecycle takes an app from starting to stopped. The goroutine in Run owns all of its state.
type Lifecycle struct {
	config   Config
	traffic  Traffic
	log      *zap.Logger
	requests chan func()
	done     chan struct{}
	status   atomic.Pointer[Status]

	phase   Phase
	gate    gate
	rhythm  rhythm
	pauses  pause.History
	planned time.Duration
	// served is set once the pod has been able to serve, and so may have been routed to.
	served bool
	// appReported is set from a report on an app that has gone until the next app comes.
	appReported bool
	shutdown    *shutdown

	// These are the present step's view of the world.
	now     time.Time
	load    Load
	app     AppState
	appCame time.Time
}

// New returns a lifecycle in the phase Starting. Nothing happens until Run.
func New(config Config) *Lifecycle {
	l := &Lifecycle{
		config:   config,
		traffic:  cmp.Or[Traffic](config.Traffic, noTraffic{}),
		log:      cmp.Or(config.Log, zap.NewNop()),
		requests: make(chan func()),
		done:     make(chan struct{}),
		phase:    Starting,
	}
	l.gate.traffic = l.traffic
	l.status.Store(&Status{Phase: Starting})
	return l
}

// Run drives the lifecycle until the process should exit, or until ctx ends.
func (l *Lifecycle) Run(ctx context.Context) {
	defer close(l.done)
	defer func() { l.shutdown.releaseHooks() }()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for stirs := (<-chan struct{})(nil); l.phase != Stopped; {
		request, stirred := func() {}, false
		select {
		case <-ctx.Done():
			return
		case request = <-l.requests:
		case <-stirs:
			stirred = true
		case <-timer.C:
		}
		stirred = l.takeStir() || stirred
		l.look()
		request()
		l.step()
		l.publish()
		pause := l.nextStep()
		// Only a rest is cut short, so no number of stirs makes looks much more frequent.
		if stirs = nil; !stirred && l.mayRest() {
			pause, stirs = max(pause, l.config.Rest), l.config.Stirs
		}
		l.planned = pause
		timer.Reset(pause)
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

// Hurry skips what is left of the present drain.
func (l *Lifecycle) Hurry() {
	l.ask(func() {
		if l.shutdown != nil {
			l.shutdown.hurried = true
		}
	})
}

// Status returns the state as of the latest step.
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

func (l *Lifecycle) look() {
	wasGone := l.app.gone()
	l.load, l.app, l.now = l.traffic.Load(), l.config.App.State(), time.Now()
	l.pauses.Poll(l.now, l.planned)
	l.rhythm.observe(l.load.Arrivals, l.load.LastArrival, l.load.AsOf)
	if wasGone && !l.app.gone() {
		l.appCame, l.appReported = l.now, false
	}
	if l.shutdown != nil {
		return
	}
	switch {
	case l.config.Sidecar && l.app.gone() && !wasGone:
		l.awaitNewApp()
	case l.phase == Starting && l.canServe():
		l.gate.set(gateOpen)
		l.served = true
		l.enter(Serving)
	}
}

func (l *Lifecycle) step() {
	switch {
	case l.shutdown != nil:
	case l.app.gone() && !l.config.Sidecar:
		l.trigger(TriggerAppExit, nil)
	case l.config.Watchdog && l.app.Killable && l.verdict() != nil:
		l.trigger(TriggerWatchdog, nil)
	}
	if l.phase == Draining {
		l.shutdown.drain()
	}
	if l.phase == Stopping {
		l.shutdown.stop()
	}
}

func (l *Lifecycle) canServe() bool {
	if l.app.gone() {
		return false
	}
	return l.config.Health.Ready() || l.load.Open && (l.gate.state == gateOpen || l.now.Sub(l.pauses.Discount(l.appCame)) >= readinessPatience)
}

// awaitNewApp keeps a sidecar's ports open while its app is replaced.
func (l *Lifecycle) awaitNewApp() {
	if l.served {
		l.log.Info("the app has gone; holding requests for its replacement")
		l.gate.set(gateHeld)
	}
	l.appCame = l.now
	l.enter(Starting)
}

func (l *Lifecycle) trigger(trigger Trigger, drained chan struct{}) {
	if l.shutdown == nil {
		l.gate.set(gateOpen)
		l.shutdown = newShutdown(l, trigger)
		l.rhythm.begin(l.now)
		// The counts start here, so before anyone can have heard of the drain.
		l.traffic.Retire()
		l.enter(Draining, zap.String("trigger", string(trigger)),
			zap.Duration("drain_limit", l.config.Budget.DrainLimit), zap.Duration("deadline", l.config.Budget.Deadline))
		l.publish()
		if l.config.OnBegin != nil && (!l.appReported || trigger != TriggerSignal) {
			l.config.OnBegin(l.Status())
		}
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

func (l *Lifecycle) nextStep() time.Duration {
	switch {
	case l.shutdown != nil:
		return l.shutdown.untilNextLimit(busyPoll)
	case l.phase == Serving:
		return servingPoll
	default:
		return 2 * busyPoll
	}
}
