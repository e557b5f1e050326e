package drain

import (
	"time"

	"go.uber.org/zap"
)

const (
	// Probes also time out on an app that is only busy, and may be being deleted. Kubernetes' default
	// probe takes twice this long to order a restart.
	timeoutsPatience = 10 * time.Second
	// What requests in flight get before a failing app is signalled. They go on being relayed after.
	restartPatience = 2 * time.Second
)

// failingHealth is a [Health] that knows since when the app has failed its liveness probe, and
// whether it did so by answering.
type failingHealth interface {
	Failing() (since time.Time, answered bool)
}

// noticeRestart recognises the kubelet's restart of an app that fails liveness. The pod stays, so no routing
// is on its way elsewhere, and every moment of waiting for that only prolongs the failure.
func (s *shutdown) noticeRestart() {
	if !s.restarting() && s.podStays() {
		s.log.Warn("the pod is not being deleted, so this is a restart; not waiting for its traffic to stop")
		s.beginRestart()
	}
	health, knows := s.config.Health.(failingHealth)
	if !knows || s.restarting() {
		return
	}
	// A sidecar is told to stop too when the pod goes, at about the same time as its app.
	if s.config.Sidecar && (s.exiting() || s.elapsed() < hookPatience) {
		return
	}
	// An app may fail its probes because it has heard of the drain. One that answers nothing is left to the stall rule.
	since, answered := health.Failing()
	if since.IsZero() || !since.Before(s.began) ||
		!answered && (s.now.Sub(s.pauses.Discount(since)) < timeoutsPatience || s.now.Sub(s.load.LastResponse) > timeoutsPatience/2) {
		return
	}
	// A wrapper cannot tell a restart from a deletion. While clients still get good answers, waiting for routing costs them nothing.
	if s.elapsed() < s.budget.MinWait && !s.load.Erring && s.load.LastResponse.After(since) {
		return
	}
	s.log.Warn("the app fails its liveness probe, so this is taken for a restart; not waiting for its traffic to stop", zap.Time("failing_since", since))
	s.beginRestart()
}

func (s *shutdown) beginRestart() {
	s.restartNoticed = s.now
	s.shutGate()
	s.endStreams(0)
}

func (s *shutdown) restarting() bool { return !s.restartNoticed.IsZero() }

// restartIsDue says whether requests in flight have had their time.
func (s *shutdown) restartIsDue() bool {
	patience := restartPatience
	if s.podStays() {
		patience = certainRestartPatience
	}
	return s.restarting() && s.now.Sub(s.restartNoticed) >= patience
}

// leftTrafficBehind says whether clients were still coming to a port that a restart has closed.
func (s *shutdown) leftTrafficBehind() bool {
	return s.restarting() && s.exiting() && s.restartNoticed.Sub(s.load.LastArrival) < maxQuiet
}
