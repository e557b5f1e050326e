package inject

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/google/renameio/v2"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Request is one use of the command inject.
type Request struct {
	Paths           []string
	Remove, InPlace bool
	// Strict makes a workload that cannot be injected an error.
	Strict bool
	// DryRun prints the plan in place of the manifests, as text or as JSON.
	DryRun, JSON bool
	// FromHelm means that Helm has run inject as its plugin.
	FromHelm bool
	Options
}

// Result is what has become of the manifests.
type Result struct {
	Decisions []Decision `json:"workloads"`
	// Texts has the text of each file.
	Texts   []string `json:"-"`
	changed []bool
}

func (r Request) validate() error {
	switch {
	case r.InPlace && (len(r.Paths) == 0 || slices.Contains(r.Paths, "-")):
		return errors.New("--in-place cannot rewrite standard input; name the files with -f")
	case r.JSON && !r.DryRun:
		return errors.New("--output is the format of a plan, and manifests keep their own; add --dry-run")
	case r.Remove:
		// Adding --remove to the command that injected should work, so the other options are then ignored.
		return nil
	}
	return r.Validate()
}

// Run reads the manifests, and writes them only if all is well. Its error may hold refusals.
func (r Request) Run(stdin io.Reader, stdout, stderr io.Writer) error {
	if err := r.validate(); err != nil {
		return err
	}
	files, set, err := manifest.Read(stdin, r.Paths)
	if err != nil {
		return err
	}
	result, err := r.Rewrite(files, set)
	if _, refused := errors.AsType[*Refusal](err); refused && r.DryRun {
		return errors.Join(result.writePlan(stdout, r.JSON), err)
	} else if err != nil {
		return err
	}
	for _, d := range result.Decisions {
		for _, note := range d.Notes {
			fmt.Fprintln(stderr, "note:", note)
		}
	}
	if r.DryRun {
		return result.writePlan(stdout, r.JSON)
	}
	if r.InPlace {
		return rewriteFiles(files, result)
	}
	text, err := yamldoc.Join(result.Texts)
	if err == nil {
		_, err = io.WriteString(stdout, text)
	}
	return err
}

// Rewrite decides on each workload of a set, and gathers every refusal that is an error.
func (r Request) Rewrite(files []*yamldoc.File, set *manifest.Set) (Result, error) {
	for _, name := range r.Only {
		if !slices.ContainsFunc(set.Workloads, func(w *manifest.Workload) bool { return answersTo(w, name) }) {
			return Result{}, fmt.Errorf("--only %q matches no workload; the input has %s", name, printable.Line(fmt.Sprint(set.Workloads)))
		}
	}
	if r.FromHelm || set.FromFunction {
		r.BehindService, r.repeatable = true, true
	}
	direction := yamldoc.Forward
	if r.Remove {
		direction = yamldoc.Back
	}
	byTemplate := make(map[*yamldoc.Value]*manifest.Workload, len(set.Workloads))
	for _, w := range set.Workloads {
		byTemplate[w.Template] = w
	}
	result := Result{Decisions: []Decision{}}
	var failure error
	var refusals []error
	replace := func(template *yamldoc.Value) *yamldoc.Value {
		w := byTemplate[template]
		if w == nil || failure != nil {
			return nil
		}
		d, err := r.decide(w)
		if failure = err; d.Refusal != nil && r.isFatal(w, d.Refusal) {
			refusals = append(refusals, d.Refusal)
		}
		after := d.Template
		d.Template = nil // it is several times the size of the original
		result.Decisions = append(result.Decisions, d)
		return after
	}
	for _, file := range files {
		text, changed, err := file.Rewrite(direction, replace)
		if err = cmp.Or(failure, err); err != nil {
			return Result{}, err
		}
		result.Texts, result.changed = append(result.Texts, text), append(result.changed, changed)
	}
	return result, errors.Join(refusals...)
}

func (r Request) decide(w *manifest.Workload) (Decision, error) {
	switch {
	case len(r.Only) > 0 && !slices.ContainsFunc(r.Only, func(name string) bool { return answersTo(w, name) }):
		return unchanged(w, "--only does not name it"), nil
	case len(r.Only) == 0 && w.Controller() != "":
		return skip(w, nil, w.Controller()+" controls it"), nil
	case r.Remove:
		return decideRemoval(w)
	}
	return Decide(w, r.Options)
}

// isFatal is also true of times on the command line that do not fit, which are no fault of the workload.
func (r Request) isFatal(w *manifest.Workload, refusal *Refusal) bool {
	_, misfit := errors.AsType[*drain.FitError](refusal)
	return r.Strict || r.Remove || r.Drain == DrainRelay || misfit && !w.Knative && w.PodAnnotation(manifest.SettingFlags.Annotation()) == nil
}

func answersTo(w *manifest.Workload, name string) bool {
	return name == w.Name() || strings.EqualFold(name, w.String())
}

func (r Result) writePlan(w io.Writer, asJSON bool) error {
	if asJSON {
		return printable.WriteJSON(w, r)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, d := range r.Decisions {
		fmt.Fprintf(table, "%s\t%s\t%s\n", printable.Line(d.Object), d.Action, printable.Line(d.Reason))
	}
	return table.Flush()
}

// rewriteFiles writes every new text aside before it replaces any file, so that a full disk loses nothing.
func rewriteFiles(files []*yamldoc.File, result Result) error {
	var drafts []*renameio.PendingFile
	for i, file := range files {
		if !result.changed[i] {
			continue
		}
		target, err := filepath.EvalSymlinks(file.Name)
		if info, _ := os.Stat(target); err != nil || info == nil || !info.Mode().IsRegular() {
			return fmt.Errorf("cannot rewrite %s, so nothing was changed: it is not a regular file", file.Name)
		}
		draft, err := renameio.NewPendingFile(target, renameio.WithExistingPermissions(), renameio.WithTempDir(filepath.Dir(target)))
		if err == nil {
			defer func() { _ = draft.Cleanup() }()
			_, err = draft.WriteString(result.Texts[i])
			drafts, err = append(drafts, draft), cmp.Or(err, draft.Sync())
		}
		if err != nil {
			return fmt.Errorf("cannot rewrite %s, so nothing was changed: %w", file.Name, err)
		}
	}
	for _, draft := range drafts {
		if err := draft.CloseAtomicallyReplace(); err != nil {
			return err
		}
	}
	return nil
}
