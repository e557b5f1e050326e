package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// Action is what a workload gets.
type Action string

// The actions. A pod with no port to drain counts as watched: it gets a fixed wait.
const (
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

	before, after *yamldoc.Value
}

// Edits returns the decision as a JSON patch of the pod, or of the pod template.
func (d Decision) Edits() []yamldoc.Operation { return yamldoc.Patch(d.before, d.after) }

func skip(w *manifest.Workload, at *yamldoc.Value, reason string) Decision {
	d := unchanged(w, reason)
	d.Notes = []Note{{w.At(at), "left as it is: " + reason}}
	return d
}

func unchanged(w *manifest.Workload, reason string) Decision {
	return Decision{Object: w.String(), Action: Skip, Reason: reason, before: w.Template, after: w.Template}
}

// refused returns any other error as it is.
func refused(w *manifest.Workload, err error) (Decision, error) {
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		return Decision{}, err
	}
	d := unchanged(w, refusal.Cause)
	d.Refusal, d.Notes = refusal, []Note{{refusal.Place, strings.TrimSpace(fmt.Sprintf("%s is left as it is: %s. %s", subject(w, refusal.Place), refusal.Cause, oneLine(refusal.Steps)))}}
	return d, nil
}

// subject names a workload in a note, unless the note's place does.
func subject(w *manifest.Workload, at manifest.Place) string {
	if at.Object == w.String() {
		return "it"
	}
	return w.String()
}

func oneLine(steps []string) string {
	return strings.Join(strings.Fields(strings.Join(steps, " ")), " ")
}

// Decide works out how to wire a workload, with valid options and the annotations of its pods, and changes nothing.
// One that cannot be wired is no error, but a Decision to skip it.
func Decide(w *manifest.Workload, options Options) (Decision, error) {
	wanted := w.PodAnnotation(annotationPrefix + "inject")
	asked := wanted.True() || len(options.Only) > 0
	hook := cmp.Or(w.Annotation("helm.sh/hook"), w.Annotation("argocd.argoproj.io/hook"))
	wired := manifest.FindWiring(w)
	switch {
	case wanted.Exists() && !wanted.True() && !isFalse(wanted):
		return refused(w, refuse(w.At(wanted), annotationPrefix+"inject is neither true nor false"))
	case w.Record().Exists():
	case wired != nil:
		return skip(w, wired.Container.Value, "it already runs shutdownproxy, wired by hand"), nil
	case isFalse(wanted):
		return unchanged(w, "its annotation "+annotationPrefix+"inject is false"), nil
	case w.IsPatch():
		return skip(w, nil, "it has no labels and no image, so it is taken for a patch"), nil
	case hook.Exists() && !asked:
		return unchanged(w, "it is a test or a hook of its chart"), nil
	case options.BehindService && !asked && len(w.Services) == 0 && !w.Knative:
		return unchanged(w, "no Service selects its pods"), nil
	}
	options, notes, err := options.annotated(w)
	var d Decision
	if err == nil && w.Record().Exists() {
		d, err = injectAgain(w, options)
	} else if err == nil {
		d, err = choose(w, options)
	}
	if err != nil {
		d, err = refused(w, err)
	}
	if isFalse(wanted) {
		notes = append(notes, Note{w.At(wanted), "it is wired already, and stays so; --remove takes shutdownproxy out"})
	}
	d.before, d.Notes = w.Template, append(notes, d.Notes...)
	return d, err
}

func isFalse(v *yamldoc.Value) bool {
	return slices.Contains([]string{"false", "no", "n", "off"}, strings.ToLower(v.Text()))
}

// choose tries a relay first, unless it is told otherwise.
func choose(w *manifest.Workload, options Options) (Decision, error) {
	if options.Drain == DrainWatch {
		return wire(w, options, true)
	}
	d, err := wire(w, options, false)
	obstacle, ok := errors.AsType[*Refusal](err)
	if !ok || options.Drain == DrainRelay {
		return d, err
	}
	if d, err = wire(w, options, true); err == nil && !errors.Is(obstacle, errNothingToRelay) {
		d.Reason = obstacle.Cause
		text := fmt.Sprintf("%s gets a watch, since %s. For a relay: %s", subject(w, obstacle.Place), obstacle.Cause, oneLine(obstacle.Steps))
		d.Notes = slices.Insert(d.Notes, 0, Note{obstacle.Place, text})
	}
	return d, err
}

// injectAgain keeps the user's edits and takes only a new image, unless the options ask for something else.
func injectAgain(original *manifest.Workload, options Options) (Decision, error) {
	w := original.Draft()
	r, err := readRecord(w)
	if err != nil {
		return Decision{}, err
	}
	wired, token := manifest.FindWiring(w), ""
	if wired != nil {
		token = wired.Flags.Get("hook-token").Text
	}
	sameToken := options.HookToken == "" || options.HookToken == token || wired != nil && wired.Wrapper
	if wired != nil && sameToken && options.repeats(r.Options) {
		for _, list := range []*yamldoc.Value{w.Spec.Get("initContainers"), w.Spec.Get("containers")} {
			if i := manifest.Named(list, manifest.ProgramName); i >= 0 && options.Image != "" {
				list.Items()[i].Set("image", yamldoc.String(options.Image))
			}
		}
		d := Decision{Object: w.String(), Action: Watch, Reason: "it is wired already", after: w.Template}
		if len(wired.Routes) > 0 {
			d.Action = Relay
		}
		return d, nil
	}
	notes, err := restore(w)
	if err != nil {
		return Decision{}, err
	}
	options.HookToken = cmp.Or(options.HookToken, token)
	d, err := choose(w, options)
	d.Notes = slices.Concat(notes, []Note{{w.At(), "injected afresh with the options given; edits to shutdownproxy's own container and flags are gone"}}, d.Notes)
	return d, err
}

// Note is something that the user should know about a change that was made.
type Note struct {
	manifest.Place
	Text string
}

func (n Note) String() string { return fmt.Sprintf("%s: %s", n.Place, manifest.Printable(n.Text)) }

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
	text := fmt.Sprintf("%s: %s", r.Place, manifest.Printable(r.Cause))
	for _, step := range r.Steps {
		text += "\n    " + manifest.Printable(step)
	}
	return text
}

func (r *Refusal) Unwrap() error { return r.err }
