package inject

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	defaultStallSeconds = int(config.DefaultStallTimeout / time.Second)
	// The timeout also bounds a silent request, of which a hasty probe says nothing.
	leastStallSeconds = 10
)

// pointProbes hands the app's probes to shutdownproxy. The kubelet's period
// and thresholds stay on the probes, and go on deciding what a failure means.
func (in *injection) pointProbes() error {
	timeout := 1
	var headers []string
	periods := map[string]int{}
	// Readiness first, since it matters more where the two cannot both be taken.
	taken := map[string]manifest.Handler{}
	for _, role := range slices.Backward(manifest.ProbeRoles) {
		h, ok := in.app.Handler(role.Key)
		// Knative gives liveness the serving port whatever it says, and readiness if it says none.
		if in.Knative && (role.Key == manifest.LivenessKey || h.Port == 0) {
			h.Port = in.ServingPort()
		}
		clash := clashingHeader(headers, headerLines(h))
		switch {
		case !ok || !h.Portable() || in.watching && (h.Port == 0 || clash != ""):
			continue
		case h.Port == 0:
			return refuse(in.At(h.Get("port"), h.Value), fmt.Sprintf("the %s's port %q is neither a number nor a port of %s", role.Key, h.Get("port").Text(), in.app),
				"Correct it, since the kubelet cannot run this probe either.")
		case clash != "":
			return refuse(in.At(in.app.Get(manifest.ReadinessKey)), fmt.Sprintf("the two probes give the header %s different values, and shutdownproxy sends one set of headers with both", clash),
				"Give it one value, or drop it from one probe.")
		}
		taken[role.Key], headers, periods[role.Key] = h, append(headers, headerLines(h)...), period(in.app.Get(role.Key))
		timeout = max(timeout, in.app.Get(role.Key, "timeoutSeconds").IntOr(0))
	}
	for _, role := range manifest.ProbeRoles {
		if h, ok := taken[role.Key]; ok {
			in.flag(role.Name, in.probeTarget(h))
			in.followDrain(role, h)
		}
	}
	in.setPeriods(periods[manifest.LivenessKey], periods[manifest.ReadinessKey])
	if timeout > 1 {
		in.flag("probe-timeout", seconds(timeout))
	}
	for i, line := range headers {
		if slices.Index(headers, line) == i {
			in.flag("probe-header", line)
		}
	}
	if _, ok := taken[manifest.LivenessKey]; ok {
		in.setStallTimeout()
	}
	if in.Knative {
		in.noteStarvation()
		in.followServingPort()
		return nil
	}
	in.keepProbesOnApp()
	in.outlastSidecarRestarts()
	if in.app.Get(manifest.ReadinessKey).Len() == 0 && len(in.relays)+len(in.watched) > 0 {
		// Without one, the pod would stay ready through a drain, and a rollout would go on even if the relay could not reach the app.
		in.journal.addHandler("app/"+manifest.ReadinessKey, in.readyProbe())
	}
	return nil
}

// followDrain points a probe at the admin port, unless it is better left on the app. A sidecar then has a readiness probe of its own.
func (in *injection) followDrain(role manifest.ProbeRole, h manifest.Handler) {
	liveness, sidecar := role.Key == manifest.LivenessKey, in.form != FormWrapper
	balancer, _ := in.balancer()
	switch {
	case in.Knative:
	// The sidecar's failure must not restart a healthy app.
	case liveness && in.watching:
	// A probe cannot change its kind under server-side apply, where another manager's handler would stay beside ours.
	case h.Kind == "tcpSocket" && (sidecar || liveness):
	// These balancers copy their health check from the probe.
	case !liveness && sidecar && in.watching && (balancer.Name == "gke" || balancer.Name == "azure"):
	default:
		in.pointAtAdmin(role, h)
	}
}

// period is a probe's, in seconds.
func period(probe *yamldoc.Value) int { return cmp.Or(probe.Get("periodSeconds").IntOr(0), 10) }

// setPeriods keeps shutdownproxy from asking the app more often than the kubelet did. A period of 0 is a probe that it does not take.
func (in *injection) setPeriods(liveness, readiness int) {
	// A relay checks its upstream in any case.
	if in.extra.Has("probe-period") || liveness+readiness+len(in.relays) == 0 {
		return
	}
	if readiness = cmp.Or(readiness, period(in.app.Get(manifest.ReadinessKey))); readiness > 1 {
		in.flag("probe-period", seconds(readiness))
	}
	if liveness != 0 && liveness != readiness {
		in.flag("liveness-period", seconds(liveness))
	}
}

func (in *injection) readyProbe() *yamldoc.Value {
	return in.adminProbe("/readyz").Set("periodSeconds", yamldoc.Int(2))
}

// probeTarget is the value of --liveness or --readiness that probes as h did.
func (in *injection) probeTarget(h manifest.Handler) string {
	address := config.Address{Port: in.upstreamOf(h.Port)}.String()
	scheme := strings.ToLower(cmp.Or(h.Get("scheme").Text(), "http"))
	switch {
	case h.Kind == "tcpSocket":
		return "tcp://" + address
	case h.Kind == "grpc":
		return strings.TrimSuffix("grpc://"+address+"/"+h.Get("service").Text(), "/")
	case scheme == "http" && len(in.relays) > 0 && in.relays[0].port == h.Port:
		return h.Target()
	default:
		return scheme + "://" + address + h.Target()
	}
}

func (in *injection) pointAtAdmin(role manifest.ProbeRole, h manifest.Handler) {
	// Starting from a copy keeps the difference in the text small.
	kind, v := "httpGet", h.Clone().Set("port", yamldoc.Int(in.admin))
	if h.Kind == "grpc" {
		kind = h.Kind
		v.Set("service", yamldoc.String(role.Name))
	} else {
		v.Set("path", yamldoc.String(role.Path))
	}
	if strings.EqualFold(v.Get("scheme").Text(), "HTTPS") {
		v.Set("scheme", yamldoc.String("HTTP"))
	}
	in.journal.repoint(location("app").child(role.Key), h, kind, v)
}

func headerLines(h manifest.Handler) []string {
	var lines []string
	for _, header := range h.Get("httpHeaders").Items() {
		lines = append(lines, http.CanonicalHeaderKey(header.Get("name").Text())+": "+header.Get("value").Text())
	}
	return lines
}

// clashingHeader returns a name that two probes give different values, since --probe-header goes with both.
func clashingHeader(earlier, lines []string) string {
	for _, line := range lines {
		name, _, _ := strings.Cut(line, ":")
		if !slices.Contains(earlier, line) && slices.ContainsFunc(earlier, func(other string) bool { return strings.HasPrefix(other, name+":") }) {
			return name
		}
	}
	return ""
}

// setStallTimeout keeps the stall rule, which --liveness turns on, from killing an app sooner than its pod did.
func (in *injection) setStallTimeout() {
	if in.extra.Has("stall-timeout") {
		return
	}
	probe := in.app.Get(manifest.LivenessKey)
	threshold := cmp.Or(probe.Get("failureThreshold").IntOr(0), 3)
	tolerated := threshold * period(probe)
	if in.Knative {
		// Here the grace is the request timeout, and sitting it out is the fault to be cured. The probe says how long a silence is too long.
		tolerated = max(tolerated, threshold*probe.Get("timeoutSeconds").IntOr(0), leastStallSeconds)
		in.flag("stall-timeout", seconds(tolerated))
		in.note(probe, "an app that fails this probe and sends nothing for %d s is now killed; if a request can be silent for longer, add -- --stall-timeout", tolerated)
		return
	}
	if allowed := tolerated + in.Grace(); allowed > defaultStallSeconds {
		in.flag("stall-timeout", seconds(allowed))
	}
}

// restartsSeconds covers a sidecar's first three restarts, which the kubelet delays by 0, 10 and 20 s, and its starts.
const restartsSeconds = 40

// outlastSidecarRestarts keeps a sidecar's crash from failing the liveness probe that it answers for the app.
func (in *injection) outlastSidecarRestarts() {
	probe := in.app.Get(manifest.LivenessKey)
	if h, ok := in.app.Handler(manifest.LivenessKey); !ok || h.Port != in.admin || in.form == FormWrapper {
		return
	}
	// The first failure can come at once.
	if needed := 1 + (restartsSeconds+period(probe)-1)/period(probe); needed > cmp.Or(probe.Get("failureThreshold").IntOr(0), 3) {
		in.journal.set("app/"+manifest.LivenessKey+"/failureThreshold", yamldoc.Int(needed))
	}
}

// keepProbesOnApp is for those that have not gone to the admin port. A sidecar's traffic port is open
// all along, so it would pass a TCP probe while the app is down, and fail any while the sidecar is.
func (in *injection) keepProbesOnApp() {
	for _, key := range []string{manifest.StartupKey, manifest.LivenessKey, manifest.ReadinessKey} {
		h, ok := in.app.Handler(key)
		if !ok || !slices.ContainsFunc(in.relays, func(r relay) bool { return r.port == h.Port }) {
			continue
		}
		if upstream := in.upstreamOf(h.Port); h.Get("port").IntOr(0) != upstream {
			in.journal.set(location("app").child(key).child(h.Kind).child("port"), yamldoc.Int(upstream))
		}
	}
}

// noteStarvation is for an app with the least weight that a cgroup can have, beside a queue-proxy that requests 25m.
// Adding a request would change where its pods fit, and override the installation's default.
func (in *injection) noteStarvation() {
	if request, _ := resourcesOf(in.app.Value, "cpu"); request == 0 && len(in.relays) > 0 && in.app.Get(manifest.LivenessKey).Len() > 0 {
		in.note(in.app.Value, "it requests no CPU, so on a busy node queue-proxy starves it, the sooner for the relay's work, and its liveness probe times out; request 100m or more")
	}
}

// followServingPort keeps a Knative app's probes on the serving port, as Knative demands. The relay answers them there.
func (in *injection) followServingPort() {
	for field, h := range in.app.Handlers {
		if number, ok := h.Get("port").Int(); ok && len(in.relays) > 0 && number == in.relays[0].port {
			in.journal.set(location("app").child(field).child(h.Kind).child("port"), yamldoc.Int(in.relays[0].listen))
		}
	}
}

func (in *injection) adminProbe(path string) *yamldoc.Value {
	return yamldoc.Map().Set("httpGet", yamldoc.Map().Set("path", yamldoc.String(path)).Set("port", yamldoc.Int(in.admin)))
}

func seconds(n int) string { return fmt.Sprintf("%ds", n) }
