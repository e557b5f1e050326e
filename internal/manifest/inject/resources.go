package inject

import (
	"cmp"
	"fmt"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// The sidecar's sizes.
const (
	milli, mebi = manifest.Millicore, manifest.Mebibyte

	// Either idles in about a millicore. A watch on a busy pod keeps to five.
	watchCPU, leastRelayCPU, mostCPU = 5 * milli, 10 * milli, 500 * milli
	// Under a lower limit, a start or a drain is throttled for seconds.
	leastCPULimit = 50 * milli
	// A relay costs far less for a request than the app behind it does.
	relayShare = 0.1
	// The program takes 16 MiB with all of its file in memory. A relay asks for room for 2,000 connections too.
	watchMemory, relayMemory      = 16 * mebi, 32 * mebi
	watchMemoryLimit, memoryLimit = 64 * mebi, 128 * mebi
)

func formatQuantity(name string, amount manifest.Quantity) string {
	if name == "cpu" {
		return fmt.Sprintf("%.0fm", amount/milli)
	}
	return fmt.Sprintf("%dMi", int(amount/mebi))
}

// totalOf adds up what the pod's containers request of one resource. It is limited if each has a limit, and guaranteed if each also requests just that.
func (p *planner) totalOf(name string) (sum manifest.Quantity, limited, guaranteed bool) {
	limited, guaranteed = true, true
	for _, c := range p.w.Containers() {
		request, limit := manifest.Resources(c.Value, name)
		sum, limited, guaranteed = sum+request, limited && limit > 0, guaranteed && limit > 0 && request == limit
	}
	return sum, limited, guaranteed
}

// planResources states the kinds of resources that the other containers state. That keeps the pod's
// QoS class, and satisfies any quota or autoscaler that needs them of every container.
func (p *planner) planResources() {
	resources := yamldoc.Map()
	state := func(kind, name string, amount manifest.Quantity) {
		resources.Set(kind, cmp.Or(resources.Get(kind), yamldoc.Map()).Set(name, yamldoc.String(formatQuantity(name, amount))))
	}
	for _, name := range []string{"cpu", "memory"} {
		others, limited, _ := p.totalOf(name)
		request, limit := p.size(name, others)
		switch podRequest, podLimit := manifest.Resources(p.w.Spec, name); {
		case podRequest+podLimit > 0:
			// The containers must fit in the pod's own resources. A LimitRange would fill in whatever was left out here.
			state("requests", name, 0)
			state("limits", name, min(cmp.Or(podLimit, limit), limit))
		case others > 0 || limited:
			state("requests", name, request)
			if limited {
				state("limits", name, limit)
			}
			p.noteAutoscalers(name, others, request)
		}
	}
	p.plan.Resources = resources
}

func (p *planner) size(name string, othersRequest manifest.Quantity) (request, limit manifest.Quantity) {
	_, _, fixedCPU := p.totalOf("cpu")
	_, _, guaranteed := p.totalOf("memory")
	cpu, memory, fixedMemory := watchCPU, watchMemory, watchMemoryLimit
	if len(p.plan.Relays)+len(p.plan.Captured) > 0 && !p.wraps() {
		cpu, memory, fixedMemory = min(max(othersRequest*relayShare, leastRelayCPU), mostCPU), relayMemory, memoryLimit
	}
	switch guaranteed = guaranteed && fixedCPU; {
	case name == "cpu" && guaranteed:
		return max(cpu, leastCPULimit), max(cpu, leastCPULimit)
	case name == "cpu":
		return cpu, mostCPU
	case guaranteed:
		return fixedMemory, fixedMemory
	}
	return memory, memoryLimit
}

// noteAutoscalers is for a target of utilisation. That is a share of all of a pod's requests, so it comes to mean more load.
func (p *planner) noteAutoscalers(name string, before, added manifest.Quantity) {
	for _, scaler := range p.w.Autoscalers() {
		targets, spec := map[string]int{}, scaler.Get("spec")
		if spec.Get("metrics").Len() == 0 {
			targets["cpu"] = spec.Get("targetCPUUtilizationPercentage").IntOr(80)
		}
		for _, metric := range spec.Get("metrics").Items() {
			targets[metric.Get("resource", "name").Text()] = metric.Get("resource", "target", "averageUtilization").IntOr(0)
		}
		if target := float64(targets[name]); target > 0 && before > 0 && !p.wraps() {
			p.plan.Notes = append(p.plan.Notes, Note{scaler.At(spec.Get("metrics")), fmt.Sprintf(
				"the sidecar requests %s of %s too, so %s will scale up later than it does now; to keep it as it is, lower the target from %.0f%% to %.0f%%",
				formatQuantity(name, added), name, p.w, target, target*float64(before/(before+added)))})
		}
	}
}
