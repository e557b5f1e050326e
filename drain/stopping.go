package drain

import "time"

const (
	// A client that does not answer for this long has gone.
	deliveryPatience = 5 * time.Second
	// The kubelet calls a pod's hooks at about the same time; a sidecar must not exit between them.
	hookPatience = time.Second
	// By this long after the grace period the kubelet has killed any app that it meant to stop.
	kubeletOverrun = 3 * time.Second
)

// stopping is the state of the Stopping phase.
type stopping struct {
	stage appStage
	stall sentence
	// killed and gone are zero until the app has been killed, and until it has gone.
	killed, gone time.Time
	delivery     progress
	// freed is set once what never ends has been broken off.
	freed bool
	// reported is set by a report at the deadline, which makes the next one late.
	reported bool
}

// appStage is how far the app has been taken towards its end. It only rises.
type appStage int

const (
	appHeld appStage = iota
	appSignalled
	appKilled
)

// progress is the number of undelivered bytes, and when it last changed.
type progress struct {
	left  int
	since time.Time
}

func (s *shutdown) stop() {
	// The sidecar's own hook may come after the drain, and so may the app's.
	s.shutGate()
	s.noteOverstay()
	s.condemn()
	s.freeApp()
	if !s.now.Before(s.stall.signalAt) || s.app.gone() {
		s.signalApp()
	}
	if s.gone.IsZero() && s.appHasGone() {
		s.gone = s.now
	}
	overdue := s.elapsed() >= s.budget.Deadline
	if s.awaitsApp() {
		s.superviseApp(overdue)
	}

	s.waitingFor = s.stopWaitsFor()
	if s.waitingFor == forNothing || overdue && s.mustEnd() {
		s.end()
	} else if overdue && !s.reported && s.stage != appKilled {
		s.report(false)
	}
}

// answersForApp says whether the app's end is this shutdown's business. It is not when only the sidecar is stopping.
func (s *shutdown) answersForApp() bool {
	return !s.config.Sidecar || s.appHooked() || s.config.Watchdog && s.stall.Stall != nil && s.app.Killable || s.stage != appHeld
}

func (s *shutdown) awaitsApp() bool { return s.gone.IsZero() && s.answersForApp() }

// freeApp keeps what never ends from taking the time that is kept for the app's own clean-up.
func (s *shutdown) freeApp() {
	// Under an assumed grace period nobody knows that its time is short.
	due := s.elapsed() >= s.budget.Deadline-s.budget.StopTimeout && !s.budget.GraceAssumed || s.restarting()
	if due && !s.freed && s.awaitsApp() {
		s.traffic.CutEndless()
		s.freed = true
	}
}

func (s *shutdown) signalApp() {
	s.releaseHooks()
	if s.stage != appHeld || !s.answersForApp() {
		return
	}
	s.stage = appSignalled
	if !s.appHooked() && !s.app.gone() {
		s.config.App.Stop()
	}
}

func (s *shutdown) appHasGone() bool {
	if !s.app.gone() && (s.app.Presence == Unseen || s.appMayBeStaying()) {
		return s.exiting() || s.now.Sub(s.pauses.Discount(s.drained.at)) >= s.budget.StopTimeout
	}
	return s.app.gone()
}

// appMayBeStaying says whether the hook may have been for another container's restart.
func (s *shutdown) appMayBeStaying() bool {
	return s.config.SharedHook && !s.exiting() && s.stall.Stall == nil
}

func (s *shutdown) superviseApp(overdue bool) {
	if !s.app.Killable || s.stage == appKilled || s.appMayBeStaying() {
		return
	}
	s.judge()
	s.condemn()
	if s.stall.Stall != nil && !s.now.Before(s.stall.killAt) || overdue && !s.budget.GraceAssumed {
		s.log.Warn("killing the app")
		s.traffic.Cut()
		s.config.App.Kill()
		s.stage, s.killed = appKilled, s.now
	}
}

func (s *shutdown) stopWaitsFor() wait {
	switch {
	case s.awaitsApp():
		return forApp
	case !s.exiting() && s.app.Presence == Refusing && s.load.InFlight > 0:
		return forRequests
	case !s.exiting():
		return forNothing
	case s.expectsAppHook() && s.now.Sub(s.pauses.Discount(s.began)) < s.hookPatience():
		return forAppHook
	}
	stuck := s.deliveryIsStuck()
	switch {
	case s.load.InFlight+s.load.Streams+s.load.Closing > 0 && s.app.Presence != Exited && s.stall.Stall == nil && !s.hurried:
		return forRequests
	case s.load.InFlight+s.load.Streams+s.load.Undelivered > 0 && !stuck:
		return forDelivery
	default:
		return forNothing
	}
}

func (s *shutdown) expectsAppHook() bool {
	return s.config.Sidecar && !s.appHooked() && !s.budget.knative
}

func (s *shutdown) hookPatience() time.Duration {
	if s.app.gone() {
		return hookPatience / 5
	}
	return hookPatience
}

func (s *shutdown) deliveryIsStuck() bool {
	if d := s.delivery; d.since.IsZero() || s.load.Undelivered != d.left || s.load.LastResponse.After(d.since) || s.load.Receiving && s.awaitsSlowClients() {
		s.delivery = progress{s.load.Undelivered, s.now}
	}
	return s.now.Sub(s.pauses.Discount(s.delivery.since)) >= deliveryPatience
}

// awaitsSlowClients says whether a client that takes nothing at present may keep the pod. A slow reader's TCP
// asks for more only now and then. But a broken app's replacement must not wait for it, and there
// the pod's network stays, so that the kernel goes on delivering.
func (s *shutdown) awaitsSlowClients() bool {
	broken := s.cause == TriggerAppExit || s.stall.Stall != nil || s.restarting()
	return !broken && !s.hurried && s.elapsed() < s.budget.Deadline
}

// mustEnd says whether a shutdown that is past its deadline ends now, or is left to the kubelet.
func (s *shutdown) mustEnd() bool {
	switch {
	case s.stage == appKilled:
		// Leave a moment to collect the exit code.
		return !s.gone.IsZero() || s.now.Sub(s.killed) >= (s.budget.Grace-s.budget.Deadline)/2
	case !s.exiting():
		// Nobody stopped the app after its hook, or its restart was too quick to see.
		return s.elapsed() >= s.budget.Grace+kubeletOverrun
	case s.waitingFor == forApp:
		return false
	default:
		return !s.budget.GraceAssumed || s.cause == TriggerAppExit || s.cause == TriggerWatchdog
	}
}

// missedAppHook excuses an app that had gone before termination began, as a Job's has, unless it left traffic behind.
func (s *shutdown) missedAppHook() bool {
	if !s.expectsAppHook() || s.cause == TriggerWatchdog || s.appReported {
		return false
	}
	return s.gone.IsZero() || s.gone.Sub(s.began) > hookPatience/5 || s.began.Sub(s.load.LastArrival) < hookPatience || s.counters().Cut > 0
}

func (s *shutdown) end() {
	if s.exiting() && s.waitingFor == forRequests {
		// The exit is about to break them off. Doing so first shows whether their clients were still there.
		s.traffic.Cut()
	}
	s.waitingFor = forNothing
	s.releaseHooks()
	unhooked := s.missedAppHook()
	if unhooked {
		s.log.Warn("the app's preStop hook did not come, so nothing held back its stop signal; " +
			"unless only the sidecar is restarting, give the app's container a preStop hook on /prestop/app")
	}
	s.report(unhooked)
	if s.exiting() {
		s.enter(Stopped)
		return
	}
	// The next app's requests must not find their streams ended or their connections retired.
	s.shutdown, s.appReported = nil, s.app.gone()
	s.gate.set(gateOpen)
	if s.appMayBeStaying() && s.app.Presence == Running {
		// It is the same app, so what is known of its health still holds.
		s.enter(Serving)
		return
	}
	s.awaitNewApp()
}
