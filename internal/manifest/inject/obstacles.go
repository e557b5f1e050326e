package inject

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// loopbackTrusters are the usual ports of servers that, as shipped, ask less of a client on loopback.
var loopbackTrusters = map[int]string{
	3306: "MySQL", 5432: "PostgreSQL", 5672: "RabbitMQ", 15672: "RabbitMQ", 6379: "Redis", 8123: "ClickHouse", 27017: "MongoDB",
}

// checkLoopbackTrust keeps a database that merely shares a directory with the app from being opened to the network.
func (in *injection) checkLoopbackTrust(ports []int) error {
	for _, port := range ports {
		if server, trusts := loopbackTrusters[port]; trusts && len(in.options.Ports) == 0 && !in.Knative {
			return refuse(in.At(in.app.Declared(port), in.app.Value),
				fmt.Sprintf("port %d is usually %s's, which may let clients on loopback in without a password; behind the relay, every client is on loopback or the pod's own address", port, server),
				fmt.Sprintf("Make sure that it gives loopback no special trust, and ask for the port: --only %s --port %d.", in.Workload, port))
		}
	}
	return nil
}

// pinned says what ties a port to its number, so that its name cannot be moved; "" if nothing does.
func (in *injection) pinned(port int) (manifest.Place, string) {
	if in.Knative {
		return manifest.Place{}, ""
	}
	for _, target := range in.ServicePorts() {
		if target.Number == port && !target.Named {
			return target.Place(), fmt.Sprintf("this Service finds port %d of %s by number, and changing that would cut off the old pods in mid-rollout", port, in.Workload)
		}
	}
	if hostNetwork := in.Spec.Get("hostNetwork"); hostNetwork.True() {
		return in.At(hostNetwork), fmt.Sprintf("with hostNetwork, clients find port %d by number on the node", port)
	}
	if !slices.ContainsFunc(in.app.Ports(), func(p manifest.DeclaredPort) bool { return p.Number == port && p.Name != "" }) {
		return in.At(in.app.Declared(port), in.app.Value), fmt.Sprintf("port %d has no name, so clients can find it only by number", port)
	}
	return manifest.Place{}, ""
}

func (in *injection) refusePinned(port int, at manifest.Place, cause string, several bool) error {
	steps := []string{"If a variable sets the app's port, keep the number and move the app: --app-port-env NAME (such as PORT or SERVER_PORT)."}
	if !in.Spec.Get("hostNetwork").True() {
		steps = append(steps, "Otherwise go by name, one step at a time:")
		name := in.app.Declared(port).Get("name").Text()
		var order []string
		if name == "" {
			name = "http"
			order = append(order, fmt.Sprintf("Give port %d of %s a name, such as http; apply, and wait for the rollout.", port, in.app))
		}
		order = append(order, fmt.Sprintf("Set the Service's targetPort to %s; apply.", name), "Run inject again.")
		for i, step := range order {
			steps = append(steps, fmt.Sprintf("  %d. %s", i+1, step))
		}
	}
	if several {
		steps = append(steps, "If this port needs no drain, name those that do with --port.")
	} else {
		steps = append(steps, "If this port needs no drain: --port none.")
	}
	return refuse(at, cause, steps...)
}

func (in *injection) checkPolicies(r relay) error {
	at, understood, found := in.PolicyAgainst(r.port, r.listen)
	const orMove = "Or keep the number and move the app: --app-port-env NAME."
	switch {
	case !found || r.movesApp():
		return nil
	case understood:
		return refuse(at, fmt.Sprintf("this policy admits port %d of %s by number, and would block the relay on port %d", r.port, in.Workload, r.listen),
			fmt.Sprintf("Admit the port by its name, or admit %d too, and apply that first.", r.listen), orMove)
	}
	return refuse(at, fmt.Sprintf("this policy names port %d, and would not treat the relay of %s on port %d alike", r.port, in.Workload, r.listen),
		fmt.Sprintf("Name %d there too, and apply that first.", r.listen), orMove)
}

var (
	errNothingToRelay = errors.New("no port to relay")

	// Stores tell their peers and clients their own port, or judge them by address.
	storePorts  = []int{1433, 1521, 2181, 2379, 5984, 7687, 9042, 9092, 11211, 26257, 26379}
	storeImages = regexp.MustCompile(`(^|/)(postgres(ql)?|pgbouncer|mysql|mariadb|redis|valkey|mongo(db)?|rabbitmq|clickhouse(-server)?|memcached|cassandra|` +
		`elasticsearch|opensearch|etcd|zookeeper|kafka|cockroach)([:@][^/]*)?$`)
)

// checkDoubts turns down, unless a relay was asked for, one whose safety depends on what the input does not show.
func (in *injection) checkDoubts(ports []int) error {
	const ask = "Make sure of that, and give --drain relay."
	mesh, meshed := in.Mesh()
	hostNetwork, chosen := in.Spec.Get("hostNetwork"), len(in.options.Ports) > 0
	switch {
	case in.options.Drain == DrainRelay || in.Knative:
	case len(ports) == 0:
		return &Refusal{err: errNothingToRelay}
	case meshed:
		return refuse(mesh.Evidence, fmt.Sprintf("it is in %s, whose proxy, port lists and policies would have to allow for the relay's port", mesh.Name), ask)
	case hostNetwork.True():
		return refuse(in.At(hostNetwork), "with hostNetwork, clients find its ports by number, and a relay's must be free on every node", "Give --drain relay and --app-port-env NAME.")
	case !chosen && in.options.AppPortEnv == "" && len(in.Services) == 0 && in.AmongServices():
		return refuse(in.At(), "no Service in the input selects these pods, so nothing shows how clients find its ports", "Give its Service too, or name the ports with --port.")
	case !chosen && (storeImages.MatchString(in.app.Get("image").Text()) || slices.ContainsFunc(ports, func(port int) bool { return slices.Contains(storePorts, port) })):
		return refuse(in.At(in.app.Value), "it seems to be a database or a broker, which must neither judge clients by their address nor tell them its own port", ask)
	case !chosen && len(ports) > 1 && in.options.AppPortEnv == "" && in.app.Get(manifest.ReadinessKey).Len() == 0:
		return refuse(in.At(in.app.Get("ports")), "it has no readiness probe to show on which of its ports it listens, and a relay is not ready until the app is", "Give it one, or name the ports with --port.")
	}
	return nil
}
