package drain

import "time"

const (
	// Probes also time out on an app that is only busy, and may be being deleted. Kubernetes' default
	// probe takes twice this long to order a restart.
	timeoutsMeanRestart = 10 * time.Second
	// What requests in flight get before a failing app is signalled. They go on being relayed after.
	restartTimeout = 2 * time.Second
	// The same, where the platform has confirmed the restart. All of it is added to the outage.
	certainRestartTimeout = 100 * time.Millisecond
)

func (s *shutdown) restarting() bool { return !s.restartNoticed.IsZero() }

// checkForRestart recognises the kubelet's restart of an app that fails liveness. The pod stays, so no routing
// is on its way elsewhere, and every moment of waiting for that only prolongs the failure.
func (s *shutdown) checkForRestart() {
	switch {
	case s.restarting():
		return
	case s.podStays():
		s.pod.log.Warn("the pod is not being deleted, so this is a restart; not waiting for its traffic to stop")
	case s.probesShowRestart():
		s.pod.log.Warn("the app fails its liveness probe, so this is taken for a restart; not waiting for its traffic to stop")
	default:
		return
	}
	s.restartNoticed = s.pod.now
}

func (s *shutdown) probesShowRestart() bool {
	pod := s.pod
	since, answered := pod.config.Health.Failing()
	switch {
	// A sidecar is told to stop too when the pod goes, at about the same time as its app.
	case pod.config.Sidecar && (s.triggers.exit || s.elapsed() < hookTimeout):
		return false
	// An app may fail its probes because it has heard of the drain.
	case since.IsZero() || !since.Before(s.began):
		return false
	// One that answers nothing at all is left to the stall rule.
	case !answered && (pod.pauses.Since(since) < timeoutsMeanRestart || pod.now.Sub(pod.load.LastResponse) > timeoutsMeanRestart/2):
		return false
	default:
		// A wrapper cannot tell a restart from a deletion. While clients still get good answers, waiting for routing costs them nothing.
		return s.elapsed() >= s.budget.MinWait || pod.load.Erring || !pod.load.LastResponse.After(since)
	}
}

// restartIsDue says whether the requests that are in flight at a restart have had their time.
func (s *shutdown) restartIsDue() bool {
	waited := s.pod.now.Sub(s.restartNoticed)
	return s.restarting() && (waited >= restartTimeout || s.podStays() && (waited >= certainRestartTimeout || s.appHangs()))
}
