package drain

import (
	"encoding/json"
	"fmt"
	"strings"
)

// LinePrefix starts the line of a termination message that is for programs.
const LinePrefix = "shutdownproxy-report: "

// String is the report as it appears in a container's termination message: words for a person and, on
// the second line, JSON for programs. Those two lines are short, since the kubelet may keep little more.
func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "shutdown report: %s (trigger: %s)\n%s%s\n", r.Outcome, r.Trigger, LinePrefix, r.brief())
	fmt.Fprintf(&b, "requests: %d served, %d cut; streams closed: %d", r.RequestsServed, r.RequestsCut, r.StreamsClosed)
	if r.StreamsCut > 0 {
		fmt.Fprintf(&b, ", cut: %d", r.StreamsCut)
	}
	if r.ServerErrors > 0 {
		fmt.Fprintf(&b, "; server errors: %d", r.ServerErrors)
	}
	fmt.Fprintf(&b, "\ndrain: %.1fs; stop: %.1fs", r.DrainSeconds, r.StopSeconds)
	if r.LastArrivalSeconds != nil {
		fmt.Fprintf(&b, "; last arrival: %+.1fs", *r.LastArrivalSeconds)
	}
	if r.ExitCode != nil {
		fmt.Fprintf(&b, "; exit code: %d", *r.ExitCode)
	}
	b.WriteString("\n")
	for _, request := range r.OldestCut {
		fmt.Fprintf(&b, "cut: %q after %.1fs\n", request.Method+" "+request.Path, request.AgeSeconds)
	}
	if r.Stall != nil {
		fmt.Fprintf(&b, "stall: %s\n", r.Stall.Evidence)
	}
	if r.Advice != "" {
		fmt.Fprintf(&b, "advice: %s\n", r.Advice)
	}
	return b.String()
}

// brief is the report's JSON without its free text, and with the advice as codes.
func (r Report) brief() []byte {
	r.OldestCut, r.Stall = nil, nil
	// Nothing in it can fail to encode.
	encoded, _ := json.Marshal(struct {
		Report
		Advice []string `json:"advice,omitempty"`
	}{r, strings.Fields(r.adviceCodes)})
	return encoded
}
