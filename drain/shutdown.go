package drain

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// run is a whole shutdown after its first trigger, in time order.
func (s *shutdown) run(ctx context.Context) {
	defer s.releaseHooks()

	// Draining. The gate stays open for as long as anything is unfinished: the app has to
	// stay for that anyway, so a late request costs nothing to serve.
	s.awaitWordOfRestart(ctx)
	s.awaitTraffic(ctx)
	s.shutGate()
	// A request may have come in as the gate was shut.
	s.awaitTraffic(ctx)
	s.stopHungApp(ctx)
	s.endDrain()

	// Stopping. The app is signalled with its streams open, so that it can close them in its own way.
	s.stopApp(ctx)

	if ctx.Err() == nil {
		s.finish()
	}
}

// shutdown is one termination.
type shutdown struct {
	pod    *Lifecycle
	budget Budget
	began  time.Time

	triggers triggers
	// hurried skips what is left of the drain.
	hurried    bool
	waitingFor wait
	// restartNoticed is when this was found to be the restart of a failing app, and not the pod's end.
	restartNoticed time.Time
	// reported is set by a report at the deadline, which makes the next one late.
	reported bool

	drained  drainResult
	appStop  appStop
	streams  streamsEnding
	stall    stallState
	delivery delivery
	overstay overstay
}

// triggers is what the triggers so far have asked for. A sidecar's watchdog asks for neither exit nor appHook.
type triggers struct {
	first Trigger
	// exit means that this process is to end, and not only its app.
	exit bool
	// appHook means that the kubelet signals the app once its hook is released.
	appHook bool
	// signalExpected means that the kubelet has called our own hook. signalled is when our stop signal came.
	signalExpected bool
	signalled      time.Time
	// hooks are closed when the drain is over.
	hooks []chan struct{}
}

// wait names what a shutdown is waiting for.
type wait string

const (
	forNothing     wait = ""
	forUnreadable  wait = "unreadable_traffic"
	forMinWait     wait = "min_wait"
	forQuiet       wait = "quiet"
	forRequests    wait = "requests"
	forStreams     wait = "streams"
	forConnections wait = "connections"
	forAppHook     wait = "app_hook"
	forApp         wait = "app"
	forDelivery    wait = "delivery"
)

func newShutdown(pod *Lifecycle, first Trigger) *shutdown {
	return &shutdown{
		pod: pod, budget: pod.config.Budget, began: pod.now, triggers: triggers{first: first, exit: !pod.config.Sidecar},
		// Nothing was ever routed to a pod that never could serve.
		hurried: !pod.served && !pod.load.Open,
	}
}

// begin asks clients to move, and makes liveness pass and readiness fail.
func (s *shutdown) begin() {
	pod := s.pod
	pod.gate.set(gateOpen)
	pod.arrivals.begin(s.began)
	// The counts start here, so before anyone can have heard of the drain.
	pod.traffic.Retire()
	pod.enter(Draining, zap.String("trigger", string(s.triggers.first)),
		zap.Duration("drain_limit", s.budget.DrainLimit), zap.Duration("deadline", s.budget.Deadline))
	pod.publish()
	if pod.config.OnBegin != nil && (!pod.appReported || s.triggers.first != TriggerSignal) {
		pod.config.OnBegin(pod.Status())
	}
}

// join takes each trigger, including the first. drained may be nil.
func (s *shutdown) join(trigger Trigger, drained chan struct{}) {
	t := &s.triggers
	switch trigger {
	case TriggerAppHook:
		// The kubelet calls a hook only on a container that runs, so this is an app that has had no report.
		t.appHook, s.pod.appReported = true, false
	case TriggerHook:
		t.exit = true
	case TriggerSignal:
		if t.exit = true; t.signalled.IsZero() {
			t.signalled = s.pod.now
		}
	case TriggerAppExit, TriggerWatchdog:
	}
	if drained != nil {
		t.hooks = append(t.hooks, drained)
	}
}

func (s *shutdown) releaseHooks() {
	for _, hook := range s.triggers.hooks {
		close(hook)
	}
	s.triggers.hooks = nil
}

// shutGate lets no further request reach the app. A sidecar that stays keeps its ports open.
func (s *shutdown) shutGate() {
	state := gateHeld
	if s.triggers.exit {
		state = gateClosed
	}
	if s.pod.gate.state != state {
		s.pod.gate.set(state)
		// A request may have come in since the last poll, and only now are some things measured.
		s.pod.load = s.pod.traffic.Load()
	}
}

// finish writes the last report.
func (s *shutdown) finish() {
	if s.triggers.exit && s.waitingFor == forRequests {
		// The exit is about to break them off. Doing so first shows whether their clients were still there.
		s.pod.traffic.Cut()
	}
	s.releaseHooks()
	counters := s.counters()
	missed := s.missedAppHook(counters)
	if missed {
		s.pod.log.Warn("the app's preStop hook did not come, so nothing held back its stop signal; " +
			"unless only the sidecar is restarting, give the app's container a preStop hook on /prestop/app")
	}
	s.report(counters, missed)
	s.waitingFor = forNothing
}

func (s *shutdown) elapsed() time.Duration { return s.pod.now.Sub(s.began) }

// poll waits a moment, but never past a time in the timetable.
func (s *shutdown) poll(ctx context.Context) {
	interval := shutdownPoll
	for _, at := range []time.Time{
		s.began.Add(s.budget.DrainLimit), s.began.Add(s.budget.StreamEnd), s.began.Add(s.budget.Deadline), s.stall.signalAt, s.stall.killAt,
	} {
		if left := at.Sub(s.pod.now); left > 0 {
			interval = min(interval, left)
		}
	}
	s.pod.poll(ctx, interval, nil)
}
