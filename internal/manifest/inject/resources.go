package inject

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// The sidecar's sizes, in cores and in bytes.
const (
	milli, mebi = 1e-3, 1 << 20

	// Either idles in about a millicore. A watch's looks at a busy pod keep to five.
	watchCPU, leastRelayCPU, mostCPU = 5 * milli, 10 * milli, 500 * milli
	// Under a lower limit, a start or a drain is throttled for seconds.
	leastCPULimit = 50 * milli
	// A relay costs far less for a request than the app behind it does.
	relayShare = 0.1

	// The program takes 16 MiB with all of its file in memory. A relay asks for room for 2,000 connections too.
	watchMemory, relayMemory      = 16 * mebi, 32 * mebi
	watchMemoryLimit, memoryLimit = 64 * mebi, 128 * mebi
)

var (
	quantitySyntax = regexp.MustCompile(`^([+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?)([numkMGTPE]|[KMGTPE]i)?$`)
	resourceNames  = []string{"cpu", "memory"}
)

// quantity is 0 if it is absent or not valid, and Kubernetes takes 0 for unset too.
func quantity(v *yamldoc.Value) float64 {
	match := quantitySyntax.FindStringSubmatch(strings.TrimSpace(v.Text()))
	if match == nil {
		return 0
	}
	number, _ := strconv.ParseFloat(match[1], 64) // 0 if it is not one
	if prefix, binary := strings.CutSuffix(match[2], "i"); binary {
		number *= math.Pow(1024, float64(1+strings.Index("KMGTPE", prefix)))
	} else if prefix != "" {
		number *= math.Pow(1000, float64(strings.Index("num kMGTPE", prefix)-len("num")))
	}
	return math.Round(number/milli) * milli
}

func formatQuantity(name string, amount float64) string {
	if name == "cpu" {
		return fmt.Sprintf("%.0fm", amount/milli)
	}
	return fmt.Sprintf("%.0fMi", amount/mebi)
}

// resourcesOf reads a container or a pod. A request that is not given is the limit.
func resourcesOf(v *yamldoc.Value, name string) (request, limit float64) {
	requested, limited := v.Get("resources", "requests", name), v.Get("resources", "limits", name)
	return quantity(cmp.Or(requested, limited)), quantity(limited)
}

// confine states the kinds of resources that the app states. That keeps the pod's
// QoS class, and satisfies any quota or autoscaler that needs them of every container.
func (in *injection) confine(c, security *yamldoc.Value) *yamldoc.Value {
	resources := yamldoc.Map()
	state := func(kind, name string, amount float64) {
		resources.Set(kind, cmp.Or(resources.Get(kind), yamldoc.Map()).Set(name, yamldoc.String(formatQuantity(name, amount))))
	}
	for _, name := range resourceNames {
		appRequest, appLimit := resourcesOf(in.app.Value, name)
		// The pod's own resources are a budget, which more for a container could exceed.
		if podRequest, podLimit := resourcesOf(in.Spec, name); podRequest+podLimit > 0 || appRequest+appLimit == 0 {
			continue
		}
		request, limit := in.size(name, appRequest)
		state("requests", name, request)
		if appLimit > 0 {
			state("limits", name, limit)
		}
	}
	if resources.Len() > 0 {
		c.Set("resources", resources)
	}
	return c.Set("securityContext", security)
}

func (in *injection) size(name string, appRequest float64) (request, limit float64) {
	guaranteed := !slices.ContainsFunc(resourceNames, func(name string) bool {
		request, limit := resourcesOf(in.app.Value, name)
		return limit == 0 || request != limit
	})
	cpu, memory, fixedMemory := watchCPU, float64(watchMemory), float64(watchMemoryLimit)
	if len(in.relays) > 0 && in.form != FormWrapper {
		cpu, memory, fixedMemory = min(max(appRequest*relayShare, leastRelayCPU), mostCPU), relayMemory, memoryLimit
	}
	switch {
	case name == "cpu" && guaranteed:
		return max(cpu, leastCPULimit), max(cpu, leastCPULimit)
	case name == "cpu":
		return cpu, mostCPU
	case guaranteed:
		return fixedMemory, fixedMemory
	}
	return memory, memoryLimit
}

// noteAutoscalers gives the figures where a utilisation, which is a share of all of a pod's requests, comes to mean more load.
func (in *injection) noteAutoscalers(sidecar *yamldoc.Value) {
	for _, scaler := range in.Autoscalers() {
		targets := map[string]int{}
		if spec := scaler.Get("spec"); spec.Get("metrics").Len() == 0 {
			targets["cpu"] = spec.Get("targetCPUUtilizationPercentage").IntOr(80)
		}
		for _, metric := range scaler.Get("spec", "metrics").Items() {
			targets[metric.Get("resource", "name").Text()] = metric.Get("resource", "target", "averageUtilization").IntOr(0)
		}
		for _, name := range resourceNames {
			added, _ := resourcesOf(sidecar, name)
			before := -added
			for _, c := range in.Containers() {
				request, _ := resourcesOf(c.Value, name)
				before += request
			}
			if target := float64(targets[name]); target > 0 && added > 0 && before >= milli {
				in.notes = append(in.notes, Note{scaler.At(scaler.Get("spec", "metrics")), fmt.Sprintf(
					"the sidecar adds %s to the %s of %s that %s requests, so the target of %.0f%% now means up to %.0f%% of that; set it to %.0f%%, or use a ContainerResource metric",
					formatQuantity(name, added), formatQuantity(name, before), name, in.Workload, target, target*(before+added)/before, target*before/(before+added))})
			}
		}
	}
}
