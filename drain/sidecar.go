package drain

import "time"

// A sidecar neither signals its app nor, as a rule, sees its process. This file has what it concludes from hooks, signals and ports.

const (
	// The kubelet calls a pod's hooks at about the same time; a sidecar must not exit between them.
	hookTimeout = time.Second
	// A Job's sidecar waits only this long, since an app that has gone will call no hook.
	hookTimeoutWithoutApp = hookTimeout / 5
	// A server that answers its stop signal by reloading, as uWSGI does, has its port open again within this time.
	reloadTime = 2 * time.Second
)

// stopsApp says whether this shutdown has the app signalled. It does not when only the sidecar is stopping.
func (s *shutdown) stopsApp() bool {
	config := s.pod.config
	return !config.Sidecar || s.triggers.appHook || s.appStop.signalled() || config.Watchdog && s.stall.evidence != nil && s.pod.app.Killable
}

// appIsUnheld says whether the app is signalled without waiting for us, as Knative has it beside a sidecar.
func (s *shutdown) appIsUnheld() bool {
	return s.pod.config.Sidecar && (s.pod.config.AppUnheld || s.budget.knative)
}

// awaitsApp says whether the shutdown has to last until the app has gone. An unheld app is
// not waited for after our own signal, because that comes sooner only if the app is staying.
func (s *shutdown) awaitsApp() bool {
	return s.appStop.goneAt.IsZero() && (s.stopsApp() || s.pod.config.AppUnheld && s.triggers.signalled.IsZero())
}

// appMayBeStaying says whether the hook may have been for another container's restart.
func (s *shutdown) appMayBeStaying() bool {
	return s.pod.config.SharedHook && !s.triggers.exit && s.stall.evidence == nil
}

// leavesAppBehind says whether the sidecar is about to exit while its app goes on.
func (s *shutdown) leavesAppBehind() bool {
	return s.pod.phase == Stopping && s.triggers.exit && !s.stopsApp() && !s.awaitsApp() && !s.appHookMayCome() && !s.pod.app.gone()
}

func (s *shutdown) expectsAppHook() bool {
	return s.pod.config.Sidecar && !s.triggers.appHook && !s.appIsUnheld()
}

func (s *shutdown) appHookMayCome() bool {
	timeout := hookTimeout
	if s.pod.app.gone() {
		timeout = hookTimeoutWithoutApp
	}
	return s.expectsAppHook() && s.pod.pauses.Since(s.began) < timeout
}

// missedAppHook excuses an app that had gone before termination began, as a Job's has, unless it left traffic behind.
func (s *shutdown) missedAppHook(counters Counters) bool {
	if !s.expectsAppHook() || s.triggers.first == TriggerWatchdog || s.pod.appReported {
		return false
	}
	hadGone := !s.appStop.goneAt.IsZero() && s.appStop.goneAt.Sub(s.began) <= hookTimeoutWithoutApp
	return !hadGone || s.began.Sub(s.pod.load.lastOfAnyArrival()) < hookTimeout || counters.Cut > 0
}

// notePort keeps the time since which the app's port has been closed.
func (s *shutdown) notePort() {
	switch {
	case !s.pod.app.gone():
		s.appStop.portClosed = time.Time{}
	case s.appStop.portClosed.IsZero():
		s.appStop.portClosed = s.pod.now
	}
}

// noteAppsEnd records when the app went, once that is certain enough.
func (s *shutdown) noteAppsEnd() {
	s.notePort()
	switch {
	case !s.appStop.goneAt.IsZero() || !s.appHasGone():
	case s.pod.app.gone() && s.appStop.portClosed.After(s.drained.at):
		s.appStop.goneAt = s.appStop.portClosed
	default:
		s.appStop.goneAt = s.pod.now
	}
}

func (s *shutdown) appHasGone() bool {
	pod, t := s.pod, s.triggers
	switch {
	case pod.app.Presence == Exited:
		return true
	// The kubelet signals an ordinary sidecar as soon as its hook returns, and a native one when the other containers have exited.
	case t.signalExpected && t.signalled.IsZero() && (s.stopsApp() || pod.config.AppUnheld):
		return false
	case pod.app.Presence == Refusing:
		// A port that closed on the app's signal may open again. When only the app restarts, that is the next app.
		mayReload := t.exit && s.appStop.signalled() && !s.drained.appLeftEarly && t.signalled.Before(s.appStop.portClosed)
		return !mayReload || pod.pauses.Since(s.appStop.portClosed) >= reloadTime || s.elapsed() >= s.budget.Deadline
	case pod.app.Presence == Unseen || s.appMayBeStaying():
		return t.exit || pod.pauses.Since(s.drained.at) >= s.budget.StopTimeout
	default:
		return false
	}
}
