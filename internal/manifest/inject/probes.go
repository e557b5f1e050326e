package inject

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// These are in seconds.
const (
	defaultStallTimeout = int(config.DefaultStallTimeout / time.Second)
	// The stall timeout also bounds a silence in the app's clean-up or, on Knative, in a request. A hasty probe says nothing of those.
	leastSupervisedStall, leastKnativeStall = 5, 10
	// supervisedPeriod bounds how long a deadlock goes unnoticed.
	supervisedPeriod = 2
)

// probe is one of the app's, in the terms of shutdownproxy's flags.
type probe struct {
	target                     string
	headers                    []string
	period, timeout, threshold int
}

// allows is how long the probe may go on failing.
func (p probe) allows() int { return p.threshold * max(p.period, p.timeout) }

// readProbe returns false for a probe that the app does not have, or that shutdownproxy cannot make as the kubelet does.
func (p *planner) readProbe(key string) (probe, bool) {
	h, ok := p.app.Handler(key)
	// Knative gives liveness the serving port whatever it says, and readiness if it says none.
	if p.w.Knative && (key == manifest.LivenessKey || h.Port == 0) {
		h.Port = p.w.ServingPort()
	}
	setting := func(name string, byDefault int) int { return cmp.Or(p.app.Get(key, name).IntOr(0), byDefault) }
	found := probe{period: setting("periodSeconds", 10), timeout: setting("timeoutSeconds", 1), threshold: setting("failureThreshold", 3)}
	for _, header := range h.Get("httpHeaders").Items() {
		found.headers = append(found.headers, http.CanonicalHeaderKey(header.Get("name").Text())+": "+header.Get("value").Text())
	}
	r, _ := p.plan.relayOf(h.Port)
	switch address := (config.Address{Port: r.Upstream}).String(); {
	case h.Kind == "tcpSocket":
		found.target = "tcp://" + address
	case h.Kind == "grpc":
		found.target = strings.TrimSuffix("grpc://"+address+"/"+h.Get("service").Text(), "/")
	case schemeOf(h) == "http" && len(p.plan.Relays) > 0 && p.plan.Relays[0] == r:
		found.target = h.Target()
	default:
		found.target = schemeOf(h) + "://" + address + h.Target()
	}
	return found, ok && h.Portable() && h.Port != 0
}

func schemeOf(h manifest.Handler) string {
	return strings.ToLower(cmp.Or(h.Get("scheme").Text(), "http"))
}

// planProbes tells shutdownproxy of the app's probes, where it has a use for them. The kubelet goes on asking the app itself.
// A wrapper needs liveness to tell a restart from a deletion, and --supervise needs it to find a deadlock.
func (p *planner) planProbes() error {
	if p.plan.App == noApp {
		return nil
	}
	liveness, takesLiveness := p.readProbe(manifest.LivenessKey)
	readiness, takesReadiness := p.readProbe(manifest.ReadinessKey)
	if p.options.Supervise && !takesLiveness && !p.given.Has("liveness") {
		p.note(p.app.Value, "%s has no HTTP, TCP or gRPC liveness probe, so --supervise cannot find a deadlock; give it one", p.app)
	}
	takesLiveness = takesLiveness && (p.wraps() || p.judgesLiveness())
	// shutdownproxy has one timeout and one set of headers, and a relay answers for a probe that it is told of.
	takesReadiness = takesReadiness && p.wraps() && (!takesLiveness || readiness.timeout == liveness.timeout && slices.Equal(readiness.headers, liveness.headers))
	var taken probe
	if takesLiveness {
		taken = liveness
		p.flag("liveness", liveness.target)
	}
	if takesReadiness {
		taken = readiness
		p.flag("readiness", readiness.target)
	}
	// A relay checks its upstream in any case. Nothing should ask the app more often than the kubelet did.
	if takesReadiness || len(p.plan.Relays) > 0 {
		p.flag("probe-period", seconds(readiness.period))
	}
	if taken.timeout > 1 {
		p.flag("probe-timeout", seconds(taken.timeout))
	}
	for _, header := range taken.headers {
		p.flag("probe-header", header)
	}
	if takesLiveness {
		p.planStallRule(liveness)
	}
	return nil
}

// planStallRule never has an app killed for a failure that its own probe would have let pass.
func (p *planner) planStallRule(liveness probe) {
	allowed, period := liveness.allows(), liveness.period
	switch {
	case p.options.Supervise:
		allowed, period = max(allowed, leastSupervisedStall), min(period, supervisedPeriod)
		p.flag("watchdog", true)
		// The kubelet does not judge liveness until its delay and the startup probe have passed.
		delay := p.app.Get(manifest.LivenessKey, "initialDelaySeconds").IntOr(0)
		if startup, _ := p.readProbe(manifest.StartupKey); p.app.Get(manifest.StartupKey).Exists() {
			delay = max(delay, p.app.Get(manifest.StartupKey, "initialDelaySeconds").IntOr(0)+startup.allows())
		}
		if delay > 0 {
			p.flag("watchdog-delay", seconds(delay))
		}
	case p.w.Knative:
		// Here the grace period is the request timeout, and sitting it out is the fault to be cured.
		allowed = max(allowed, leastKnativeStall)
		if !p.given.Has("stall-timeout") {
			p.note(p.app.Get(manifest.LivenessKey), "an app that fails this probe and sends nothing for %d s is now killed; if a request can be silent for longer, add -- --stall-timeout", allowed)
		}
	default:
		allowed = max(allowed+p.w.Grace(), defaultStallTimeout)
	}
	if !p.given.Has("probe-period") {
		p.flag("liveness-period", seconds(period))
	}
	p.flag("stall-timeout", seconds(allowed))
}
