package drain

import (
	"context"
	"time"
)

const (
	// A client that does not answer for this long has gone.
	deliveryTimeout = 5 * time.Second
	// By this long after the grace period the kubelet has killed any app that it meant to stop.
	kubeletOverrun = 3 * time.Second
)

// appStop has the times of the steps that take the app to its end. Each is zero until its step has happened.
type appStop struct {
	signalledAt, killedAt, goneAt time.Time
	// portClosed is since when the app has been refusing connections.
	portClosed time.Time
}

func (a appStop) signalled() bool { return !a.signalledAt.IsZero() }
func (a appStop) killed() bool    { return !a.killedAt.IsZero() }

// delivery is the number of bytes that clients have yet to acknowledge, and when that last showed progress.
type delivery struct {
	left       int
	progressed time.Time
}

// stopApp signals the app, and returns when it has gone and its responses have arrived, or when time is up.
// It is one loop, because the sidecar's own hook and the app's may each come at any moment of it.
func (s *shutdown) stopApp(ctx context.Context) {
	for ; ctx.Err() == nil; s.poll(ctx) {
		s.shutGate()
		s.noteOverstay()

		s.planKill()
		s.signalAppIfDue()
		s.noteAppsEnd()
		s.endStreamsIfDue()
		s.cutEndlessIfDue()
		if s.mayKillApp() {
			s.checkForStall()
			s.planKill()
			s.killAppIfDue()
		}

		s.noteDelivery()
		s.waitingFor = s.stopWaitsFor()
		overdue := s.elapsed() >= s.budget.Deadline
		if s.waitingFor == forNothing || overdue && s.givesUp() {
			return
		}
		if overdue && !s.reported && !s.appStop.killed() {
			// The kubelet is about to kill us.
			s.report(s.counters(), false)
		}
	}
}

// signalAppIfDue sends the stop signal, or releases the hook so that the kubelet does.
func (s *shutdown) signalAppIfDue() {
	pod := s.pod
	if pod.now.Before(s.stall.signalAt) && !pod.app.gone() {
		return
	}
	s.releaseHooks()
	if s.appStop.signalled() || !s.stopsApp() {
		return
	}
	s.appStop.signalledAt = pod.now
	if !s.triggers.appHook && !pod.app.gone() {
		pod.config.App.Stop()
	}
}

func (s *shutdown) mayKillApp() bool {
	return s.stopsApp() && s.appStop.goneAt.IsZero() && s.pod.app.Killable && !s.appStop.killed() && !s.appMayBeStaying()
}

func (s *shutdown) killAppIfDue() {
	stalled := s.stall.evidence != nil && !s.pod.now.Before(s.stall.killAt)
	if stalled || s.elapsed() >= s.budget.Deadline && !s.budget.GraceAssumed {
		s.pod.log.Warn("killing the app")
		s.pod.traffic.Cut()
		s.pod.config.App.Kill()
		s.appStop.killedAt = s.pod.now
	}
}

// noteDelivery times the clients' acknowledgements, from the moment that the app is no longer waited for.
func (s *shutdown) noteDelivery() {
	load, d := s.pod.load, &s.delivery
	if d.progressed.IsZero() || s.awaitsApp() || load.Undelivered != d.left || load.LastResponse.After(d.progressed) || load.Receiving && s.awaitsSlowClients() {
		*d = delivery{load.Undelivered, s.pod.now}
	}
}

// awaitsSlowClients says whether a client that takes nothing at present may keep the pod. A slow reader's TCP
// asks for more only now and then. But a broken app's replacement must not wait for it, and there
// the pod's network stays, so that the kernel goes on delivering.
func (s *shutdown) awaitsSlowClients() bool {
	broken := s.triggers.first == TriggerAppExit || s.stall.evidence != nil || s.restarting()
	return !broken && !s.hurried && s.elapsed() < s.budget.Deadline
}

func (s *shutdown) stopWaitsFor() wait {
	load, app := s.pod.load, s.pod.app
	open := load.InFlight + load.Streams
	// An app that has closed its port is stopping, and will close its opaque connections itself.
	if app.gone() {
		open += load.Opaque
	}
	switch {
	case s.awaitsApp():
		return forApp
	case !s.triggers.exit && app.gone() && open > 0:
		return forRequests
	case !s.triggers.exit:
		return forNothing
	case s.appHookMayCome():
		return forAppHook
	case open+load.Closing > 0 && app.Presence != Exited && s.stall.evidence == nil && !s.hurried:
		return forRequests
	case open+load.Undelivered > 0 && s.pod.pauses.Since(s.delivery.progressed) < deliveryTimeout:
		return forDelivery
	default:
		return forNothing
	}
}

// givesUp says whether a shutdown that is past its deadline ends now. Otherwise it is left to the kubelet.
func (s *shutdown) givesUp() bool {
	switch {
	case s.appStop.killed():
		// Leave a moment to collect the exit code.
		return !s.appStop.goneAt.IsZero() || s.pod.now.Sub(s.appStop.killedAt) >= (s.budget.Grace-s.budget.Deadline)/2
	case !s.triggers.exit:
		// Nobody stopped the app after its hook, or its restart was too quick to see.
		return s.elapsed() >= s.budget.Grace+kubeletOverrun
	case s.waitingFor == forApp:
		return false
	default:
		return !s.budget.GraceAssumed || s.triggers.first == TriggerAppExit || s.triggers.first == TriggerWatchdog
	}
}
