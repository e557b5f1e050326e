package drain

import (
	"time"

	"go.uber.org/zap"
)

const (
	// A stop signal right behind the dump signal can end the app before it has printed its stacks.
	dumpTime = 500 * time.Millisecond
	// What the kubelet gives an app that has overrun its grace period.
	killDelay = 2 * time.Second
	// An app that was only waiting for its streams shows signs of life within this long of their end.
	wakeTime = time.Second
)

// stallState is the evidence of a deadlock, if there is any, and the plan for killing the app.
type stallState struct {
	evidence *Stall
	// dumped means that the app has been asked for its stacks.
	dumped           bool
	signalAt, killAt time.Time
}

// stallEvidence returns nil unless the app has stalled. While the app may be serving, responses that cannot be seen are not silence.
func (l *Lifecycle) stallEvidence() *Stall {
	if l.load.Unreadable != "" && l.phase != Stopping || l.pauses.JustEnded() {
		return nil
	}
	return l.config.Health.Stall(l.pauses.Discount(l.load.LastResponse))
}

func (s *shutdown) checkForStall() {
	if s.stall.evidence != nil {
		return
	}
	evidence, stopping := s.pod.stallEvidence(), s.pod.phase == Stopping
	switch {
	case evidence == nil || s.isDeletedPodsSleep(evidence):
	// A graceful app that waits for its streams to end does nothing either.
	case stopping && s.pod.load.Streams > 0 && s.streams.hurried.IsZero():
		s.endStreams()
	case stopping && s.pod.pauses.Since(s.streams.hurried) < wakeTime:
	default:
		s.stall.evidence = evidence
		s.pod.log.Error("the app has stalled", zap.String("evidence", evidence.Evidence))
	}
}

// planKill sets the timetable for an app that has stalled, once it can be killed.
func (s *shutdown) planKill() {
	if s.stall.evidence == nil || !s.stall.killAt.IsZero() || !s.stopsApp() || !s.pod.app.Killable {
		return
	}
	s.askForStacks()
	s.stall.killAt = s.stall.signalAt.Add(killDelay)
}

// askForStacks also sets the time of the stop signal, which gives the app a moment to print them.
func (s *shutdown) askForStacks() {
	s.stall.signalAt = s.pod.now
	if s.stall.dumped = s.pod.config.App.Dump(); s.stall.dumped && !s.appStop.signalled() {
		s.stall.signalAt = s.pod.now.Add(min(dumpTime, (s.budget.Deadline-s.elapsed())/2))
	}
}
