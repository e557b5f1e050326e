package drain

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// drainResult is how things stood when the drain ended.
type drainResult struct {
	at   time.Time
	load Load
	// unfinished is what the drain was still waiting for at its limit.
	unfinished wait
	// appLeftEarly means that the app ended before it was asked to.
	appLeftEarly bool
	// livenessFailed means that the app was failing its liveness probe.
	livenessFailed bool
}

// awaitTraffic returns when there is nothing more to wait for with the gate as it is, or at the drain limit.
func (s *shutdown) awaitTraffic(ctx context.Context) {
	for ; ctx.Err() == nil; s.poll(ctx) {
		s.notePort()
		s.noteOverstay()
		if !s.pod.app.gone() {
			s.checkForStall()
			s.checkForRestart()
		}
		// A failing app, or one that has closed its port, is to get no new request. It may still finish what it has.
		if s.drainIsCutShort() || s.pod.gate.state == gateOpen && (s.restarting() || s.pod.app.Presence == Refusing) {
			return
		}
		s.endStreamsEarlyIfDue()
		s.endStreamsIfDue()
		if s.waitingFor = s.drainWaitsFor(); s.waitingFor == forNothing {
			return
		}
		if s.elapsed() >= s.budget.DrainLimit {
			if s.drained.unfinished == forNothing {
				s.drained.unfinished = s.waitingFor
			}
			return
		}
	}
}

// drainIsCutShort says whether waiting can do no more good.
func (s *shutdown) drainIsCutShort() bool {
	app := s.pod.app
	return app.Presence == Exited || app.gone() && s.pod.load.Unreadable != "" || s.stall.evidence != nil || s.hurried || s.restartIsDue()
}

func (s *shutdown) drainWaitsFor() wait {
	switch load, traffic := s.pod.load, s.arrivalsWaitFor(); {
	case load.Unreadable != "":
		return forUnreadable
	case traffic != forNothing:
		return traffic
	case load.InFlight > 0:
		return forRequests
	case load.Streams > 0 && s.streamsProlongDrain():
		return forStreams
	// Unclear connections are left to a failing app, and an HTTP/2 connection with a stream on it never finishes closing.
	case load.Unclear > 0 && !s.restarting(), load.Closing > 0 && load.Streams == 0:
		return forConnections
	default:
		return forNothing
	}
}

// arrivalsWaitFor is forNothing once traffic has stopped, or has been shut out.
func (s *shutdown) arrivalsWaitFor() wait {
	switch {
	case s.pod.gate.state != gateOpen:
		return forNothing
	case s.elapsed() < s.budget.MinWait:
		return forMinWait
	case s.pod.load.Arriving || !s.isQuiet():
		return forQuiet
	default:
		return forNothing
	}
}

// isQuiet says whether the silence since the last request is long enough to mean that no more will come.
func (s *shutdown) isQuiet() bool {
	pod, last := s.pod, s.pod.load.LastArrival
	// queue-proxy may hold a queue behind the request that has just completed.
	if s.budget.knative && pod.load.LastCompletion.After(last) {
		last = pod.load.LastCompletion
	}
	silence := max(0, pod.pauses.Since(last))
	return !pod.pauses.JustEnded() && (last.IsZero() || silence >= valueOr(s.budget.quiet, pod.arrivals.quietPeriod()))
}

func (s *shutdown) endDrain() {
	pod := s.pod
	s.drained.at, s.drained.load = pod.now, pod.load
	// Thin traffic can ask for a longer silence than the budget has. If nothing came, it was the requests that mattered.
	if s.drained.unfinished == forQuiet && pod.load.InFlight > 0 && pod.load.LastArrival.Before(s.began) && !pod.load.Arriving {
		s.drained.unfinished = forRequests
	}
	// An app that completed a request after closing its port had not ended.
	ended := pod.app.Presence == Exited || pod.app.gone() && !pod.load.LastCompletion.After(s.appStop.portClosed)
	s.drained.appLeftEarly = ended && !s.appStop.signalled() && !s.stall.dumped
	failingSince, _ := pod.config.Health.Failing()
	s.drained.livenessFailed = !failingSince.IsZero()
	if s.budget.endsStreamsEarly {
		pod.traffic.EndStreams(0)
	}
	pod.enter(Stopping, zap.Int("in_flight", pod.load.InFlight), zap.Int("streams", pod.load.Streams))
}
