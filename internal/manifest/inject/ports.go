package inject

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// relay is one of the app's ports, with shutdownproxy in front.
type relay struct {
	port             int // the app's, before
	listen, upstream int
	serverFirst      bool
}

// movesApp is true if the number stays with the relay, and false if it stays with the app.
func (r relay) movesApp() bool { return r.listen == r.port }

// planPorts decides what to relay and where. Old and new pods share the
// Service during a rollout, so each targetPort must go on reaching both.
func (in *injection) planPorts() error {
	ports, err := in.trafficPorts()
	if err != nil {
		return err
	}
	if err := in.chooseAdminPort(ports); err != nil {
		return err
	}
	if in.watching {
		in.watched = ports
		return nil
	}
	if err := cmp.Or(in.checkLoopbackTrust(ports), in.checkDoubts(ports)); err != nil {
		return err
	}
	moved, err := in.portToVacate(ports)
	if err != nil {
		return err
	}
	for _, port := range ports {
		r := relay{port: port, listen: port, upstream: port, serverFirst: in.speaksFirst(port)}
		obstacle, cause := in.pinned(port)
		switch {
		case port == moved:
			r.upstream = in.freePort()
			in.journal.Ports = append(in.journal.Ports, r.upstream)
		case cause == "":
			r.listen = in.freePort()
			in.journal.Ports = append(in.journal.Ports, r.listen)
		case moved != 0 && len(in.options.Ports) == 0:
			in.notes = append(in.notes, Note{obstacle, fmt.Sprintf("port %d of %s is not relayed, but watched: %s", port, in.Workload, cause)})
			in.watched = append(in.watched, port)
			continue
		default:
			return in.refusePinned(port, obstacle, cause, len(ports) > 1)
		}
		if err := in.checkPolicies(r); err != nil {
			return err
		}
		in.relays = append(in.relays, r)
		in.journal.Routes = append(in.journal.Routes, [2]int{r.listen, r.upstream})
	}
	// The port that a variable sets is the app's main one.
	if i := slices.IndexFunc(in.relays, relay.movesApp); i > 0 {
		in.relays[0], in.relays[i] = in.relays[i], in.relays[0]
	}
	return nil
}

// hostAdminPorts lie below the ranges of NodePorts and of outgoing connections.
const firstHostAdminPort, hostAdminPorts = 20000, 10000

func (in *injection) chooseAdminPort(ports []int) error {
	in.admin = in.extra.Config.Admin.Port
	switch {
	case in.extra.Has("admin") && slices.Contains(in.usedPorts(), in.admin):
		return refuse(in.At(), fmt.Sprintf("--admin %d is already in use in this pod", in.admin), "Give another, or leave it out.")
	case in.extra.Has("admin"):
	case in.watching && in.Spec.Get("hostNetwork").True():
		// The node's ports are shared with other workloads, from whose ports the app's own must differ already.
		own := append(slices.Clone(ports), int(crc32.ChecksumIEEE([]byte(in.app.Name()))%hostAdminPorts))[0]
		in.admin = in.freePortFrom(firstHostAdminPort + own%hostAdminPorts)
	default:
		in.admin = in.freePort()
	}
	in.journal.Ports = []int{in.admin}
	return nil
}

// trafficPorts returns the app's ports that clients use.
func (in *injection) trafficPorts() ([]int, error) {
	if in.Knative {
		return []int{in.ServingPort()}, nil
	}
	if slices.Equal(in.options.Ports, []string{"none"}) {
		return nil, nil
	}
	var ports []int
	add := func(port int) {
		if port > 0 && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	for _, given := range in.options.Ports {
		port := in.app.PortNumber(yamldoc.String(given))
		if port <= 0 || port > 65535 {
			return nil, refuse(in.At(in.app.Get("ports"), in.app.Value), fmt.Sprintf("%s has no TCP port %s", in.app, given),
				"Give --port the name or number of a port that the app listens on.")
		}
		add(port)
	}
	if len(ports) > 0 {
		return ports, nil
	}
	if len(in.Services) > 0 {
		for _, port := range in.ServicePorts() {
			if port.Number == 0 && !in.watching {
				return nil, refuse(port.Place(), fmt.Sprintf("no container of %s has a port named %s", in.Workload, port.Get("targetPort").Text()),
					"Correct the name, or choose the ports to relay with --port.")
			}
			if port.Owner.Value == nil || port.Owner.Value == in.app.Value || in.watching && port.Owner.Native {
				add(port.Number)
			}
		}
		return ports, nil
	}
	for _, port := range in.app.Ports() {
		add(port.Number)
	}
	if len(ports) == 0 && in.options.AppPortEnv != "" {
		add(in.app.Env(in.options.AppPortEnv).Get("value").IntOr(0))
	}
	return ports, nil
}

// portToVacate returns the port that --app-port-env moves the app away from; 0 without that flag or any port.
func (in *injection) portToVacate(ports []int) (int, error) {
	name := in.options.AppPortEnv
	if name == "" || in.Knative || len(ports) == 0 {
		return 0, nil
	}
	value := in.app.Env(name).Get("value")
	current, numeric := value.Int()
	switch {
	case numeric && slices.Contains(ports, current):
		return current, nil
	case value.Text() != "" && !strings.Contains(value.Text(), "$("):
		return 0, refuse(in.At(value), fmt.Sprintf("%s is %q, which is not the bare number of a port to relay %v", name, value.Text(), ports),
			"Name the variable that holds just the port, or choose the port with --port.")
	case len(ports) == 1 || len(in.options.Ports) > 0:
		return ports[0], nil
	}
	return 0, refuse(in.At(in.app.Value), fmt.Sprintf("nothing shows which port %s sets; those to relay are %v", name, ports),
		"Give that port as the first --port, and any others to relay after it.")
}

// usedPorts returns every port that the manifests show the pod to use.
func (in *injection) usedPorts() []int {
	used := slices.Clone(in.journal.Ports)
	if in.Knative {
		used = append(append(used, in.ServingPort()), manifest.KnativeReservedPorts...)
	}
	for _, c := range in.Containers() {
		for _, port := range c.Ports() {
			used = append(used, port.Number)
		}
		for _, h := range c.Handlers {
			used = append(used, h.Port)
		}
		for _, variable := range c.Get("env").Items() {
			used = append(used, variable.Get("value").IntOr(0))
		}
	}
	for _, port := range in.ServicePorts() {
		used = append(used, port.Number)
	}
	for _, given := range in.options.Ports {
		used = append(used, yamldoc.String(given).IntOr(0))
	}
	return used
}

// freePort counts up from the admin port, away from those that apps use without declaring them, such as 8081.
func (in *injection) freePort() int { return in.freePortFrom(config.DefaultAdminPort) }

func (in *injection) freePortFrom(port int) int {
	used := in.usedPorts()
	for slices.Contains(used, port) {
		port++
	}
	return port
}

var (
	// In these protocols the client waits for a greeting, so detection would wait for ever.
	serverFirstPorts = []int{21, 22, 23, 25, 110, 143, 587, 3306, 4222, 5900}
	serverFirstNames = regexp.MustCompile(`(^|-)(ftp|sftp|ssh|telnet|smtp|submission|pop3|imap|mysql|mariadb|nats|vnc)($|-)`)
)

func (in *injection) speaksFirst(port int) bool {
	names := []string{in.app.Declared(port).Get("name").Text()}
	for _, target := range in.ServicePorts() {
		if target.Number == port {
			names = append(names, target.Get("name").Text(), target.Get("appProtocol").Text())
		}
	}
	return slices.Contains(serverFirstPorts, port) || slices.ContainsFunc(names, serverFirstNames.MatchString)
}
