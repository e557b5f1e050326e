package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

// port is a TCP port of the pod, and what the manifests say about it.
type port struct {
	number int
	// owner declares it, if any container does.
	owner manifest.Container
	// targeted means that a Service sends to it.
	targeted bool
	// words are its names, its appProtocols and the schemes of its probes, in lower case.
	words []string
}

var (
	cleartextWords = lazy.Regexp(`^(http2?|grpc|h2c|ws|kubernetes\.io/(h2c|ws))($|-)`)
	opaqueWords    = lazy.Regexp(`(^|[-/])(https|tls|ssl|wss|grpcs|secure|websecure|webhook|ssh|smtps?|ldaps?|dns|` +
		`postgres(ql)?|mysql|mariadb|redis|valkey|sentinel|mongo(db)?|memcached?|cql|kafka|amqps?|mqtts?|nats|zookeeper)($|-)`)
	// These are the registered or usual ports of TLS servers, then of databases, then of brokers.
	opaquePorts = []int{
		443, 636, 6443, 8443, 9443, 10250,
		1433, 1521, 2181, 2379, 2380, 3306, 5432, 6379, 6432, 7687, 9042, 11211, 26257, 26379, 27017,
		1883, 4222, 5671, 5672, 6650, 8883, 9092, 61616,
	}
	opaqueImages = lazy.Regexp(`(^|/)(postgres(ql)?|pgbouncer|mysql|mariadb|redis|valkey|mongo(db)?|rabbitmq|memcached|cassandra|etcd|zookeeper|kafka|nats)([:@][^/]*)?$`)
)

// isOpaque reports whether the port is known to be TLS, a database or a broker. The relay could do nothing for its clients.
func (port port) isOpaque() bool {
	return !slices.ContainsFunc(port.words, cleartextWords().MatchString) &&
		(slices.ContainsFunc(port.words, opaqueWords().MatchString) || slices.Contains(opaquePorts, port.number) || opaqueImages().MatchString(port.owner.Get("image").Text()))
}

// portSet keeps ports in the order in which they were found.
type portSet struct {
	all      []*port
	byNumber map[int]*port
}

func (s *portSet) add(number int, words ...string) *port {
	if s.byNumber[number] == nil {
		s.byNumber[number] = &port{number: number}
		s.all = append(s.all, s.byNumber[number])
	}
	found := s.byNumber[number]
	for _, word := range words {
		found.words = append(found.words, strings.ToLower(word))
	}
	return found
}

// findPorts returns every TCP port that a Service targets, and then every other that a container declares.
func (p *planner) findPorts() *portSet {
	ports := &portSet{byNumber: map[int]*port{}}
	if p.w.Knative {
		ports.add(p.w.ServingPort()).targeted = true
	}
	for _, target := range p.servicePorts {
		ports.add(target.Number, target.Get("name").Text(), target.Get("appProtocol").Text()).targeted = true
	}
	for _, c := range p.w.Containers() {
		for _, declared := range c.Ports() {
			if found := ports.add(declared.Number, declared.Name); found.owner.Value == nil {
				found.owner = c
			}
		}
	}
	for _, c := range p.w.Containers() {
		for _, h := range c.Handlers {
			if ports.byNumber[h.Port] != nil && h.Kind == "httpGet" {
				ports.add(h.Port, schemeOf(h))
			}
		}
	}
	// A pod need not declare its port, and its Service may come later. Its readiness probe is then the only sign of it.
	for _, c := range p.w.RegularContainers() {
		if h, ok := c.Handler(manifest.ReadinessKey); ok && len(p.servicePorts) == 0 && len(c.Ports()) == 0 && h.Portable() && isPort(h.Port) && !p.w.Knative {
			ports.add(h.Port, h.Get("scheme").Text())
		}
	}
	return ports
}

// portsToCover returns those that --port names, or else all but a mesh's own.
func (p *planner) portsToCover(ports *portSet) (covered []*port, err error) {
	if len(p.options.Ports) == 0 || p.w.Knative {
		return slices.DeleteFunc(slices.Clone(ports.all), func(port *port) bool { return !isPort(port.number) || port.owner.IsMeshProxy() }), nil
	}
	if slices.Equal(p.options.Ports, []string{"none"}) {
		return nil, nil
	}
	for _, given := range p.options.Ports {
		number := cmp.Or(mapped(p.w.Containers(), func(c manifest.Container) int { return c.PortNumber(yamldoc.String(given)) })...)
		if !isPort(number) {
			return nil, refuse(p.w.At(p.app.Get("ports"), p.w.Spec.Get("containers")), "the pod has no TCP port "+given, "Give --port the name or number of a port that the app listens on.")
		}
		if found := ports.add(number); !slices.Contains(covered, found) {
			covered = append(covered, found)
		}
	}
	return covered, nil
}

func isPort(number int) bool { return 0 < number && number < 1<<16 }

func (p *planner) planPorts() error {
	ports := p.findPorts()
	covered, err := p.portsToCover(ports)
	if err != nil {
		return err
	}
	used := p.usedPorts(ports)
	if err := p.planAdminPort(covered, used); err != nil {
		return err
	}
	if p.relays() {
		if covered, err = p.planRelays(covered, used); err != nil {
			return err
		}
	}
	// The rules would be the node's under hostNetwork, and a mesh has rules of its own.
	_, meshed := p.w.Mesh()
	mayCapture := !p.relays() && p.options.Drain != DrainWatch && !meshed && !p.w.Spec.Get("hostNetwork").True() && !used[layout.SwitchPort]
	// A firewall inside the pod would see the relay's port in place of the app's, and might refuse it.
	mayCapture = mayCapture && !slices.ContainsFunc(p.w.EveryContainer(), mayChangeNetwork)
	// An ordinary sidecar can be stopped before an app that is not held, and would take the app's connections with it.
	mayCapture = mayCapture && (p.plan.Form != FormSidecar || p.plan.Unheld == "")
	for _, port := range covered {
		if next := len(p.plan.Captured); mayCapture && !port.isOpaque() && next < layout.MaxPorts && !used[layout.RelayPort(next)] {
			p.plan.Captured = append(p.plan.Captured, port.number)
		} else {
			p.plan.Watched = append(p.plan.Watched, port.number)
		}
	}
	p.writePortFlags()
	p.planRules()
	return nil
}

func mayChangeNetwork(container manifest.Container) bool {
	security := container.Get("securityContext")
	return security.Get("privileged").True() || slices.ContainsFunc(manifest.Texts(security.Get("capabilities", "add")), func(name string) bool {
		return strings.HasSuffix(strings.ToUpper(name), "NET_ADMIN") || strings.EqualFold(name, "ALL")
	})
}

func (p *planner) writePortFlags() {
	if len(p.plan.Captured) > 0 {
		p.flag("capture", portList(p.plan.Captured))
	}
	if len(p.plan.Watched) > 0 {
		p.flag("watch", portList(p.plan.Watched))
	}
	if !p.plan.hasPorts() {
		p.flag("listen", config.None)
		if !p.w.RunsToCompletion() && len(p.options.Ports) == 0 {
			p.note(p.w.Spec.Get("containers"), "it declares no port, so it only waits when it stops; if it listens, declare the port or give --port")
		}
	}
	if p.plan.Admin != config.DefaultAdminPort {
		p.flag("admin", config.Address{Port: p.plan.Admin})
	}
}

func (pl plan) hasPorts() bool { return len(pl.Captured)+len(pl.Watched)+len(pl.Relays) > 0 }

// planRules leaves out the init container where the namespace would refuse the pod for it.
func (p *planner) planRules() {
	if p.options.Capture != CaptureInit || len(p.plan.Captured) == 0 {
		return
	}
	profile := p.w.LabelOfNamespace("pod-security.kubernetes.io/enforce").Text()
	if p.plan.InstallsRules = profile != "baseline" && profile != "restricted"; !p.plan.InstallsRules {
		p.note(nil, "its namespace's %s profile forbids the NET_ADMIN of --capture init, so its ports are only watched; --drain relay needs no privilege", profile)
	}
}

// usedPorts has every port that the manifests show the pod to use.
type usedPorts map[int]bool

func (p *planner) usedPorts(ports *portSet) usedPorts {
	used := usedPorts{}
	for number := range ports.byNumber {
		used[number] = true
	}
	for _, number := range manifest.KnativeReservedPorts {
		used[number] = used[number] || p.w.Knative
	}
	for _, c := range p.w.Containers() {
		for _, h := range c.Handlers {
			used[h.Port] = true
		}
		for _, variable := range c.Get("env").Items() {
			used[variable.Get("value").IntOr(0)] = true
		}
	}
	return used
}

// take returns the first free port from a number up.
func (used usedPorts) take(number int) int {
	for used[number] {
		number++
	}
	used[number] = true
	return number
}

// On the node's network the admin port lies below the ranges of NodePorts and of outgoing connections.
// The count is no round number, so that such pairs as 80 and 10080 get different ones.
const firstHostAdminPort, hostAdminPorts = 20000, 9973

func (p *planner) planAdminPort(covered []*port, used usedPorts) error {
	from := p.given.Config.Admin.Port
	switch {
	case p.given.Has("admin") && used[from]:
		return refuse(p.w.At(), fmt.Sprintf("--admin %d is already in use in this pod", from), "Give another, or leave it out.")
	case p.given.Has("admin") || p.relays() || !p.w.Spec.Get("hostNetwork").True():
	case len(covered) == 0:
		return refuse(p.w.At(p.w.Spec.Get("hostNetwork")), "it has no TCP port to drain, and the sidecar's port on the node would keep two of its pods from sharing one",
			"If it listens, declare the port. To inject it anyway, choose a port that is free on every node: -- --admin PORT.")
	default:
		// The node's ports are shared with other workloads, from whose ports the app's own must differ already.
		from = firstHostAdminPort + covered[0].number%hostAdminPorts
	}
	p.plan.Admin = used.take(from)
	return nil
}

func portList(ports []int) string { return strings.Join(mapped(ports, strconv.Itoa), ",") }

func mapped[From, To any](all []From, convert func(From) To) (converted []To) {
	for _, each := range all {
		converted = append(converted, convert(each))
	}
	return converted
}
