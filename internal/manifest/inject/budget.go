package inject

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

const (
	// drainAfterWait is the time that a drain gets beyond its minimum wait, for
	// requests to finish. It matches what shutdownproxy allows itself in a default pod, rounded up.
	drainAfterWait = 25
	// defaultMinWaitSeconds is shutdownproxy's own default for --min-wait.
	defaultMinWaitSeconds = 5
)

// setBudget raises the pod's grace period by the drain, and reserves what it was for the app.
func (in *injection) setBudget() error {
	grace := in.Grace()
	if in.Knative {
		if grace <= 0 {
			return refuse(in.At(in.Spec.Get("timeoutSeconds")),
				fmt.Sprintf("timeoutSeconds is the pod's grace period too, and queue-proxy's wait takes the first %d s of it, which leaves nothing to drain in", manifest.QueueProxyWait),
				fmt.Sprintf("Raise timeoutSeconds to %d more than the longest request.", manifest.QueueProxyWait))
		}
		in.flag("grace", seconds(grace))
		return nil
	}
	sleep := wholeSeconds(in.app.PreStopSleep())
	forApp := max(grace-in.shortestSleep(), 0)
	if forApp > 0 {
		in.flag("stop-timeout", seconds(forApp))
	}
	// The kubelet never let a sleep outlast the grace period.
	replaced, kept := min(sleep, grace), 0
	if in.app.PreStopActs() {
		replaced, kept = 0, sleep
		in.noteHook(kept)
	}
	wait, timing := in.raiseMinWait(in.setMinWait(replaced)), in.extra.Config.Timing
	in.drain = in.drainSeconds(wait)
	in.boundByNeighbours(wait, kept)
	longest := in.drain
	if timing.StopTimeout != nil && timing.MaxWait == nil { // what the app gives up goes to the drain
		longest += max(forApp-int(timing.StopTimeout.Seconds()), 0)
	}
	grace = max(forApp, given(timing.StopTimeout)) + in.drain
	in.holdNeighbours(kept+longest, kept+grace)
	in.journal.set("spec/"+manifest.GraceKey, yamldoc.Int(kept+grace))
	if own := in.app.Get(manifest.LivenessKey, manifest.GraceKey); own.Exists() && own.IntOr(0) < kept+grace {
		in.note(own, "raised from %s s, which would cut the drain of a restart short; -- --stall-timeout restarts a deadlocked app sooner", own.Text())
		in.journal.set("app/"+manifest.LivenessKey+"/"+manifest.GraceKey, yamldoc.Int(kept+grace))
	}
	in.flag("grace", seconds(grace))
	return nil
}

// balancer is the one that was named, or else the slowest that the manifests show, of which there is then evidence.
func (in *injection) balancer() (b manifest.Balancer, seen bool) {
	if b, seen = in.SlowestBalancer(); in.options.Balancer != "" {
		b = manifest.Balancer{Name: in.options.Balancer}
	}
	return b, seen
}

// setMinWait takes the user's wait, or else the longer of a balancer's and of the sleep that is replaced.
func (in *injection) setMinWait(sleep int) int {
	timing := in.extra.Config.Timing
	balancer, seen := in.balancer()
	if probe := in.app.Get(manifest.ReadinessKey); probe.Line() > 0 && (!in.watching || in.form == FormWrapper) {
		switch balancer.Name {
		case "gke":
			in.note(probe, "GKE's Ingress takes its health check from this probe only on the serving port, and otherwise asks for /; state healthCheck.requestPath in a BackendConfig")
		case "azure":
			in.note(probe, "Azure's Application Gateway copies its health check from this probe; state appgw.ingress.kubernetes.io/health-probe-path and -port on the Ingress")
		}
	}
	if timing.MinWait != nil {
		return given(timing.MinWait)
	}
	if timing.MaxWait != nil {
		sleep = min(sleep, int(timing.MaxWait.Seconds()))
	}
	wait := max(manifest.BalancerWaits[balancer.Name], sleep)
	if balancer.Evidence.Line > 0 {
		in.notes = append(in.notes, Note{balancer.Evidence, fmt.Sprintf("taken as --balancer %s, so %s waits at least %d s when it stops; --balancer none overrides that", balancer.Name, in.Workload, wait)})
	}
	// Stating the default beside a balancer tells check that it is meant.
	if wait > 0 || seen {
		in.flag("min-wait", seconds(cmp.Or(wait, defaultMinWaitSeconds)))
	}
	return max(wait, defaultMinWaitSeconds)
}

// raiseMinWait puts its flag after the user's, since the last one counts.
func (in *injection) raiseMinWait(wait int) int {
	least := in.options.LeastWait
	if limit := in.extra.Config.Timing.MaxWait; limit != nil {
		least = min(least, int(limit.Seconds()))
	}
	if least <= wait {
		return wait
	}
	in.options.Flags = append(slices.Clip(in.options.Flags), "--min-wait="+seconds(least))
	return least
}

func (in *injection) drainSeconds(wait int) int {
	timing := in.extra.Config.Timing
	if timing.MaxWait != nil {
		return given(timing.MaxWait) + 1 // and the margin before the kubelet's SIGKILL
	}
	return max(wait, given(&timing.UnreadyDelay), given(timing.Quiet), given(timing.StreamGrace)+given(timing.StreamSpread)) + drainAfterWait
}

func (in *injection) noteHook(sleep int) {
	hook := in.app.Get("lifecycle", "preStop")
	if sleep > 0 {
		in.note(hook, "this %d s sleep stays, and is left out of --grace; the drain makes it needless, if --min-wait covers routing's lag", sleep)
	}
	in.note(hook, "this hook runs before the drain, so it must not stop the app; if its work takes more than a moment, lower --grace by that much")
}

// takeHook puts a handler, or else nothing, in place of a preStop hook that only sleeps.
func (in *injection) takeHook(handler *yamldoc.Value) {
	const at = "app/lifecycle/preStop"
	switch hook := in.app.Get("lifecycle", "preStop"); {
	case hook.Len() > 0 && !in.app.PreStopActs():
		in.journal.replaceHook(at, in.Spelling(hook), handler)
	case handler != nil:
		in.journal.addHandler(at, handler)
	}
}

// given is a duration of the user's in whole seconds, or 0.
func given(d *time.Duration) int { return wholeSeconds(*cmp.Or(d, new(time.Duration))) }

func wholeSeconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }
