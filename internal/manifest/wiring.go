package manifest

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// How shutdownproxy appears in a pod. ProgramName also names the container and volume that inject adds.
const (
	ProgramName   = "shutdownproxy"
	AdminPortName = "shutdown-admin"
	ImageUser     = 65532

	OwnHookPath = "/prestop"
	AppHookPath = "/prestop/app"
	TokenHeader = "X-Shutdown-Token"
)

// Wiring is how a pod runs shutdownproxy.
type Wiring struct {
	Container Container
	// Command is the word "run" or "sidecar"; nil where the image supplies it.
	Command *yamldoc.Value
	Wrapper bool
	Flags   Flags
	// Faults are the contradictions among the flags.
	Faults []*config.Error
	Admin  int // 0 if unknown
	Routes []Route
	// RoutesKnown is false if there may be more routes than the manifest shows.
	RoutesKnown bool
}

// Route is a traffic port and the app's port behind it, which is 0 if it is unknown or outside the pod.
type Route struct {
	Listen, Upstream int
	At               *yamldoc.Value
}

// FindWiring returns nil if the pod shows no sign of running shutdownproxy.
func FindWiring(w *Workload) *Wiring {
	for _, c := range w.Containers() {
		if command, args := invocation(c); command != nil {
			wired := &Wiring{Container: c, Command: command, Wrapper: command.Text() == "run", Flags: ParseFlags(c, args, command.Text() != "run")}
			return wired.resolve(w)
		}
	}
	for _, c := range w.Containers() {
		if wrapper, ok := hiddenInvocation(c, w.Record().Exists()); ok {
			wired := &Wiring{Container: c, Wrapper: wrapper, Flags: ParseFlags(c, nil, !wrapper)}
			wired.Flags.partial = true
			return wired.resolve(w)
		}
	}
	return nil
}

// invocation finds "shutdownproxy run" or "shutdownproxy sidecar", and the arguments after it.
func invocation(c Container) (command *yamldoc.Value, args []*yamldoc.Value) {
	words := slices.Concat(c.Get("command").Items(), c.Get("args").Items())
	for i, word := range words {
		if word.Text() != "run" && word.Text() != "sidecar" {
			continue
		}
		if i > 0 && path.Base(words[i-1].Text()) == ProgramName || i == 0 && c.Get("command").Len() == 0 && imageRunsIt(c, words) {
			return word, words[i+1:]
		}
	}
	return nil, nil
}

// imageRunsIt judges whether arguments are meant for an entrypoint that is shutdownproxy.
func imageRunsIt(c Container, args []*yamldoc.Value) bool {
	if c.Name() == ProgramName || strings.HasPrefix(path.Base(c.Get("image").Text()), ProgramName) && args[0].Text() == "sidecar" {
		return true
	}
	flags := ParseFlags(c, args[1:], true)
	return slices.ContainsFunc([]string{"hook-token", "grace", "min-wait", "stall-timeout", "liveness", "envoy-admin"}, flags.Has)
}

var shellInvocation = regexp.MustCompile(`\b` + ProgramName + `\s+(run|sidecar)\b`)

// hiddenInvocation sees shutdownproxy in a shell script, or in the image's own entrypoint.
func hiddenInvocation(c Container, injected bool) (wrapper, ok bool) {
	if match := shellInvocation.FindStringSubmatch(strings.Join(slices.Concat(Texts(c.Get("command")), Texts(c.Get("args"))), " ")); match != nil {
		return match[1] == "run", true
	}
	ok = len(ParseFlags(c, nil, true).values) > 0 || !injected && Named(c.Get("ports"), AdminPortName) >= 0
	return c.Name() != ProgramName && c.Env(config.Variable("hook-token")) == nil, ok && c.Get("command").Len() == 0
}

// resolve works out the ports and faults as shutdownproxy would, less what depends on values that the manifest does not show.
func (wired *Wiring) resolve(w *Workload) *Wiring {
	flags, port := wired.Flags, wired.Container.Env("PORT")
	portText, portKnown := wired.Container.expand(port.Get("value").Text())
	environment := map[string]string{"PORT": portText}
	if w.Knative {
		environment["K_SERVICE"], environment["K_REVISION"] = "set", "set"
		if wired.Container.Value == w.ServingContainer().Value {
			environment["PORT"] = strconv.Itoa(w.ServingPort())
		}
	}
	unknown := func(name string) bool {
		return !flags.Get(name).Known || name == "listen" && !flags.Has(name) && (!portKnown || port.Get("valueFrom").Exists())
	}
	local := func(name string, address config.Address) int {
		if unknown(name) || name == "upstream" && !isLocal(address.Host) {
			return 0
		}
		return address.Port
	}
	plan, faults := flags.Config.Resolve(func(name string) string { return environment[name] })
	wired.Faults = slices.DeleteFunc(faults, func(fault *config.Error) bool { return slices.ContainsFunc(fault.Flags, unknown) })
	if wired.Admin = local("admin", plan.Admin); !flags.Has("admin") && flags.partial {
		wired.Admin = cmp.Or(wired.Container.PortNumber(yamldoc.String(AdminPortName)), config.DefaultAdminPort)
	}
	wired.RoutesKnown = !unknown("route") && (len(plan.Ports) == 0 || !unknown("listen"))
	for i, r := range plan.Ports {
		switch {
		case i > 0 && isLocal(r.Upstream.Host):
			wired.Routes = append(wired.Routes, Route{r.Listen.Port, r.Upstream.Port, flags.Get("route").At})
		case i > 0:
			wired.Routes = append(wired.Routes, Route{r.Listen.Port, 0, flags.Get("route").At})
		case !flags.Has("envoy-admin"):
			at := cmp.Or(flags.Get("listen").At, flags.Get("upstream").At, wired.Container.Value)
			wired.Routes = append(wired.Routes, Route{local("listen", r.Listen), local("upstream", r.Upstream), at})
		}
	}
	return wired
}

func isLocal(host string) bool {
	return slices.Contains([]string{"", "localhost", "::1", "::", "0.0.0.0"}, host) || strings.HasPrefix(host, "127.")
}

// ListensOn reports whether a port is the relay's.
func (wired *Wiring) ListensOn(port int) bool {
	return port != 0 && slices.ContainsFunc(wired.Routes, func(r Route) bool { return r.Listen == port })
}

// RelayOf returns the traffic port in front of one of the app's ports.
func (wired *Wiring) RelayOf(upstream int) (Route, bool) {
	i := slices.IndexFunc(wired.Routes, func(r Route) bool { return r.Upstream == upstream })
	if i < 0 || upstream == 0 || wired.ListensOn(upstream) {
		return Route{}, false
	}
	return wired.Routes[i], true
}

// Neighbours are the containers other than shutdownproxy's.
func (wired *Wiring) Neighbours(w *Workload) []Container {
	return slices.DeleteFunc(w.Containers(), func(c Container) bool { return c.Value == wired.Container.Value })
}

// App returns the app's container, where the manifest leaves no doubt.
func (wired *Wiring) App(w *Workload) (Container, bool) {
	if wired.Wrapper {
		return wired.Container, true
	}
	if name := wired.Flags.Get("app-container").Text; name != "" {
		if app, ok := w.Container(name); ok && app.Value != wired.Container.Value {
			return app, true
		}
	}
	if r, err := ParseRecord(w.Record().Text()); err == nil {
		return RecordedApp(w, r)
	}
	neighbours := wired.Neighbours(w)
	if app, ok := Only(neighbours, func(c Container) bool {
		return len(wired.Routes) > 0 && (c.Declared(wired.Routes[0].Upstream) != nil ||
			c.Env("PORT").Get("value").Text() == strconv.Itoa(wired.Routes[0].Upstream))
	}); ok {
		return app, true
	}
	return Only(neighbours, func(c Container) bool { return !c.Native })
}
