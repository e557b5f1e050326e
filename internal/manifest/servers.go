package manifest

import (
	"cmp"
	"path"
	"regexp"
	"slices"
)

var (
	scrapedName  = regexp.MustCompile(`metrics|prometheus|exporter|telemetry`)
	exporterName = regexp.MustCompile(`exporter|^metrics$`)
)

// IsExporter reports whether the container's name or image says that it is there for metrics.
func (c Container) IsExporter() bool {
	return exporterName.MatchString(c.Name()) || exporterName.MatchString(path.Base(c.Get("image").Text()))
}

// IsMeshProxy reports whether the container is a mesh's, which has a drain of its own.
func (c Container) IsMeshProxy() bool {
	return c.Name() == "istio-proxy" || c.Name() == "linkerd-proxy"
}

// Scraped reports whether a port of the container is for metrics, and so no sign of where the traffic goes.
func (c Container) Scraped(port int) bool {
	name := c.Declared(port).Get("name").Text()
	return scrapedName.MatchString(name) || name == "" && c.IsExporter()
}

// Scraped reports whether the Service or the container takes the port for one of metrics.
func (p ServicePort) Scraped() bool {
	return scrapedName.MatchString(p.Get("name").Text()) || p.Owner.Scraped(p.Number)
}

// Servers returns, for each port on which a Service sends traffic to a regular container, those that may be that container, the likeliest first.
func (w *Workload) Servers() (servers [][]Container) {
	for _, port := range w.ServicePorts() {
		if possible := w.MayServe(port); len(possible) > 0 && !port.Scraped() && !port.Owner.Native {
			servers = append(servers, possible)
		}
	}
	return servers
}

// MayServe returns the container that declares a port or, if none does, those that cannot be ruled out.
func (w *Workload) MayServe(port ServicePort) []Container {
	if port.Owner.Value != nil {
		return []Container{port.Owner}
	}
	possible := slices.DeleteFunc(w.RegularContainers(), func(c Container) bool { return c.Name() == ProgramName || c.IsMeshProxy() })
	for _, unlikely := range []func(Container) bool{Container.IsExporter, func(c Container) bool { return !c.probes(port.Number) }} {
		if rest := slices.DeleteFunc(slices.Clone(possible), unlikely); len(rest) > 0 {
			possible = rest
		}
	}
	// One that declares some ports would probably have declared this one.
	slices.SortStableFunc(possible, func(a, b Container) int { return cmp.Compare(len(a.Ports()), len(b.Ports())) })
	return possible
}

func (c Container) probes(port int) bool {
	return slices.ContainsFunc([]string{StartupKey, LivenessKey, ReadinessKey}, func(key string) bool {
		h, ok := c.Handler(key)
		return ok && h.Port == port
	})
}

// Among reports whether the container is one of those given.
func (c Container) Among(others []Container) bool {
	return slices.ContainsFunc(others, func(other Container) bool { return other.Value == c.Value })
}
