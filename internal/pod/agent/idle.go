package agent

import (
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
)

// An idle relay is looked at only for what nothing announces: traffic that bypasses it, and a change of the app's user.
const idleRest = 10 * time.Second

// rest is how long an idle lifecycle may sleep. Neither the socket table nor Envoy can say that a request has come.
func (a *agent) rest() time.Duration {
	switch {
	case a.EnvoyAdmin != "":
		return 0
	case a.watch != nil:
		return watch.ServingPace
	default:
		return idleRest
	}
}

func (a *agent) stir() {
	select {
	case a.stirs <- struct{}{}:
	default:
	}
}
