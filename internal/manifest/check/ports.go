package check

import (
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

func (k *checker) checkServices() {
	program := k.program
	if k.Knative && len(program.Routes) > 0 && program.Routes[0].Listen != 0 && !program.ListensOn(k.ServingPort()) {
		k.report("service-bypass", k.At(k.ServingContainer().Get("ports"), k.ServingContainer().Value),
			fmt.Sprintf("Knative sends requests to port %d, and the relay listens on %d", k.ServingPort(), program.Routes[0].Listen),
			fmt.Sprintf("Make %d the one containerPort.", program.Routes[0].Listen))
	}
	drained := program.Observed()
	for _, r := range program.Routes {
		drained = append(drained, r.Listen)
	}
	slices.Sort(drained)
	reached := slices.ContainsFunc(k.servicePorts, func(port manifest.ServicePort) bool {
		_, found := slices.BinarySearch(drained, port.Number)
		// Of several containers, one may take the traffic and forward it to the relay.
		return found || len(program.Routes) > 0 && port.Owner.Value != nil && len(k.Containers()) > 2
	})
	known := program.RoutesKnown && program.Flags.Get("watch").Known && program.Flags.Get("capture").Known
	for _, port := range k.servicePorts {
		if r, direct := program.RelayOf(port.Number); direct {
			k.report("service-bypass", port.Place(), fmt.Sprintf("this sends to the app's own port %d in %s, past the relay on port %d", port.Number, k.Workload, r.Listen),
				"Let targetPort be a name, and give that name the relay's number in the pod. On a live Service, a new number would cut off the old pods.")
		} else if known && !reached && len(drained) > 0 && port.Number != program.Admin {
			k.report("service-bypass", port.Place(), fmt.Sprintf("neither this nor any other port of a Service leads to a port that %s drains, which are %v", k.Workload, drained),
				"Correct the targetPort, or give shutdownproxy that port as --capture or --watch.")
		}
	}
}

// checkProbes finds those that are meant for the admin port, and miss it.
func (k *checker) checkProbes() {
	admin, routes := k.program.Admin, []string{config.LivePath, config.ReadyPath, config.PingPath, config.StatusPath, config.MetricsPath}
	remedy := fmt.Sprintf("Probe the app itself, or %s or %s on port %d.", config.LivePath, config.ReadyPath, admin)
	for _, c := range k.Containers() {
		for _, key := range []string{manifest.LivenessKey, manifest.ReadinessKey} {
			h, ok := c.Handler(key)
			switch at := k.At(h.Get("port"), h.Value); {
			// Knative sends the serving container's probes to the serving port, whatever they say.
			case !ok || k.Knative && (h.Port == 0 || c.Is(k.ServingContainer())):
			case h.Port == 0:
				k.report("dangling", at, fmt.Sprintf("the %s of %s uses the port name %q, and a probe can use only its own container's names", key, c, h.Get("port").Text()), remedy)
			case h.Port == config.DefaultAdminPort && admin != 0 && admin != h.Port && !k.Record().Exists() && !k.program.ListensOn(h.Port) && !k.anyDeclares(h.Port):
				k.report("dangling", at, fmt.Sprintf("the %s of %s calls port %d, but --admin is %d", key, c, h.Port, admin), remedy)
			case h.Port == admin && h.Kind == "httpGet" && !slices.Contains(routes, h.Path()):
				k.report("dangling", at, fmt.Sprintf("the %s of %s asks the admin port for %s, which is not one of its probe routes", key, c, h.Path()), remedy)
			}
		}
	}
}

func (k *checker) anyDeclares(port int) bool {
	return slices.ContainsFunc(k.Containers(), func(c manifest.Container) bool { return c.Declared(port) != nil })
}

func (k *checker) checkPorts() {
	k.checkOwnPort(k.program.Admin, "the admin port", k.flagAt("admin"))
	for i := range k.program.Flags.Config.Capture {
		k.checkOwnPort(layout.RelayPort(i), "a port of the capturing relay", k.flagAt("capture"))
	}
	for _, r := range k.program.Routes {
		k.checkOwnPort(r.Listen, "a traffic port", k.At(r.At))
		k.checkNotReserved(r.Upstream, "the app's port", k.At(r.At))
	}
}

func (k *checker) checkNotReserved(port int, role string, at manifest.Place) {
	if k.Knative && slices.Contains(manifest.KnativeReservedPorts, port) {
		k.report("reserved-port", at, fmt.Sprintf("%s is %d, which Knative's queue-proxy uses", role, port), fmt.Sprintf("Choose a port other than %v.", manifest.KnativeReservedPorts))
	}
}

// checkOwnPort looks for anything else that listens on one of shutdownproxy's ports.
func (k *checker) checkOwnPort(port int, role string, at manifest.Place) {
	k.checkNotReserved(port, role, at)
	for _, c := range k.program.Others(k.Workload) {
		evidence := c.Declared(port)
		// The app's container may declare a relay's port in the sidecar's place, as inject has it.
		if k.program.ListensOn(port) && k.program.Container.Declared(port) == nil {
			evidence = nil
		}
		if variable := c.Env("PORT").Get("value"); variable.IntOr(-1) == port && !k.Record().Exists() {
			evidence = variable
		}
		if evidence != nil {
			k.report("port-collision", k.At(evidence), fmt.Sprintf("%s uses port %d, which is also %s of shutdownproxy", c, port, role),
				"A pod's containers share their ports. Move one of them; the app belongs on the port of --upstream.")
		}
	}
}
