package admit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

// The values of the annotation shutdownproxy/min-wait.
const learntWait, fixedWait = "learn", "fixed"

var errMinWait = errors.New("give learn or fixed; the length of a fixed wait is --min-wait, in shutdownproxy/flags")

// Defaults are the fleet's values for the annotations that a pod does not have. They are a [flag.Value].
type Defaults struct {
	settings [][2]string
	minWait  string
}

// Set takes NAME=VALUE.
func (d *Defaults) Set(setting string) error {
	name, value, _ := strings.Cut(setting, "=")
	if manifest.Setting(name) != manifest.SettingMinWait {
		d.settings = append(d.settings, [2]string{name, value})
		return new(inject.Options).Set(manifest.Setting(name), value)
	}
	if d.minWait = value; value != learntWait && value != fixedWait {
		return errMinWait
	}
	return nil
}

func (d *Defaults) String() string { return fmt.Sprint(d.settings) }

// Validate finds the faults that need no pod to be seen.
func (d *Defaults) Validate(image string) error {
	return d.over(inject.Options{Image: image}).Validate()
}

func (d *Defaults) over(options inject.Options) inject.Options {
	for _, setting := range d.settings {
		_ = options.Set(manifest.Setting(setting[0]), setting[1]) // Set has checked it.
	}
	return options
}

// decideWithFallback sees to it that asking for more never gives a pod less. If the pod's annotations do not
// work, it gets the fleet's defaults, and if those do not fit it either, what inject gives with no options.
func (v *verdict) decideWithFallback(w *manifest.Workload, plain inject.Options, defaults Defaults) (inject.Decision, error) {
	fleet := defaults.over(plain)
	decision, err := inject.Decide(w, fleet)
	fleet.IgnoreAnnotations, plain.IgnoreAnnotations = true, true
	for _, fallback := range []struct {
		options inject.Options
		ignored string
	}{{fleet, "The pod's annotations"}, {plain, "The chart's defaults"}} {
		if err != nil || decision.Refusal == nil {
			break
		}
		before := decision.Refusal
		// A refusal that stays the same was not caused by what has been left out.
		if decision, err = inject.Decide(w, fallback.options); decision.Refusal == nil || decision.Refusal.Cause != before.Cause {
			v.faults = append(v.faults, fmt.Sprintf("%s are ignored: %s", fallback.ignored, explain(before)))
		}
	}
	for _, note := range decision.Notes {
		if strings.HasSuffix(note.Text, inject.ErrUnknownSetting.Error()) {
			v.faults = append(v.faults, note.Text+".")
		} else {
			v.notes = append(v.notes, note.Text)
		}
	}
	return decision, err
}

func explain(refusal *inject.Refusal) string {
	return strings.Join(slices.Concat([]string{refusal.Cause + "."}, refusal.Steps), " ")
}
