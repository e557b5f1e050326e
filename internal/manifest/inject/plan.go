// Package inject adds shutdownproxy to workloads, and takes it out again.
//
// makePlan decides everything and changes nothing. apply carries out a plan, and cannot fail.
package inject

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// plan is all that an injection does to a pod. Its times are in seconds.
type plan struct {
	Form         Form
	Image, Token string
	// Digest stands for the options, in the record.
	Digest string
	// Flags are shutdownproxy's, with the user's last.
	Flags               []string
	Resources, Security *yamldoc.Value

	Admin             int
	Captured, Watched []int
	// InstallsRules adds the init container that installs the capture rules.
	InstallsRules bool
	Relays        []relay
	AppPortEnv    string

	// Holds has an entry for each regular container whose hook is written, by its index.
	Holds map[int]config.Hold
	// Unheld says why no hook is written, or is empty.
	Unheld string
	// Grace is the pod's new grace period; 0 to leave it.
	Grace int
	// ReadyFor is how long a stopping pod must stay ready, since it did before.
	ReadyFor int
	// Brief means that the drain is kept short, since the pod's replacement waits for it.
	Brief bool

	// App is the index of the container that a relay, a wrapper or --supervise is for; noApp without those.
	App             int
	SharesProcesses bool
	Binary          string
	Entrypoint      []string
	// Mesh has the settings that are to be written.
	Mesh meshSettings

	Notes []Note
}

const noApp = -1

// planner holds what the steps of makePlan have in common.
type planner struct {
	w            *manifest.Workload
	servicePorts []manifest.ServicePort
	options      Options
	// given are the flags that the user passes on, and written are those that are added to them.
	given   manifest.Flags
	written *config.Config
	app     manifest.Container
	// obstacle is why the containers cannot be held, if there is a reason.
	obstacle *Refusal
	plan     plan
}

// makePlan works out what a pod gets, from the pod, what routes to it and the options. Its error may be a [*Refusal].
func makePlan(w *manifest.Workload, options Options) (plan, error) {
	p := &planner{w: w, servicePorts: w.ServicePorts(), options: options, given: options.flags()}
	p.plan = plan{Image: options.Image, Digest: options.digest(), App: noApp}
	for _, step := range []func() error{
		p.checkPod, p.planForm, p.planApp, p.planMesh, p.planHooks, p.planPorts, p.planTime, p.planProbes, p.planWrapper, p.planContainer, p.planFlags,
	} {
		if err := step(); err != nil {
			return plan{}, err
		}
	}
	return p.plan, nil
}

func (p *planner) note(at *yamldoc.Value, format string, args ...any) {
	p.plan.Notes = append(p.plan.Notes, Note{p.w.At(at), fmt.Sprintf(format, args...)})
}

// flag passes a value to shutdownproxy, unless the user has passed one.
func (p *planner) flag(name string, value any) {
	if flag := p.written.Lookup(name); !p.given.Has(name) || flag.Repeatable {
		_ = flag.Set(fmt.Sprint(value)) // planFlags finds a bad one.
	}
}

func (p *planner) wraps() bool { return p.plan.Form == FormWrapper }

// relays reports whether ports are to move, which happens only on request and on Knative.
func (p *planner) relays() bool {
	return p.options.Drain == DrainRelay || p.options.Drain != DrainWatch && (p.w.Knative || p.options.AppPortEnv != "")
}

// judgesLiveness reports whether the user has asked for something that needs the app's liveness probe.
func (p *planner) judgesLiveness() bool {
	return p.options.Supervise || p.given.Has("watchdog") || p.given.Has("stall-timeout")
}

// checkPod refuses pods in which what is about to be added cannot work.
func (p *planner) checkPod() error {
	if at := p.w.Windows(); at != nil {
		return refuse(p.w.At(at), "its pods can run on Windows, and shutdownproxy cannot")
	}
	lists := []*yamldoc.Value{p.w.Spec.Get("containers"), p.w.Spec.Get("initContainers"), p.w.Spec.Get("volumes")}
	for _, c := range p.w.Containers() {
		lists = append(lists, c.Get("ports"))
	}
	for _, list := range lists {
		for _, name := range []string{manifest.ProgramName, manifest.CaptureName, manifest.AdminPortName} {
			if i := manifest.Named(list, name); i >= 0 {
				return refuse(p.w.At(list.Items()[i]), "the name "+name+" is taken", "Rename or delete this entry.")
			}
		}
	}
	if name := p.w.Template.Get("metadata", "name"); p.w.Knative && name.Exists() {
		p.note(name, "Knative refuses a changed template under the same name; give the revision a new one")
	}
	return nil
}

var errNoToken = errors.New("a random token would roll the pods at each deploy; set " + config.Variable("hook-token") +
	", or give --hook-token, with a secret that stays the same, such as one from openssl rand -hex 16")

func (p *planner) planForm() error {
	w, options := p.w, p.options
	form := cmp.Or(options.Form, FormNative)
	if options.Form == "" && (w.Knative || options.Binary != "") {
		form = FormWrapper
	}
	p.plan.Form, p.written = form, config.New(form != FormWrapper)
	switch {
	case form == FormWrapper:
		return nil
	case w.Knative:
		return refuse(w.At(), "Knative has no native sidecars, and signals an ordinary one together with the app, so only a wrapper can drain",
			"Leave out --form. For a sidecar as a watchdog, copy examples/knative.")
	case form == FormSidecar && w.RunsToCompletion():
		return refuse(w.At(w.Spec.Get("restartPolicy")), "an ordinary sidecar would keep this pod from ever completing", "Use --form native or --form wrapper.")
	case options.Binary != "" || len(options.Command) > 0:
		return refuse(w.At(), "--binary and --command are for a wrapper, and the form here is "+string(form), "Add --form wrapper, or leave them out.")
	case options.HookToken == "" && options.repeatable:
		return errNoToken
	}
	p.plan.Token = cmp.Or(options.HookToken, rand.Text())
	return nil
}

// planApp finds the app's container, for the options that need one. It takes only plain evidence, and otherwise asks.
func (p *planner) planApp() error {
	if !p.relays() && !p.wraps() && !p.judgesLiveness() {
		return nil
	}
	w, containers := p.w, p.w.RegularContainers()
	isNamed := func(name string) func(manifest.Container) bool {
		return func(c manifest.Container) bool { return c.Name() == name }
	}
	cause, clues := "any of several containers could be the app", []func(manifest.Container) bool{
		func(c manifest.Container) bool { return !c.IsMeshProxy() },
		func(c manifest.Container) bool { return w.Knative && c.Is(w.ServingContainer()) },
		isNamed(w.PodAnnotation("kubectl.kubernetes.io/default-container").Text()),
		p.servesAService,
		func(c manifest.Container) bool { return len(p.servicePorts) == 0 && len(c.Ports()) > 0 },
		func(c manifest.Container) bool {
			return !p.relays() && !p.wraps() && c.Get(manifest.LivenessKey).Exists()
		},
	}
	if name := p.options.Container; name != "" {
		cause, clues = "there is no container "+name, append(clues[:0], isNamed(name))
	}
	for _, clue := range clues {
		if app, ok := manifest.Only(containers, clue); ok {
			if p.app, p.plan.App = app, slices.IndexFunc(containers, app.Is); w.Knative && !app.Is(w.ServingContainer()) {
				return refuse(w.At(app.Value), fmt.Sprintf("Knative sends no requests to %s", app), "Leave out --container.")
			}
			return nil
		}
	}
	return refuse(w.At(w.Spec.Get("containers")), cause, "Name the app's with --container, one of: "+strings.Join(mapped(containers, manifest.Container.Name), ", ")+".")
}

func (p *planner) servesAService(c manifest.Container) bool {
	return slices.ContainsFunc(p.servicePorts, func(port manifest.ServicePort) bool { return port.Owner.Is(c) })
}

// planFlags refuses flags, the user's among them, with which shutdownproxy would not start.
func (p *planner) planFlags() error {
	if !p.wraps() {
		p.flag("hook-token", p.plan.Token)
	}
	p.plan.Flags = append(p.written.Args(), p.options.Flags...)
	all := parseFlags(p.plan.Flags, !p.wraps())
	if len(all.Faults) > 0 {
		return refuse(p.w.At(), "shutdownproxy would not start: "+all.Faults[0].Text)
	}
	if _, faults := all.Resolve(p.w, ""); len(faults) > 0 {
		return &Refusal{Place: p.w.At(), Cause: "shutdownproxy would not start: " + faults[0].Error(), err: faults[0]}
	}
	return nil
}

// summary says in a line what a pod gets.
func (pl plan) summary() (Action, string) {
	action, parts := Watch, []string(nil)
	if len(pl.Relays) > 0 {
		action, parts = Relay, append(parts, "relays "+portList(mapped(pl.Relays, func(r relay) int { return r.Port })))
	}
	if len(pl.Captured) > 0 {
		if action, parts = Capture, append(parts, "captures "+portList(pl.Captured)); !pl.InstallsRules {
			parts[0] += " if the node agent is there, and otherwise watches"
		}
	}
	if len(pl.Watched) > 0 {
		parts = append(parts, "watches "+portList(pl.Watched))
	}
	if parts == nil {
		parts = append(parts, "has no port to drain")
	}
	if pl.Unheld != "" {
		parts = append(parts, "holds no container, since "+pl.Unheld)
	} else if pl.Brief {
		parts = append(parts, "drains briefly, since its replacement waits for it")
	}
	return action, strings.Join(parts, "; ")
}
