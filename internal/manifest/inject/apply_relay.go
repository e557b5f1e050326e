package inject

import (
	"fmt"
	"strconv"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

func (e *editor) movePorts() {
	// Probes go first, while names still stand for the app's own numbers.
	e.keepProbesOnApp()
	for _, r := range e.plan.Relays {
		opened := r.Listen
		switch {
		case e.w.Knative:
			e.moveServingPort(r)
		case r.movesApp():
			opened = r.Upstream
			e.moveApp(r)
		default:
			e.moveName(r)
		}
		e.journal.Ports, e.journal.Routes = append(e.journal.Ports, opened), append(e.journal.Routes, [2]int{r.Listen, r.Upstream})
	}
}

// keepProbesOnApp has each probe go on asking the app, and not the relay. Knative demands that they follow the serving port.
func (e *editor) keepProbesOnApp() {
	for _, key := range []string{manifest.StartupKey, manifest.LivenessKey, manifest.ReadinessKey} {
		h, _ := e.app.Handler(key)
		r, moved := e.plan.relayOf(h.Port)
		stated, numeric := h.Get("port").Int()
		port := r.Upstream
		if e.w.Knative {
			port, moved = r.Listen, moved && numeric
		}
		if moved && stated != port {
			e.journal.set(location("app").child(key).child(h.Kind).child("port"), yamldoc.Int(port))
		}
	}
}

// moveName gives a named port the relay's number. The entry stays with the app: a pod's containers share their ports,
// whereas a name declared by a native sidecar is invisible to older clusters' Services and to some network plug-ins.
func (e *editor) moveName(r relay) {
	for _, port := range e.app.Ports() {
		if port.Number == r.Port && port.Name != "" {
			e.journal.set(location("app/ports").child(port.Name).child("containerPort"), yamldoc.Int(r.Listen))
		}
	}
	// Server-side apply merges ports by number. Without an entry for the old one, another manager's would stay, and its name with it.
	entry := named(fmt.Sprint("upstream-", r.Port)).Set("containerPort", yamldoc.Int(r.Port))
	if e.app.Declared(r.Listen).Get("hostPort").IntOr(0) != 0 {
		entry.Set("hostPort", yamldoc.Int(0))
	}
	if e.app.Declared(r.Port) == nil {
		e.journal.add("app/ports", entry)
	}
}

// moveServingPort leaves a Knative app where it was, which suits one that ignores PORT as well as one that reads it.
func (e *editor) moveServingPort(r relay) {
	if e.app.Get("ports").Len() == 0 {
		e.journal.ensure("app/ports", yamldoc.List()).Append(yamldoc.Map().Set("containerPort", yamldoc.Int(r.Listen)))
		e.journal.log(manifest.OpAdd, "app/ports/0", nil)
	} else {
		e.journal.set("app/ports/0/containerPort", yamldoc.Int(r.Listen))
	}
	// The kubelet would expand $(PORT) to the relay's.
	pin := func(reference string) string {
		if reference == "$(PORT)" {
			return strconv.Itoa(r.Upstream)
		}
		return reference
	}
	for _, key := range []string{"command", "args"} {
		for i, word := range e.app.Get(key).Items() {
			if word.Kind() == yamldoc.KindString {
				e.journal.set(location("app").child(key).child(strconv.Itoa(i)), yamldoc.String(manifest.VariableReference().ReplaceAllStringFunc(word.Text(), pin)))
			}
		}
	}
}

func (e *editor) moveApp(r relay) {
	name, value := e.plan.AppPortEnv, yamldoc.String(strconv.Itoa(r.Upstream))
	variable, at := named(name).Set("value", value), location("app/env").child(name)
	switch old := e.app.Env(name); {
	case old == nil:
		e.journal.add("app/env", variable)
	case old.Get("valueFrom").Exists():
		e.journal.set(at, variable)
	default:
		e.journal.set(at.child("value"), value)
	}
	if r.Listen >= firstOpenPort || e.plan.Form == FormWrapper {
		return
	}
	// The sidecar has no privileges. This setting is the pod's own, and the restricted profile allows it.
	const sysctl, sysctls = "net.ipv4.ip_unprivileged_port_start", location("spec/securityContext/sysctls")
	lowest := yamldoc.String(strconv.Itoa(r.Listen))
	if old := e.journal.slot(sysctls.child(sysctl)).get(); old == nil {
		e.journal.add(sysctls, named(sysctl).Set("value", lowest))
	} else if old.Get("value").IntOr(firstOpenPort) > r.Listen {
		e.journal.set(sysctls.child(sysctl).child("value"), lowest)
	}
}
