package drain

import (
	"context"
	"time"
)

const (
	// From Knative 1.22, queue-proxy cuts WebSockets and h2c connections this long after it has let our stop signal come.
	queueProxyStays = 60 * time.Second
	// It is taken to leave this much sooner: the signal may be late, and a WebSocket's client has 5 s to answer.
	queueProxyMargin = 10 * time.Second
	// How long the drain of a hung app waits to hear whether the pod stays.
	podStaysTimeout = 500 * time.Millisecond
	// A deleted pod's replacement does not wait for it, so its app may sleep in its clean-up for this long, however short the stall timeout.
	deletedSleepLimit = time.Minute
)

// podStays says whether the platform has confirmed that only the app's container is being restarted.
func (s *shutdown) podStays() bool { return s.pod.config.PodStays != nil && s.pod.config.PodStays() }

// appHangs says whether the app's liveness probes time out.
func (s *shutdown) appHangs() bool {
	since, answered := s.pod.config.Health.Failing()
	return !since.IsZero() && !answered
}

// awaitWordOfRestart keeps the drain of a hung app, which may have nothing else to wait for, until the platform can have answered.
func (s *shutdown) awaitWordOfRestart(ctx context.Context) {
	for ctx.Err() == nil && s.pod.config.PodStays != nil && !s.podStays() && s.appHangs() &&
		s.elapsed() < min(podStaysTimeout, s.budget.DrainLimit) && !s.drainIsCutShort() {
		s.poll(ctx)
	}
}

// stopHungApp signals a hung app that is being restarted, and waits for it without leaving the phase Draining.
// The signal ends most such apps at once. For one that ignores it, the stall rule then need not start afresh.
func (s *shutdown) stopHungApp(ctx context.Context) {
	for ; ctx.Err() == nil && s.podStays() && s.appHangs(); s.poll(ctx) {
		if !s.pod.app.gone() {
			s.checkForStall()
		}
		if s.pod.app.gone() || s.stall.evidence != nil || s.hurried || s.elapsed() >= s.budget.DrainLimit {
			return
		}
		if s.stall.signalAt.IsZero() {
			s.askForStacks()
		}
		s.signalAppIfDue()
		s.endStreamsIfDue()
		s.waitingFor = forApp
	}
}

// isDeletedPodsSleep says whether a stall may be only a deleted pod's sleep after its stop signal.
func (s *shutdown) isDeletedPodsSleep(stall *Stall) bool {
	return s.pod.config.PodStays != nil && !s.podStays() && s.pod.phase == Stopping && stall.Seconds < deletedSleepLimit.Seconds()
}

// overstay is the state of a shutdown that has gone on until queue-proxy may leave.
type overstay struct {
	begun bool
	// endsOwed is how many requests and streams had ended or were open then, and arrivals how many had come.
	endsOwed, arrivals uint64
}

func (s *shutdown) noteOverstay() {
	if s.budget.knative && !s.overstay.begun && s.elapsed() >= queueProxyStays-queueProxyMargin {
		counters, load := s.pod.traffic.Counters(), s.pod.load
		s.overstay = overstay{true, counters.Served + counters.StreamsClosed + counters.StreamsEnded + uint64(load.InFlight+load.Streams), load.Arrivals}
	}
}

// lostToQueueProxy says whether a client may have been cut off in front of us. From here that looks as if it had left.
func (s *shutdown) lostToQueueProxy(c Counters) bool {
	o := s.overstay
	return o.begun && c.Served+c.StreamsClosed+c.StreamsEnded+c.Cut+c.StreamsCut < o.endsOwed+s.pod.load.Arrivals-o.arrivals
}
