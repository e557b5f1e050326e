package inject

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// These are in seconds, as is all of this file.
const (
	// drainAfterWait is what a drain gets beyond its minimum wait, for requests to finish.
	drainAfterWait = 25
	// briefDrain is what is added to the stop of a pod that cannot surge. Starting and stopping the sidecar take the rest of the 3 s that it may lose.
	briefDrain = 1
	// killMargin is the time between shutdownproxy's deadline and the kubelet's SIGKILL.
	killMargin = 1

	defaultMinWait = int(drain.DefaultMinWait / time.Second)
)

// planHooks decides whether the containers can be held. It is all or none: one that outlived another would answer with errors.
func (p *planner) planHooks() error {
	if p.wraps() {
		return nil
	}
	// A mesh's native proxy stays until the other containers have gone, whatever its hook does.
	i := slices.IndexFunc(p.w.Containers(), func(c manifest.Container) bool { return c.PreStopWorks() && (!c.Native || !c.IsMeshProxy()) })
	obstacle := p.obstacle
	if i >= 0 {
		c := p.w.Containers()[i]
		obstacle = &Refusal{Place: p.w.At(c.Get("lifecycle", "preStop")), Cause: fmt.Sprintf("%s has a preStop hook that may do more than sleep", c),
			Steps: []string{"If that hook only waits or stops the app, delete it or write it as a plain sleep."}}
	}
	switch {
	case obstacle == nil:
		return nil
	case p.relays():
		return refuse(obstacle.Place, obstacle.Cause+", and a relay needs the stop signal to be held",
			append(obstacle.Steps, "Or use --form wrapper, which needs no hook.")...)
	}
	p.plan.Unheld = obstacle.Cause
	p.plan.Notes = append(p.plan.Notes, Note{obstacle.Place, fmt.Sprintf("%s, so the containers stop as they did before, with no wait for the drain. %s", obstacle.Cause, obstacle.Steps[0])})
	p.flag("app-unheld", true)
	return nil
}

// sleepOf is the time for which a container's hook sleeps. The kubelet never let that outlast the grace period.
func (p *planner) sleepOf(c manifest.Container) int {
	return min(wholeSeconds(c.PreStopSleep()), p.w.Grace())
}

// sleeps are those of the pod as it was written.
type sleeps struct {
	shortest, longest int
	// serving is the longest among the containers that may take traffic. It shows how long routing lags.
	serving int
	// first is that of the containers that are released as soon as the drain ends.
	first int
}

func (p *planner) findSleeps() sleeps {
	s, containers := sleeps{shortest: p.w.Grace()}, p.w.RegularContainers()
	// A native sidecar that takes the traffic may pass it on to any container.
	ownersKnown := len(p.servicePorts) > 0 && !slices.ContainsFunc(p.servicePorts, func(port manifest.ServicePort) bool { return port.Owner.Value == nil || port.Owner.Native })
	for _, c := range containers {
		s.shortest, s.longest = min(s.shortest, p.sleepOf(c)), max(s.longest, p.sleepOf(c))
		// A wrapper's drain comes after a hook that works, so that hook's sleep is not replaced.
		if (!ownersKnown || p.servesAService(c) || c.Is(p.app)) && (!p.wraps() || !c.PreStopWorks()) {
			s.serving = max(s.serving, p.sleepOf(c))
		}
	}
	// A wrapper signals its app when the drain ends.
	if s.first = s.shortest; p.wraps() {
		s.first = p.sleepOf(p.app)
	}
	return s
}

// planTime adds the drain to the grace period, so that each container keeps all the time that it had after its signal.
func (p *planner) planTime() error {
	old := p.w.Grace()
	if p.w.Knative {
		if old <= 0 {
			return refuse(p.w.At(p.w.Spec.Get("timeoutSeconds")),
				fmt.Sprintf("timeoutSeconds is the pod's grace period too, and queue-proxy's wait takes the first %d s of it, which leaves nothing to drain in", manifest.QueueProxyWait),
				fmt.Sprintf("Raise timeoutSeconds to %d more than the longest request.", manifest.QueueProxyWait))
		}
		p.flag("grace", seconds(old))
		return nil
	}
	s := p.findSleeps()
	if p.plan.Unheld != "" {
		p.planUnheldTime(s)
		return nil
	}
	asksForTime := p.given.Config.Timing != drain.Settings{} || p.options.LeastWait > 0 || manifest.BalancerWaits[p.options.Balancer] > 0
	p.plan.Brief = (p.w.CannotSurge() || p.options.CannotSurge) && !asksForTime && !p.relays() && !p.wraps()
	p.plan.ReadyFor = s.longest
	var limit, grace, before int
	if p.plan.Brief {
		limit = s.first + briefDrain
		grace = limit + max(old-s.shortest, killMargin)
		p.flag("min-wait", seconds(limit))
		p.flag("max-wait", seconds(limit))
		// --max-wait leaves the app its time. A stop timeout would only have streams ended sooner than the pod ended them.
		p.flag("stop-timeout", seconds(0))
	} else {
		if p.wraps() && p.app.PreStopWorks() {
			before = p.sleepOf(p.app)
			p.note(p.app.Get("lifecycle", "preStop"), "this hook runs before the drain, so it must not stop the app; if its work takes more than a moment, lower --grace by that much")
		}
		limit, grace = p.planFullDrain(s)
	}
	p.plan.Grace, p.plan.Holds = before+grace, map[int]config.Hold{}
	p.flag("grace", seconds(grace))
	for i, c := range p.w.RegularContainers() {
		sleep, gap := p.sleepOf(c), max(p.sleepOf(c)-s.first, 0)
		switch {
		case !p.wraps():
		case i == p.plan.App:
			continue
		case c.PreStopWorks():
			p.note(c.Get("lifecycle", "preStop"), "%s stops after this hook, perhaps while %s still serves; if requests need it, make it a native sidecar", c, p.app)
			continue
		default:
			// A wrapper serves no hooks, so the others can only sleep through its longest drain.
			sleep = min(max(before+limit+gap, sleep), p.plan.Grace)
			p.note(c.Value, "%s now sleeps %d s whenever it is stopped, to outlast the longest drain; without --form wrapper it would wait only for the drain itself", c, sleep)
		}
		p.plan.Holds[i] = config.Hold{Container: c.Name(), Sleep: time.Duration(sleep) * time.Second, Gap: time.Duration(gap) * time.Second}
	}
	return nil
}

// planFullDrain returns the longest drain, and the grace period that allows it.
func (p *planner) planFullDrain(s sleeps) (limit, grace int) {
	timing, afterSignal := p.given.Config.Timing, p.w.Grace()-s.shortest
	if afterSignal > 0 {
		p.flag("stop-timeout", seconds(afterSignal))
	}
	length := max(p.planMinWait(s.serving), given(&timing.UnreadyDelay), given(timing.Quiet), given(timing.StreamGrace)+given(timing.StreamSpread)) + drainAfterWait
	if timing.MaxWait != nil {
		length = given(timing.MaxWait) + killMargin
	}
	grace = max(length+max(afterSignal, given(timing.StopTimeout)), p.w.Grace())
	if timing.StopTimeout != nil && timing.MaxWait == nil {
		// What the app gives up goes to the drain.
		length = grace - given(timing.StopTimeout)
	}
	return length, grace
}

// planUnheldTime has the sidecar stay out of the way for all of the time that the pod had.
func (p *planner) planUnheldTime(s sleeps) {
	old, timing := p.w.Grace(), p.given.Config.Timing
	p.plan.Grace, p.plan.ReadyFor = max(old, given(timing.MinWait), given(timing.MaxWait))+given(timing.StopTimeout)+killMargin, old
	if p.plan.hasPorts() {
		// The drain ends with the app in any case.
		p.flag("min-wait", seconds(min(max(s.serving, defaultMinWait), old, cmp.Or(given(timing.MaxWait), old))))
	} else {
		p.flag("min-wait", seconds(0))
	}
	p.flag("stop-timeout", seconds(0))
	p.flag("grace", seconds(p.plan.Grace))
}

// planMinWait takes the user's wait, or else the longest of a balancer's, the sleep that is replaced and the default.
func (p *planner) planMinWait(sleep int) int {
	timing := p.given.Config.Timing
	balancer, seen := p.w.SlowestBalancer()
	if p.options.Balancer != "" {
		balancer = manifest.Balancer{Name: p.options.Balancer}
	}
	most := math.MaxInt
	if timing.MaxWait != nil {
		most = int(timing.MaxWait.Seconds())
	}
	wait := max(manifest.BalancerWaits[balancer.Name], min(max(sleep, defaultMinWait), most))
	switch {
	case timing.MinWait != nil:
		wait = given(timing.MinWait)
	case balancer.Evidence.Line > 0:
		p.plan.Notes = append(p.plan.Notes, Note{balancer.Evidence,
			fmt.Sprintf("taken as --balancer %s, so %s waits at least %d s when it stops; --balancer none overrides that", balancer.Name, p.w, wait)})
	case p.w.RunsToCompletion() && !p.plan.hasPorts() && (sleep == 0 || !p.wraps()):
		// Nothing shows the sidecar that such a job has ended, so a wait would delay each completion. A hook keeps its own sleep.
		wait = 0
	}
	// Stating the default beside a balancer tells check that it is meant.
	if wait != defaultMinWait || sleep > 0 || seen {
		p.flag("min-wait", seconds(wait))
	}
	if least := min(p.options.LeastWait, most); least > wait {
		// This goes after the user's flags, since the last one counts.
		wait, p.options.Flags = least, append(slices.Clip(p.options.Flags), "--min-wait="+seconds(least))
	}
	return wait
}

// given is a duration of the user's in whole seconds, or 0.
func given(d *time.Duration) int { return wholeSeconds(*cmp.Or(d, new(time.Duration))) }

func wholeSeconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

func seconds(n int) string { return fmt.Sprintf("%ds", n) }
