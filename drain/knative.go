package drain

import "time"

const (
	// From Knative 1.22, queue-proxy cuts WebSockets and h2c connections this long after it has let our stop signal come.
	queueProxyStays = 60 * time.Second
	// It is taken to leave this much sooner: the signal may be late, and a WebSocket's client has 5 s to answer.
	queueProxyMargin = 10 * time.Second
	// What quick requests and streams get to end in a restart that is certain. All of it is added to the outage.
	certainRestartPatience = 100 * time.Millisecond
	// How long the drain of a hung app waits to hear that it is one.
	podStaysPatience = 500 * time.Millisecond
	// A deleted pod's replacement does not wait for it, so its app may sleep in its clean-up for this long, however short the stall timeout.
	deletedIdlePatience = time.Minute
)

// podStays says whether the platform has confirmed that only the app's container is being restarted.
func (s *shutdown) podStays() bool { return s.config.PodStays != nil && s.config.PodStays() }

// awaitsHungApp signals an app that is being restarted and does not answer its liveness probe, but stays in the drain.
// The signal ends most such apps at once. For one that ignores it, the stall rule then need not start afresh.
func (s *shutdown) awaitsHungApp() bool {
	health, knows := s.config.Health.(failingHealth)
	if !knows || s.config.PodStays == nil || s.elapsed() >= s.budget.DrainLimit {
		return false
	}
	if since, answered := health.Failing(); since.IsZero() || answered {
		return false
	}
	if !s.podStays() {
		return s.elapsed() < podStaysPatience
	}
	// The answer may have come within this step.
	s.noticeRestart()
	s.waitingFor = forApp
	if s.stall.signalAt.IsZero() {
		s.askForStacks()
	}
	if !s.now.Before(s.stall.signalAt) {
		s.signalApp()
	}
	return true
}

// excuses says whether a stall is only a deleted pod's sleep after its stop signal.
func (s *shutdown) excuses(stall *Stall) bool {
	return s.config.PodStays != nil && !s.podStays() && s.phase == Stopping && stall.Seconds < deletedIdlePatience.Seconds()
}

// overstay is the account of a drain that has gone on until queue-proxy may leave.
type overstay struct {
	begun bool
	// endsOwed is how many requests and streams had ended or were open then, and arrivals how many had come.
	endsOwed, arrivals uint64
}

func (s *shutdown) noteOverstay() {
	if s.budget.knative && !s.overstay.begun && s.elapsed() >= queueProxyStays-queueProxyMargin {
		counters := s.traffic.Counters()
		s.overstay = overstay{true, counters.Served + counters.StreamsClosed + uint64(s.load.InFlight+s.load.Streams), s.load.Arrivals}
	}
}

// lostToQueueProxy says whether a client may have been cut off in front of us. From here that looks as if it had left.
func (s *shutdown) lostToQueueProxy(counters Counters) bool {
	o := s.overstay
	return o.begun && counters.Served+counters.StreamsClosed+counters.Cut+counters.StreamsCut < o.endsOwed+s.load.Arrivals-o.arrivals
}
