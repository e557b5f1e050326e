package drain

import (
	"time"

	"go.uber.org/zap"
)

const (
	// Streams that are ended early are gone this long before the drain limit, so that the app hears of it before its signal.
	streamMargin = 250 * time.Millisecond
	// Streams get this long to reach the end of a message, before what is left is broken off.
	streamCutDelay = 250 * time.Millisecond
	// A failing app gets this long after its signal to close its own streams. Waiting for them prolongs the failure.
	restartStreamTimeout = time.Second
)

// streamsEnding is how far we have gone in ending streams in the app's place.
type streamsEnding struct {
	// began is zero until they are ended early and gradually, and hurried until they are all ended at once.
	began, hurried time.Time
	// cut is set once whatever may never end has been broken off.
	cut bool
}

// streamsProlongDrain says whether open streams keep the app from being signalled.
func (s *shutdown) streamsProlongDrain() bool {
	return !s.restarting() && s.elapsed() < s.budget.StreamLimit
}

// endStreamsEarlyIfDue is for users who set --stream-grace or --stream-spread.
func (s *shutdown) endStreamsEarlyIfDue() {
	b := s.budget
	if !b.endsStreamsEarly || !s.streams.began.IsZero() || s.pod.load.Streams == 0 {
		return
	}
	left, margin := b.DrainLimit-s.elapsed(), min(streamMargin, b.DrainLimit/20)
	// On Knative routing has moved already: what still arrives was queued, and queue-proxy will not wait for that to end.
	trafficStopped := s.arrivalsWaitFor() == forNothing || b.knative
	if left <= max(b.StreamSpread, margin) || trafficStopped && s.elapsed() >= b.StreamGrace {
		spread := max(0, min(b.StreamSpread, left-margin))
		s.pod.log.Info("ending streams", zap.Int("streams", s.pod.load.Streams), zap.Duration("spread", spread))
		s.pod.traffic.EndStreams(spread)
		s.streams.began = s.pod.now
	}
}

// endStreamsIfDue ends the streams that the app has left open, so that an app that waits for them can still clean up.
func (s *shutdown) endStreamsIfDue() {
	restartIsStuck := s.restarting() && s.appStop.signalled() && s.pod.now.Sub(s.appStop.signalledAt) >= restartStreamTimeout
	// Under an assumed grace period nobody knows that time is short, but queue-proxy leaves at a fixed time.
	timeIsShort := s.elapsed() >= s.budget.StreamEnd && (!s.budget.GraceAssumed || s.budget.knative)
	if timeIsShort || restartIsStuck || s.leavesAppBehind() {
		s.endStreams()
	}
}

func (s *shutdown) endStreams() {
	if !s.streams.hurried.IsZero() {
		return
	}
	if open := s.pod.load.Streams; open > 0 {
		s.pod.log.Info("ending the streams that the app has left open", zap.Int("streams", open))
	}
	s.pod.traffic.EndStreams(0)
	s.streams.hurried = s.pod.now
}

// cutEndlessIfDue breaks off the answers of unknown length, and the streams that could not be ended properly.
func (s *shutdown) cutEndlessIfDue() {
	b := s.budget
	due := b.Deadline - min(b.StopTimeout/2, cleanUpAfterStreams) + min(streamCutDelay, b.StopTimeout/8)
	if !s.streams.cut && !b.GraceAssumed && s.elapsed() >= due && s.awaitsApp() {
		s.pod.traffic.CutEndless()
		s.streams.cut = true
	}
}
