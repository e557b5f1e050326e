package drain

import "time"

// planPoll chooses the wait before the next poll of a pod that is not stopping. Only an idle pod's long wait
// can be cut short, and a short one always follows, so no number of wake-ups makes polls much more frequent.
func (l *Lifecycle) planPoll(woken bool) (interval time.Duration, wake <-chan struct{}) {
	select {
	case <-l.config.Wake:
		woken = true
	default:
	}
	switch {
	case l.phase != Serving:
		return startingPoll, nil
	case woken || !l.isIdle():
		return servingPoll, nil
	default:
		return max(servingPoll, l.config.IdlePoll), l.config.Wake
	}
}

// isIdle says whether a serving pod can be polled less often. A pause of this process goes unnoticed
// in a long wait, so a pod is not idle while a silence or a run of failed probes is still being timed.
func (l *Lifecycle) isIdle() bool {
	if failingSince, _ := l.config.Health.Failing(); l.load.InFlight > 0 || l.config.Watchdog && !failingSince.IsZero() {
		return false
	}
	quiet := max(maxQuiet, valueOr(l.config.Budget.quiet, 0))
	return l.pauses.Since(l.load.LastArrival) > quiet && l.pauses.Since(l.load.LastCompletion) > quiet
}
