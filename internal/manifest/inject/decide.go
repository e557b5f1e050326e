package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Action is what a workload gets.
type Action string

// The actions. A pod with no port to drain counts as watched: it gets a fixed wait.
const (
	Capture Action = "capture"
	Relay   Action = "relay"
	Watch   Action = "watch"
	Skip    Action = "skip"
	Removal Action = "remove"
)

// Decision is what is to become of a workload's pods.
type Decision struct {
	Object string `json:"object"`
	Action Action `json:"action"`
	Reason string `json:"reason"`
	Notes  []Note `json:"-"`
	// Refusal is set where a workload was to be changed, and cannot be.
	Refusal *Refusal `json:"-"`

	// Template is the pod, or the pod template, as it is to be; nil if it stays as it is.
	Template *yamldoc.Value `json:"-"`
}

func skip(w *manifest.Workload, at *yamldoc.Value, reason string) Decision {
	d := unchanged(w, reason)
	d.Notes = []Note{{w.At(at), "left as it is: " + reason}}
	return d
}

func unchanged(w *manifest.Workload, reason string) Decision {
	return Decision{Object: w.String(), Action: Skip, Reason: reason}
}

// refused returns any other error as it is.
func refused(w *manifest.Workload, err error) (Decision, error) {
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		return Decision{}, err
	}
	d := unchanged(w, refusal.Cause)
	text := fmt.Sprintf("%s is left as it is: %s.", w, refusal.Cause)
	d.Refusal, d.Notes = refusal, []Note{{refusal.Place, strings.Join(append([]string{text}, refusal.Steps...), " ")}}
	return d, nil
}

// Decide works out how to inject a workload, with valid options and the annotations of its pods, and changes nothing.
// One that cannot be injected is no error, but a Decision to skip it.
func Decide(w *manifest.Workload, options Options) (Decision, error) {
	wanted := w.PodAnnotation(manifest.NamespaceLabel)
	asked, declined := w.AsksForInjection()
	hook := cmp.Or(w.Annotation("helm.sh/hook"), w.Annotation("argocd.argoproj.io/hook"))
	program := manifest.FindProgram(w)
	switch {
	case wanted.Exists() && !asked && !declined && !options.IgnoreAnnotations:
		return refused(w, refuse(w.At(wanted), manifest.NamespaceLabel+" is neither true nor false"))
	case w.Record().Exists():
	case program != nil:
		return skip(w, program.Container.Value, "it already runs shutdownproxy, added by hand"), nil
	case declined:
		return unchanged(w, "its annotation "+manifest.NamespaceLabel+" is false"), nil
	case w.IsPatch():
		return skip(w, nil, "it has no labels and no image, so it is taken for a patch"), nil
	case asked || len(options.Only) > 0:
	case hook.Exists():
		return unchanged(w, "it is a test or a hook of its chart"), nil
	case options.BehindService && len(w.Services) == 0 && !w.Knative:
		return unchanged(w, "no Service selects its pods"), nil
	}
	options, notes, err := options.annotated(w)
	var d Decision
	if err == nil && w.Record().Exists() {
		d, err = injectAgain(w, options)
	} else if err == nil {
		d, err = injectAfresh(w, options)
	}
	if err != nil {
		d, err = refused(w, err)
	}
	if declined {
		notes = append(notes, Note{w.At(wanted), "it is injected already, and stays so; --remove takes shutdownproxy out"})
	}
	d.Notes = append(notes, d.Notes...)
	return d, err
}

func injectAfresh(w *manifest.Workload, options Options) (Decision, error) {
	pl, err := makePlan(w, options)
	if err != nil {
		return Decision{}, err
	}
	injected := apply(w, pl)
	if limits, resource := injected.LimitRangeAgainst(); resource != "" {
		return Decision{}, refuse(w.At(), fmt.Sprintf("with shutdownproxy's container, the pod's %s would be outside LimitRange %s", resource, limits.Name()),
			"Widen that; or run inject on the manifest without it, and then set that container's resources to fit.")
	}
	action, reason := pl.summary()
	return Decision{Object: w.String(), Action: action, Reason: reason, Notes: pl.Notes, Template: injected.Template}, nil
}

// injectAgain keeps the user's edits and takes only a new image, unless the options ask for something else or an earlier version injected the pod.
func injectAgain(original *manifest.Workload, options Options) (Decision, error) {
	w := original.Draft()
	r, err := readRecord(w)
	if err != nil {
		return Decision{}, err
	}
	program, token := manifest.FindProgram(w), ""
	if program != nil {
		token = program.Flags.Get("hook-token").Text
	}
	repeats := program != nil && options.repeats(r.Options) && (options.HookToken == "" || options.HookToken == token || program.Wrapper)
	// The record has only a digest of the flags, so a pod that was given some cannot be injected afresh without them.
	outdated, flagsLost := r.Format < manifest.LatestFormat, options.flagDigest == "" && options.digest() != r.Options
	if repeats && (!outdated || flagsLost) {
		d := withImage(w, program, options.Image)
		if outdated {
			d.Notes = []Note{{w.At(), "an earlier version injected it with options, so only its image changes; to inject it afresh, give them again, or --drain auto for none"}}
		}
		return d, nil
	}
	notes, err := restore(w)
	if err != nil {
		return Decision{}, err
	}
	options.HookToken = cmp.Or(options.HookToken, token)
	d, err := injectAfresh(w, options)
	if err == nil && d.Action != Relay {
		err = checkPoliciesAdmitApp(original)
	}
	d.Notes = slices.Concat(notes, []Note{{w.At(), "injected afresh; any edits to shutdownproxy's own container and flags are gone"}}, d.Notes)
	return d, err
}

func withImage(w *manifest.Workload, program *manifest.Program, image string) Decision {
	for _, c := range w.EveryContainer() {
		if image != "" && (c.Name() == manifest.ProgramName || c.Name() == manifest.CaptureName) {
			c.Set("image", yamldoc.String(image))
		}
	}
	d := Decision{Object: w.String(), Action: Watch, Reason: "it is injected already", Template: w.Template}
	if len(program.Routes) > 0 {
		d.Action = Relay
	} else if program.Flags.Has("capture") {
		d.Action = Capture
	}
	return d
}

// Note is something that the user should know about a change that was made.
type Note struct {
	manifest.Place
	Text string
}

func (n Note) String() string { return fmt.Sprintf("%s: %s", n.Place, printable.Line(n.Text)) }

// Refusal says why a change would not be safe, and what to do instead.
type Refusal struct {
	manifest.Place
	Cause string
	Steps []string
	// err tells a few kinds apart.
	err error
}

func refuse(at manifest.Place, cause string, steps ...string) error {
	return &Refusal{Place: at, Cause: cause, Steps: steps}
}

func (r *Refusal) Error() string {
	text := fmt.Sprintf("%s: %s", r.Place, printable.Line(r.Cause))
	for _, step := range r.Steps {
		text += "\n    " + printable.Line(step)
	}
	return text
}

func (r *Refusal) Unwrap() error { return r.err }
