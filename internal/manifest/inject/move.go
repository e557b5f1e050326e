package inject

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// firstOpenPort is the lowest that a process may listen on without privileges.
const firstOpenPort = 1024

// upstreamOf returns where one of the app's ports will be.
func (in *injection) upstreamOf(port int) int {
	if i := slices.IndexFunc(in.relays, func(r relay) bool { return r.port == port }); i >= 0 {
		return in.relays[i].upstream
	}
	return port
}

func (in *injection) setPortFlags() error {
	if len(in.relays)+len(in.watched) == 0 {
		in.flag("listen", config.None)
	}
	for i, r := range in.relays {
		upstream := config.Address{Port: r.upstream}
		switch {
		case i > 0 && r.serverFirst:
			in.flag("route", fmt.Sprintf("%d=%s/tcp", r.listen, upstream))
		case i > 0:
			in.flag("route", fmt.Sprintf("%d=%s", r.listen, upstream))
		default:
			in.flag("listen", config.Address{Port: r.listen})
			in.flag("upstream", upstream)
			if r.serverFirst {
				in.flag("protocol", "tcp")
			}
		}
	}
	for _, port := range in.watched {
		in.flag("watch", port)
	}
	in.setSource()
	if in.admin != config.DefaultAdminPort {
		in.flag("admin", config.Address{Port: in.admin})
	}
	return nil
}

// setSource keeps an app that trusts loopback from trusting every client. Knative's apps have always seen only queue-proxy, on loopback.
func (in *injection) setSource() {
	switch given := in.extra.Config; {
	case len(in.relays) == 0 || in.Knative || in.extra.Has("source"):
	case given.ForwardedFor || given.ProxyProtocol:
		in.note(in.app.Value, "%s will see every client as loopback, from which apps commonly accept a forwarded address; if it trusts loopback in other ways, add -- --source pod", in.app)
	default:
		in.flag("source", config.SourcePod)
	}
}

func (in *injection) movePorts() error {
	if len(in.relays)+len(in.watched) == 0 && !in.RunsToCompletion() && len(in.options.Ports) == 0 {
		in.note(in.app.Value, "%s has no port to drain, so no request will be watched; if it listens, declare the port or give --port", in.app)
	}
	for _, r := range in.relays {
		if !r.movesApp() {
			in.moveName(r)
		} else if err := in.moveApp(r); err != nil {
			return err
		}
	}
	return nil
}

// moveName gives a named port the relay's number. The entry stays with the
// app: a pod's containers share their ports, whereas a name declared by a
// native sidecar is invisible to older clusters' Services and to some network plug-ins.
func (in *injection) moveName(r relay) {
	if in.Knative {
		in.moveServingPort(r)
		return
	}
	for _, port := range in.app.Ports() {
		if port.Number == r.port && port.Name != "" {
			in.journal.set(location("app/ports").child(port.Name).child("containerPort"), yamldoc.Int(r.listen))
		}
	}
	in.keepDeclared(r)
	services := in.Services
	if len(services) == 0 {
		in.note(in.app.Declared(r.listen), "no Service in the input selects these pods; one that finds port %d by number keeps working, but bypasses the relay", r.port)
	}
	for _, service := range services {
		if service.Get("spec", "clusterIP").Text() == "None" {
			in.note(in.app.Declared(r.listen), "clients of the headless %s that dial port %d by number bypass the relay; --app-port-env covers them too", service, r.port)
		}
	}
}

// keepDeclared declares the app's own port under another name. Server-side apply merges ports by number, so
// where another manager owns the old entry that would otherwise stay, and its name with it.
func (in *injection) keepDeclared(r relay) {
	entry := yamldoc.Map().Set("name", yamldoc.String(fmt.Sprint("upstream-", r.port))).Set("containerPort", yamldoc.Int(r.port))
	if in.app.Declared(r.listen).Get("hostPort").IntOr(0) != 0 {
		entry.Set("hostPort", yamldoc.Int(0))
	}
	if in.app.Declared(r.port) == nil && !in.Spec.Get("hostNetwork").True() {
		in.journal.add("app/ports", entry)
	}
}

// moveServingPort leaves a Knative app where it was, which suits one that ignores PORT as well as one that reads it.
func (in *injection) moveServingPort(r relay) {
	if in.app.Get("ports").Len() == 0 {
		in.journal.ensure("app/ports", yamldoc.List()).Append(yamldoc.Map().Set("containerPort", yamldoc.Int(r.listen)))
		in.journal.log(manifest.OpAdd, "app/ports/0", nil, nil)
	} else {
		in.journal.set("app/ports/0/containerPort", yamldoc.Int(r.listen))
	}
	// The kubelet would expand $(PORT) to the relay's.
	pin := func(at location, v *yamldoc.Value) {
		if v.Kind() == yamldoc.KindString {
			in.journal.set(at, yamldoc.String(manifest.VariableReference.ReplaceAllStringFunc(v.Text(), func(reference string) string {
				if reference == "$(PORT)" {
					return strconv.Itoa(r.upstream)
				}
				return reference
			})))
		}
	}
	for _, key := range []string{"command", "args"} {
		for i, word := range in.app.Get(key).Items() {
			pin(location("app").child(key).child(strconv.Itoa(i)), word)
		}
	}
}

func (in *injection) moveApp(r relay) error {
	for _, port := range in.app.Get("ports").Items() {
		if !manifest.IsTCP(port) && port.Get("containerPort").IntOr(0) == r.port {
			return refuse(in.At(port), fmt.Sprintf("the app also takes %s on port %d, which would move with it and cannot be relayed", port.Get("protocol").Text(), r.port),
				"Let the Service find the TCP port by name, and leave out --app-port-env.")
		}
	}
	name, value := in.options.AppPortEnv, yamldoc.String(strconv.Itoa(r.upstream))
	variable, at := yamldoc.Map().Set("name", yamldoc.String(name)).Set("value", value), location("app/env").child(name)
	switch old := in.app.Env(name); {
	case old == nil:
		in.note(in.app.Value, "%s does not declare %s; unless it reads that variable, it will collide with the relay on port %d", in.app, name, r.port)
		in.journal.add("app/env", variable)
	case old.Get("valueFrom").Exists():
		in.journal.set(at, variable)
	default:
		in.journal.set(at.child("value"), value)
	}
	if r.listen >= firstOpenPort || in.form == FormWrapper {
		return nil
	}
	// The sidecar has no privileges. This setting is the pod's own, and the restricted profile allows it.
	const sysctl, sysctls = "net.ipv4.ip_unprivileged_port_start", location("spec/securityContext/sysctls")
	if hostNetwork := in.Spec.Get("hostNetwork"); hostNetwork.True() {
		return refuse(in.At(hostNetwork), fmt.Sprintf("an unprivileged sidecar cannot listen on the node's port %d", r.listen),
			"Use --form wrapper, which has the app's own privileges.")
	}
	lowest := yamldoc.String(strconv.Itoa(r.listen))
	if old := in.journal.slot(sysctls.child(sysctl)).get(); old == nil {
		in.journal.add(sysctls, yamldoc.Map().Set("name", yamldoc.String(sysctl)).Set("value", lowest))
	} else if old.Get("value").IntOr(firstOpenPort) > r.listen {
		in.journal.set(sysctls.child(sysctl).child("value"), lowest)
	}
	return nil
}
