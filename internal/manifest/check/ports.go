package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func (k *checker) checkServices() {
	wired := k.wired
	if k.Knative {
		if len(wired.Routes) > 0 && wired.Routes[0].Listen != 0 && !wired.ListensOn(k.ServingPort()) {
			k.report("service-bypass", k.At(k.ServingContainer().Get("ports"), k.ServingContainer().Value),
				fmt.Sprintf("Knative sends requests to port %d, and the relay listens on %d", k.ServingPort(), wired.Routes[0].Listen),
				fmt.Sprintf("Make %d the one containerPort.", wired.Routes[0].Listen))
		}
		return
	}
	ports := k.ServicePorts()
	reached := slices.ContainsFunc(ports, func(p manifest.ServicePort) bool { return wired.ListensOn(p.Number) })
	for _, port := range ports {
		remedy := "Let targetPort be a name, and give that name the relay's number in the pod. On a live Service, a new number would cut off the old pods."
		r, direct := wired.RelayOf(port.Number)
		switch {
		case direct:
			k.report("service-bypass", port.Place(),
				fmt.Sprintf("this sends to the app's own port %d in %s, past the relay on port %d", port.Number, k.Workload, r.Listen), remedy)
		case reached || slices.Contains(wired.Flags.Config.Watch, port.Number) || !wired.RoutesKnown || len(wired.Routes) == 0 || port.Number == wired.Admin:
		case port.Number == 0:
			k.report("service-bypass", port.Place(), fmt.Sprintf("no container of %s has a port named %s", k.Workload, port.Get("targetPort").Text()),
				fmt.Sprintf("Declare that name with the relay's number, %d.", wired.Routes[0].Listen))
		case k.frontedBy(port.Owner):
		default:
			k.report("service-bypass", port.Place(),
				fmt.Sprintf("this sends to port %d of %s, and no Service sends to the relay on port %d", port.Number, k.Workload, wired.Routes[0].Listen), remedy)
		}
	}
}

func (k *checker) checkWatch() {
	watched, ports := k.wired.Flags.Config.Watch, k.ServicePorts()
	if len(watched) > 0 && len(k.wired.Routes) == 0 && len(ports) > 0 && k.wired.Flags.Get("watch").Known &&
		!slices.ContainsFunc(ports, func(p manifest.ServicePort) bool { return p.Number == 0 || slices.Contains(watched, p.Number) }) {
		k.report("service-bypass", ports[0].Place(), fmt.Sprintf("this sends to port %d of %s, and no Service sends to a watched port %v", ports[0].Number, k.Workload, watched),
			fmt.Sprintf("Give --watch=%d.", ports[0].Number))
	}
}

// frontedBy reports whether c is a third container, which may itself forward to the relay.
func (k *checker) frontedBy(c manifest.Container) bool {
	app, known := k.wired.App(k.Workload)
	return c.Value != nil && c.Value != k.wired.Container.Value && known && c.Value != app.Value
}

func (k *checker) checkProbes() {
	app, appKnown := k.wired.App(k.Workload)
	for _, c := range k.Containers() {
		bystander := appKnown && c.Value != app.Value && c.Value != k.wired.Container.Value
		for _, role := range manifest.ProbeRoles {
			h, ok := c.Handler(role.Key)
			if !ok {
				continue
			}
			at := k.At(h.Get("port"), h.Value)
			remedy := fmt.Sprintf("Probe %s on port %d, and give the app's own check to shutdownproxy as --%s.", role.Path, k.wired.Admin, role.Name)
			_, direct := k.wired.RelayOf(h.Port)
			switch {
			// Knative sends the serving container's probes to the serving port, whatever they say.
			case k.Knative && (h.Port == 0 || c.Value == k.ServingContainer().Value):
			// inject leaves on the app what shutdownproxy cannot ask for it, or what could not be changed back and forth.
			case direct && (!h.Portable() || h.Kind == "tcpSocket" && k.Record().Exists()):
			case direct && !bystander:
				k.report("probe-bypass", at, fmt.Sprintf("the %s of %s asks the app itself on port %d, so it does not follow the drain", role.Key, c, h.Port), remedy)
			case h.Port == 0:
				k.report("dangling", at, fmt.Sprintf("the %s of %s uses the port name %q, and a probe can use only its own container's names", role.Key, c, h.Get("port").Text()),
					fmt.Sprintf("Give the port's number; the admin port is %d.", k.wired.Admin))
			case h.Port == config.DefaultAdminPort && k.wired.Admin != 0 && k.wired.Admin != h.Port && !k.wired.ListensOn(h.Port) && !k.anyDeclares(h.Port):
				k.report("dangling", at, fmt.Sprintf("the %s of %s calls port %d, but --admin is %d", role.Key, c, h.Port, k.wired.Admin), remedy)
			case h.Port == k.wired.Admin && h.Kind == "httpGet" && !slices.Contains([]string{"/livez", "/readyz", "/ping", "/status", "/metrics"}, h.Path()):
				k.report("dangling", at, fmt.Sprintf("the %s of %s asks the admin port for %s, which is not one of its probe routes", role.Key, c, h.Path()), remedy)
			}
		}
	}
}

func (k *checker) anyDeclares(port int) bool {
	return slices.ContainsFunc(k.wired.Neighbours(k.Workload), func(c manifest.Container) bool { return c.Declared(port) != nil })
}

// socket is a port and who listens on it.
type socket struct {
	port int
	role string
	at   manifest.Place
}

func (k *checker) checkPorts() {
	judge := func(s socket, own bool) {
		if own && s.port != 0 {
			k.checkNeighboursKeepOff(s)
		}
		if k.Knative && slices.Contains(manifest.KnativeReservedPorts, s.port) {
			k.report("reserved-port", s.at, fmt.Sprintf("%s is %d, which Knative's queue-proxy uses", s.role, s.port),
				fmt.Sprintf("Choose a port other than %v.", manifest.KnativeReservedPorts))
		}
	}
	judge(socket{k.wired.Admin, "the admin port", k.flagAt("admin")}, true)
	for _, r := range k.wired.Routes {
		judge(socket{r.Listen, "a traffic port", k.At(r.At)}, true)
		judge(socket{r.Upstream, "the app's port", k.At(r.At)}, false)
	}
}

func (k *checker) reportCollision(c *config.Collision) {
	own, other := "a traffic port", "a traffic port"
	if c.Own.Flag == "admin" {
		own = "the admin port"
	}
	if c.Upstream {
		other = "the app's port"
	}
	k.report("port-collision", k.At(k.wired.Flags.Get(c.Other.Flag).At, k.wired.Flags.Get(c.Own.Flag).At, k.wired.Container.Value),
		fmt.Sprintf("port %d is both %s and %s", c.Own.Port, own, other), "Give --listen, --upstream, --admin and each side of a --route a port of its own.")
}

// checkNeighboursKeepOff looks for another container that listens on one of shutdownproxy's ports.
func (k *checker) checkNeighboursKeepOff(s socket) {
	app, appKnown := k.wired.App(k.Workload)
	for _, c := range k.wired.Neighbours(k.Workload) {
		evidence := c.Declared(s.port)
		isApp := appKnown && c.Value == app.Value
		// The app's container may declare the relay's port, as inject has it, if the app is known to be elsewhere.
		if isApp && k.wired.ListensOn(s.port) && k.wired.Container.Declared(s.port) == nil && (k.Record().Exists() || k.showsUpstream(c)) {
			evidence = nil
		}
		if variable := c.Env("PORT").Get("value"); variable.IntOr(0) == s.port && !k.Record().Exists() {
			evidence = variable
		}
		if evidence != nil {
			k.report("port-collision", k.At(evidence), fmt.Sprintf("%s uses port %d, which is also %s of shutdownproxy", c, s.port, s.role),
				"A pod's containers share their ports. Move one of them; the app belongs on the port of --upstream.")
		}
	}
}

// showsUpstream reports whether a container is seen to listen behind the relay.
func (k *checker) showsUpstream(c manifest.Container) bool {
	words := slices.Concat(manifest.Texts(c.Get("command")), manifest.Texts(c.Get("args")))
	for _, variable := range c.Get("env").Items() {
		words = append(words, variable.Get("value").Text())
	}
	return slices.ContainsFunc(k.wired.Routes, func(r manifest.Route) bool {
		return r.Upstream == 0 || c.Declared(r.Upstream) != nil ||
			slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, strconv.Itoa(r.Upstream)) })
	})
}
