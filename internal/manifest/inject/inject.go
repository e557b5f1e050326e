// Package inject adds shutdownproxy to workloads, and takes it out again.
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

// injection is the work on one workload.
type injection struct {
	*manifest.Workload
	journal journal
	options Options
	extra   manifest.Flags // the flags that the user passes on

	// watching means that no port may be relayed.
	watching bool
	form     Form
	app      manifest.Container
	servers  [][]manifest.Container // as they were before any change
	admin    int
	relays   []relay
	watched  []int
	// drain is the longest drain, in seconds.
	drain   int
	token   string
	written *config.Config
	notes   []Note
}

// wire works on a draft, which is dropped if a step refuses.
func wire(w *manifest.Workload, options Options, watching bool) (Decision, error) {
	in := &injection{Workload: w.Draft(), options: options, extra: options.flags(), watching: watching}
	steps := []func() error{
		in.chooseForm, in.chooseApp, in.checkPod, in.planPorts, in.setPortFlags,
		// Probes go before ports, while names still stand for the app's own numbers.
		in.pointProbes, in.movePorts, in.setBudget, in.tellMesh, in.addProgram, in.checkResult, in.journal.save,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return Decision{}, err
		}
	}
	d := Decision{Object: w.String(), Action: Watch, Reason: "a watch was asked for", Notes: in.notes, after: in.Template}
	if len(in.relays) > 0 {
		d.Action, d.Reason = Relay, "nothing in the input stands against a relay"
	} else if len(in.watched) == 0 {
		d.Reason = "it has no port to drain, so it only waits"
	}
	return d, nil
}

// checkResult refuses flags, the user's among them, with which shutdownproxy would not start.
func (in *injection) checkResult() error {
	wired := manifest.FindWiring(in.Workload)
	if faults := wired.Flags.Faults; len(faults) > 0 {
		return refuse(in.At(), "shutdownproxy would not start: "+faults[0].Text)
	}
	if len(wired.Faults) > 0 {
		return &Refusal{Place: in.At(), Cause: "shutdownproxy would not start: " + wired.Faults[0].Error(), err: wired.Faults[0]}
	}
	return nil
}

func (in *injection) note(at *yamldoc.Value, format string, args ...any) {
	in.notes = append(in.notes, Note{in.At(at), fmt.Sprintf(format, args...)})
}

// flag passes a value to shutdownproxy, unless the user has passed one.
func (in *injection) flag(name string, value any) {
	if flag := in.written.Lookup(name); !in.extra.Has(name) || flag.Repeatable {
		_ = flag.Set(fmt.Sprint(value)) // checkResult finds a bad one
	}
}

func (in *injection) chooseForm() error {
	in.form = in.options.Form
	if in.form == "" {
		in.form = FormNative
		if in.Knative || in.options.Binary != "" {
			in.form = FormWrapper
		}
	}
	in.written = config.New(in.form != FormWrapper)
	switch {
	case in.Knative && in.form != FormWrapper:
		return refuse(in.At(), "Knative has no native sidecars, and signals an ordinary one together with the app, so only a wrapper can drain",
			"Leave out --form. For a sidecar as a watchdog, copy examples/knative.")
	case in.form == FormSidecar && in.RunsToCompletion():
		return refuse(in.At(in.Spec.Get("restartPolicy")), "an ordinary sidecar would keep this pod from ever completing",
			"Use --form native or --form wrapper.")
	case in.form != FormWrapper && (in.options.Binary != "" || len(in.options.Command) > 0):
		return refuse(in.At(), "--binary and --command are for a wrapper, and the form here is "+string(in.form),
			"Add --form wrapper, or leave them out.")
	}
	return nil
}

// appClues are tried in turn, until one fits a single container.
func (in *injection) appClues() []func(manifest.Container) bool {
	ports, servers := in.ServicePorts(), slices.Concat(in.servers...)
	isDefault := func(c manifest.Container) bool {
		return c.Name() == in.PodAnnotation("kubectl.kubernetes.io/default-container").Text()
	}
	clues := []func(manifest.Container) bool{
		func(manifest.Container) bool { return true },
		func(c manifest.Container) bool { return in.Knative && c.Get("ports").Len() > 0 },
	}
	if len(servers) == 0 && !slices.ContainsFunc(ports, func(p manifest.ServicePort) bool { return !p.Scraped() }) {
		// Where the Services ask only for metrics, those are the traffic.
		for _, p := range ports {
			if !p.Owner.Native {
				servers = append(servers, in.MayServe(p)...)
			}
		}
		clues = append(clues, isDefault)
	}
	if len(servers) == 0 {
		return append(clues, isDefault,
			func(c manifest.Container) bool {
				return len(ports) == 0 && slices.ContainsFunc(c.Ports(), func(p manifest.DeclaredPort) bool { return !c.Scraped(p.Number) })
			},
			func(c manifest.Container) bool { return !c.IsExporter() },
			func(c manifest.Container) bool { return len(ports) == 0 && len(c.Ports()) > 0 })
	}
	likeliest := servers[max(slices.IndexFunc(servers, func(c manifest.Container) bool { return !c.IsExporter() }), 0)]
	return append(clues,
		func(c manifest.Container) bool { return c.Among(servers) },
		func(c manifest.Container) bool { return c.Among(servers) && isDefault(c) },
		func(c manifest.Container) bool {
			return slices.ContainsFunc(ports, func(p manifest.ServicePort) bool { return p.Owner.Value == c.Value && !p.Scraped() && !c.IsExporter() })
		},
		// A wrong guess costs a watch nothing, since the others are held too.
		func(c manifest.Container) bool { return in.watching && c.Value == likeliest.Value })
}

func (in *injection) chooseApp() error {
	in.servers = in.Servers()
	containers, clues := in.RegularContainers(), in.appClues()
	cause := "any of several containers could be the app"
	if name := in.options.Container; name != "" {
		clues, cause = []func(manifest.Container) bool{func(c manifest.Container) bool { return c.Name() == name }}, "there is no container "+name
	}
	for _, clue := range clues {
		if app, ok := manifest.Only(containers, clue); ok {
			in.app = app
			in.journal = journal{template: in.Template, app: app.Value,
				Record: manifest.Record{Format: manifest.FirstFormat, Container: app.Name(), Options: in.options.digest()}}
			return nil
		}
	}
	var names []string
	for _, c := range containers {
		names = append(names, c.Name())
	}
	return refuse(in.At(in.Spec.Get("containers")), cause, "Name the app's with --container, one of: "+strings.Join(names, ", ")+".")
}

var errNoToken = errors.New("a random token would roll the pods at each deploy; set " + config.Variable("hook-token") +
	", or give --hook-token, with a secret that stays the same, such as one from openssl rand -hex 16")

// checkPod refuses pods in which what is about to be added cannot work.
func (in *injection) checkPod() error {
	for _, os := range []*yamldoc.Value{in.Spec.Get("os", "name"), in.Spec.Get("nodeSelector", "kubernetes.io/os")} {
		if os.Text() == "windows" {
			return refuse(in.At(os), "shutdownproxy does not run on Windows", "Leave this workload out: name the others with --only.")
		}
	}
	for _, list := range []*yamldoc.Value{in.Spec.Get("containers"), in.Spec.Get("initContainers"), in.Spec.Get("volumes"), in.app.Get("ports")} {
		if i := max(manifest.Named(list, manifest.ProgramName), manifest.Named(list, manifest.AdminPortName)); i >= 0 {
			taken := list.Items()[i]
			return refuse(in.At(taken), "the name "+taken.Get("name").Text()+" is taken", "Rename or delete this entry.")
		}
	}
	if hook := in.app.Get("lifecycle", "preStop"); in.app.PreStopActs() && in.form != FormWrapper {
		return refuse(in.At(hook), fmt.Sprintf("%s has a preStop hook that does more than sleep, and a sidecar needs that hook to hold back the app's signal", in.app),
			"If it stops the app, as nginx -s quit does, delete all but its sleep: the image's stop signal comes after the drain.",
			"If it does other work, use --form wrapper, which leaves it alone.")
	}
	if in.Knative && in.app.Value != in.ServingContainer().Value {
		return refuse(in.At(in.app.Value), fmt.Sprintf("Knative sends no requests to %s", in.app), "Leave out --container.")
	}
	if name := in.Template.Get("metadata", "name"); in.Knative && name.Exists() {
		in.note(name, "Knative refuses a changed template under the same name; give the revision a new one")
	}
	if in.form != FormWrapper && in.options.HookToken == "" && in.options.repeatable {
		return errNoToken
	}
	if in.form != FormWrapper {
		in.token = cmp.Or(in.options.HookToken, rand.Text())
	}
	return nil
}
