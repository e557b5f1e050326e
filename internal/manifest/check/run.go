package check

import (
	"fmt"
	"io"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Request is one use of the command check.
type Request struct {
	JSON    bool
	Ignored []string
}

// Result is what check prints.
type Result struct {
	Workloads int       `json:"workloads"`
	Findings  []Finding `json:"findings"`
	// Notes do not count as mistakes.
	Notes      []Finding    `json:"notes"`
	Protection []Protection `json:"protection"`
}

// Run checks manifests, and prints the result.
func (r Request) Run(stdin io.Reader, stdout io.Writer, paths []string) (Result, error) {
	if i := slices.IndexFunc(r.Ignored, func(rule string) bool { return !slices.Contains(slices.Concat(Rules, retiredRules), rule) }); i >= 0 {
		return Result{}, fmt.Errorf("--ignore %q is not a rule; the rules are %v", r.Ignored[i], Rules)
	}
	_, set, err := manifest.Read(stdin, paths)
	if err != nil {
		return Result{}, err
	}
	result, ignored := Run(set), func(f Finding) bool { return slices.Contains(r.Ignored, f.Rule) }
	result.Findings, result.Notes = slices.DeleteFunc(result.Findings, ignored), slices.DeleteFunc(result.Notes, ignored)
	if r.JSON {
		return result, printable.WriteJSON(stdout, result)
	}
	for _, note := range result.Notes {
		fmt.Fprintln(stdout, "note:", note)
	}
	for _, finding := range result.Findings {
		fmt.Fprintln(stdout, finding)
	}
	_, err = fmt.Fprintf(stdout, "%s in %s\n", counted(len(result.Findings), "mistake"), counted(result.Workloads, "workload"))
	return result, err
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
