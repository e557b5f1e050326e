package agent

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
)

// An idle relay is polled only for what nothing announces: traffic that bypasses it, and a change of the app's user.
const idleRelayPoll = 10 * time.Second

// idlePoll is the time between polls of an idle pod. Neither the socket table nor Envoy can say that a request has come.
func (a *agent) idlePoll() time.Duration {
	switch {
	case a.EnvoyAdmin != "":
		return 0
	case a.watch != nil && a.captured == nil:
		return watch.ServingPace
	default:
		return idleRelayPoll
	}
}

// wake has an idle lifecycle poll at once.
func (a *agent) wake() {
	select {
	case a.wakeUps <- struct{}{}:
	default:
	}
}
