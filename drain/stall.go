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
)

// sentence is a verdict of deadlock, if there is one, and its timetable, once the app can be made to keep it.
type sentence struct {
	*Stall
	dumped           bool
	signalAt, killAt time.Time
}

// verdict returns the evidence of a stall, or nil. While the app may be serving, responses that cannot be seen are not silence.
func (l *Lifecycle) verdict() *Stall {
	if l.load.Unreadable != "" && l.phase != Stopping || l.pauses.JustEnded() {
		return nil
	}
	return l.config.Health.Stall(l.pauses.Discount(l.load.LastResponse))
}

func (s *shutdown) judge() {
	if s.stall.Stall != nil {
		return
	}
	if stall := s.verdict(); stall != nil && !s.excuses(stall) {
		s.stall.Stall = stall
		s.log.Error("the app has stalled", zap.String("evidence", s.stall.Evidence))
	}
}

// condemn sets the timetable for an app that has stalled.
func (s *shutdown) condemn() {
	if s.stall.Stall == nil || !s.stall.killAt.IsZero() || !s.answersForApp() || !s.app.Killable {
		return
	}
	s.askForStacks()
	s.stall.killAt = s.stall.signalAt.Add(killDelay)
}

// askForStacks also sets the time of the stop signal, which gives the app a moment to print them.
func (s *shutdown) askForStacks() {
	s.stall.signalAt = s.now
	if s.stall.dumped = s.config.App.Dump(); s.stall.dumped && s.stage == appHeld {
		s.stall.signalAt = s.now.Add(min(dumpTime, (s.budget.Deadline-s.elapsed())/2))
	}
}
