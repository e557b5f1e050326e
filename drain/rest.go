package drain

// takeStir says whether anything has asked for a look since the last one.
func (l *Lifecycle) takeStir() bool {
	select {
	case <-l.config.Stirs:
		return true
	default:
		return false
	}
}

// mayRest says whether time alone can change nothing. A pause of this process goes unnoticed
// in a rest, so none begins while a silence is still being timed.
func (l *Lifecycle) mayRest() bool {
	if l.phase != Serving || l.load.InFlight > 0 {
		return false
	}
	if health, knows := l.config.Health.(failingHealth); knows && l.config.Watchdog {
		if since, _ := health.Failing(); !since.IsZero() {
			return false
		}
	}
	quiet := maxQuiet
	if given := l.config.Budget.quiet; given != nil {
		quiet = max(quiet, *given)
	}
	return l.now.Sub(l.pauses.Discount(l.load.LastArrival)) > quiet && l.now.Sub(l.pauses.Discount(l.load.LastCompletion)) > quiet
}
