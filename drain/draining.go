package drain

import (
	"cmp"
	"time"

	"go.uber.org/zap"
)

// The last stream is ended this long before the drain limit, so that the app hears of it before its signal.
const streamMargin = 250 * time.Millisecond

// draining is the state of the Draining phase.
type draining struct {
	// hurried skips what is left of the drain.
	hurried bool
	streams streamState
	// refused is when the app's port was first found closed.
	refused time.Time
	// restartNoticed is when this was found to be the restart of a failing app.
	restartNoticed time.Time
	// arrivingFrom names the peers of the watched traffic that was still arriving when the gate was shut.
	arrivingFrom string
	calms        calms
	overstay     overstay
	// drained is zero until the phase is over.
	drained drainEnd
}

type streamState int

const (
	streamsGoOn streamState = iota
	streamsEnded
	// streamsEndedLast means that they were all that had kept the drain going for long.
	streamsEndedLast
)

// drainEnd is how things stood when the drain ended.
type drainEnd struct {
	at time.Time
	// limitReachedBy is what it was still waiting for at its limit.
	limitReachedBy    wait
	unreadable, peers string
	// appWent means that the app ended before it was asked to.
	appWent bool
}

func (s *shutdown) drain() {
	if !s.app.gone() {
		s.judge()
		s.noticeRestart()
	}
	if s.app.Presence == Exited || s.app.gone() && s.load.Unreadable != "" || s.stall.Stall != nil || s.hurried {
		s.endDrain(forNothing)
		return
	}
	if s.awaitsHungApp() {
		return
	}
	if s.restartIsDue() {
		s.endDrain(forNothing)
		return
	}
	s.noteOverstay()
	// An app that has closed its port can take no more, but may still finish what it has.
	if s.app.Presence == Refusing && s.refused.IsZero() {
		s.refused = s.now
		s.shutGate()
	}
	s.followCalms()
	s.waitingFor = s.drainWaitsFor()
	if s.waitingFor == forNothing && s.gate.state == gateOpen {
		s.shutGate()
		s.endStreams(0)
		s.waitingFor = s.drainWaitsFor()
	}
	switch {
	case s.waitingFor != forNothing && (s.elapsed() < s.budget.DrainLimit || s.awaitsCalm()):
	case s.waitingFor == forQuiet && s.load.InFlight > 0 && s.load.LastArrival.Before(s.began):
		s.endDrain(forRequests)
	default:
		s.endDrain(s.waitingFor)
	}
}

// drainWaitsFor keeps the gate open for as long as anything is unfinished: the app has to stay
// for that anyway, so a late request costs nothing to serve.
func (s *shutdown) drainWaitsFor() wait {
	traffic := forNothing
	if s.gate.state == gateOpen {
		traffic = s.trafficWaitsFor()
	}
	s.endStreamsWhenDue(traffic == forNothing)
	switch {
	case s.load.Unreadable != "":
		return forUnreadable
	case traffic != forNothing:
		return traffic
	case s.load.InFlight > 0:
		return forRequests
	case s.load.Streams > 0:
		return forStreams
	case s.load.Closing+s.load.Unclear > 0:
		return forConnections
	default:
		return forNothing
	}
}

func (s *shutdown) trafficWaitsFor() wait {
	if s.elapsed() < s.budget.MinWait {
		return forMinWait
	}
	if !s.isQuiet() || s.load.Arriving {
		return forQuiet
	}
	return forNothing
}

func (s *shutdown) isQuiet() bool {
	last := s.load.LastArrival
	// queue-proxy may hold a queue behind the request that has just completed.
	if s.budget.knative && s.load.LastCompletion.After(last) {
		last = s.load.LastCompletion
	}
	silence := max(0, s.seen().Sub(s.pauses.Discount(last)))
	return !s.pauses.JustEnded() && (last.IsZero() || silence >= valueOr(s.budget.quiet, s.rhythm.quietPeriod()))
}

// seen is up to when the traffic is known.
func (s *shutdown) seen() time.Time { return cmp.Or(s.load.AsOf, s.now) }

func (s *shutdown) endStreamsWhenDue(trafficStopped bool) {
	if s.streams != streamsGoOn || s.load.Streams == 0 {
		return
	}
	left := s.budget.DrainLimit - s.elapsed()
	margin := min(streamMargin, s.budget.DrainLimit/20)
	// On Knative routing has moved already: what still arrives was queued, and queue-proxy will not wait for that to end.
	if left <= max(s.budget.StreamSpread, margin) || (trafficStopped || s.budget.knative) && s.elapsed() >= s.budget.StreamGrace {
		if trafficStopped && s.load.InFlight == 0 && s.elapsed() > s.budget.MinWait+maxQuiet {
			s.streams = streamsEndedLast
		}
		spread := max(0, min(s.budget.StreamSpread, left-margin))
		s.log.Info("ending streams", zap.Int("streams", s.load.Streams), zap.Duration("spread", spread))
		s.endStreams(spread)
	}
}

func (s *shutdown) endStreams(spread time.Duration) {
	s.streams = max(s.streams, streamsEnded)
	s.traffic.EndStreams(spread)
}

func (s *shutdown) endDrain(limitReachedBy wait) {
	s.shutGate()
	s.endStreams(0)
	s.drained = drainEnd{
		at: s.now, limitReachedBy: limitReachedBy, unreadable: s.load.Unreadable, peers: s.load.Peers,
		// An app that completed a request after closing its port had not ended.
		appWent: s.stage == appHeld && !s.stall.dumped && (s.app.Presence == Exited || s.app.gone() && (s.refused.IsZero() || !s.load.LastCompletion.After(s.refused))),
	}
	s.enter(Stopping, zap.Int("in_flight", s.load.InFlight))
}
