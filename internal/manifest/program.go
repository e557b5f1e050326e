package manifest

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// How shutdownproxy appears in a pod. ProgramName also names the container and volume that inject adds,
// and CaptureName the init container that installs the capture rules.
const (
	ProgramName   = "shutdownproxy"
	AdminPortName = "shutdown-admin"
	CaptureName   = ProgramName + "-capture"
	ImageUser     = 65532
)

// Program is how a pod runs shutdownproxy.
type Program struct {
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
	// DrainLimit is the longest drain, by the flags that the manifest shows.
	DrainLimit time.Duration
}

// Route is a traffic port and the app's port behind it, which is 0 if it is unknown or outside the pod.
type Route struct {
	Listen, Upstream int
	At               *yamldoc.Value
}

// FindProgram returns nil if the pod shows no sign of running shutdownproxy.
func FindProgram(w *Workload) *Program {
	for _, c := range w.Containers() {
		if command, args := invocation(c); command != nil {
			program := &Program{Container: c, Command: command, Wrapper: command.Text() == "run", Flags: ParseFlags(c, args, command.Text() != "run")}
			return program.resolve(w)
		}
	}
	for _, c := range w.Containers() {
		if wrapper, ok := hiddenInvocation(c, w.Record().Exists()); ok {
			program := &Program{Container: c, Wrapper: wrapper, Flags: ParseFlags(c, nil, !wrapper)}
			program.Flags.partial = true
			return program.resolve(w)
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
	flags := ParseFlags(c, args[1:], args[0].Text() == "sidecar")
	// Other programs have a run and a --grace too, so all of the arguments must be what shutdownproxy would take.
	if args[0].Text() == "sidecar" {
		return len(flags.Faults)+len(flags.Rest) == 0 && (flags.Has("hook-token") || flags.Has("envoy-admin"))
	}
	hasCommand := len(flags.Rest) > 0 && args[len(args)-len(flags.Rest)-1].Text() == "--"
	return len(flags.Faults) == 0 && hasCommand && slices.ContainsFunc([]string{"grace", "min-wait", "stall-timeout", "liveness", "envoy-admin"}, flags.Has)
}

var shellInvocation = lazy.Regexp(`\b` + ProgramName + `\s+(run|sidecar)\b`)

// hiddenInvocation sees shutdownproxy in a shell script, or in the image's own entrypoint.
func hiddenInvocation(c Container, injected bool) (wrapper, ok bool) {
	if match := shellInvocation().FindStringSubmatch(strings.Join(slices.Concat(Texts(c.Get("command")), Texts(c.Get("args"))), " ")); match != nil {
		return match[1] == "run", true
	}
	ok = c.Get("env").Len() > 0 && len(ParseFlags(c, nil, true).values) > 0 || !injected && Named(c.Get("ports"), AdminPortName) >= 0
	return c.Name() != ProgramName && c.Env(config.Variable("hook-token")) == nil, ok && c.Get("command").Len() == 0
}

// resolve works out the ports and faults as shutdownproxy would, less what depends on values that the manifest does not show.
func (p *Program) resolve(w *Workload) *Program {
	flags, port := p.Flags, p.Container.Env("PORT")
	portText, portKnown := p.Container.expand(port.Get("value").Text())
	if w.Knative && p.Container.Is(w.ServingContainer()) {
		portText = strconv.Itoa(w.ServingPort())
	}
	unknown := func(name string) bool {
		return !flags.Get(name).Known || name == "listen" && !flags.Has(name) && (!portKnown || port.Get("valueFrom").Exists())
	}
	known := func(name string, port int) int {
		if unknown(name) {
			return 0
		}
		return port
	}
	plan, faults := flags.Resolve(w, portText)
	p.Faults = slices.DeleteFunc(faults, func(fault *config.Error) bool { return slices.ContainsFunc(fault.Flags, unknown) })
	if p.Admin = known("admin", plan.Admin.Port); !flags.Has("admin") && flags.partial {
		p.Admin = cmp.Or(p.Container.PortNumber(yamldoc.String(AdminPortName)), config.DefaultAdminPort)
	}
	p.DrainLimit = plan.Budget.DrainLimit
	p.RoutesKnown = !unknown("route") && (len(plan.Ports) == 0 || !unknown("listen"))
	for i, r := range plan.Ports {
		switch {
		case i > 0:
			p.Routes = append(p.Routes, Route{r.Listen.Port, inPod(r.Upstream), flags.Get("route").At})
		case !flags.Has("envoy-admin"):
			at := cmp.Or(flags.Get("listen").At, flags.Get("upstream").At, p.Container.Value)
			p.Routes = append(p.Routes, Route{known("listen", r.Listen.Port), known("upstream", inPod(r.Upstream)), at})
		}
	}
	return p
}

// inPod returns the port of an address in the pod, and 0 for any other.
func inPod(address config.Address) int {
	if slices.Contains([]string{"", "localhost", "::1", "::", "0.0.0.0"}, address.Host) || strings.HasPrefix(address.Host, "127.") {
		return address.Port
	}
	return 0
}

// ListensOn reports whether a port is the relay's.
func (p *Program) ListensOn(port int) bool {
	return port != 0 && slices.ContainsFunc(p.Routes, func(r Route) bool { return r.Listen == port })
}

// Observed returns the ports that are captured or watched.
func (p *Program) Observed() []int {
	return slices.Concat(p.Flags.Config.Capture, p.Flags.Config.Watch)
}

// RelayOf returns the traffic port in front of one of the app's ports.
func (p *Program) RelayOf(upstream int) (Route, bool) {
	i := slices.IndexFunc(p.Routes, func(r Route) bool { return r.Upstream == upstream })
	if i < 0 || upstream == 0 || p.ListensOn(upstream) {
		return Route{}, false
	}
	return p.Routes[i], true
}

// Others are the containers other than shutdownproxy's.
func (p *Program) Others(w *Workload) []Container {
	return slices.DeleteFunc(w.Containers(), func(c Container) bool { return c.Value == p.Container.Value })
}

// App returns the app's container, where the manifest leaves no doubt.
func (p *Program) App(w *Workload) (Container, bool) {
	r, _ := ParseRecord(w.Record().Text()) // A damaged one names no container.
	if p.Wrapper {
		return p.Container, true
	} else if name := cmp.Or(p.Flags.Get("app-container").Text, r.Container); name != "" {
		return w.Container(name)
	}
	return Only(p.Others(w), func(c Container) bool { return !c.Native })
}
