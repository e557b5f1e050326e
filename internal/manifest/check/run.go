package check

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// Request is one use of the command check.
type Request struct {
	Output  string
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
	if r.Output != "text" && r.Output != "json" {
		return Result{}, fmt.Errorf("--output %q is not a format; give text or json", r.Output)
	}
	if i := slices.IndexFunc(r.Ignored, func(rule string) bool { return !slices.Contains(slices.Concat(Rules, retiredRules), rule) }); i >= 0 {
		return Result{}, fmt.Errorf("--ignore %q is not a rule; the rules are %v", r.Ignored[i], Rules)
	}
	_, set, err := manifest.Read(stdin, paths)
	if err != nil {
		return Result{}, err
	}
	result, ignored := Run(set), func(f Finding) bool { return slices.Contains(r.Ignored, f.Rule) }
	result.Findings, result.Notes = slices.DeleteFunc(result.Findings, ignored), slices.DeleteFunc(result.Notes, ignored)
	if r.Output == "json" {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return result, encoder.Encode(result)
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
