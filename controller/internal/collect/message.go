package collect

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/drain"
)

// A pod writes its own message, so nothing is taken from it but known words, short codes and bounded numbers.
const (
	longestLine = 2048
	mostCounted = 1_000_000_000
	longestTime = 24 * time.Hour
	mostAdvice  = 4
)

var (
	adviceCode   = regexp.MustCompile(`^[a-z_]{1,32}$`)
	triggers     = []drain.Trigger{drain.TriggerSignal, drain.TriggerHook, drain.TriggerAppHook, drain.TriggerAppExit, drain.TriggerWatchdog}
	observations = []drain.Observation{drain.ObservedRequests, drain.ObservedConnections, drain.ObservedNothing}
	captures     = []drain.Capture{drain.CaptureInstalled, drain.CaptureMissing}
	// noMeasure is the advice of drains that were ended by their limit or by a restart, and not by the traffic's end.
	noMeasure = []drain.AdviceCode{
		drain.AdviceRaiseGrace, drain.AdviceRaiseMaxWait, drain.AdviceRaiseStreamSpread, drain.AdviceTrafficUnreadable,
		drain.AdviceUseReadyz, drain.AdviceUseRelay, drain.AdviceFixLiveness, drain.AdviceCheckDeadlock,
	}
)

type report struct {
	drain.Report
	Advice []string `json:"advice"`
}

// findReport returns a message's report and its line, or "" if it has none. An app's words share a wrapper's
// message, so a clean line does not hide one that is not.
func findReport(message string) (found report, text string) {
	for line := range strings.Lines(message) {
		var r report
		body, ours := strings.CutPrefix(line, drain.LinePrefix)
		if !ours || len(line) > longestLine || json.Unmarshal([]byte(body), &r) != nil ||
			!slices.Contains(drain.Outcomes, r.Outcome) || !slices.Contains(triggers, r.Trigger) {
			continue
		}
		if r.Outcome == drain.OutcomeClean && (r.RequestsCut > 0 || r.StreamsCut > 0) {
			r.Outcome = drain.OutcomeCut
		}
		if text == "" || found.Outcome == drain.OutcomeClean {
			found, text = r, strings.Clone(line)
		}
	}
	return found, text
}

// readMessage is told whether the pod was deleted, since only then was routing on its way elsewhere.
func readMessage(message string, deleted bool) api.Shutdown {
	r, line := findReport(message)
	if line == "" {
		return api.Shutdown{Outcome: api.Unreported}
	}
	advice := slices.DeleteFunc(slices.Clone(r.Advice), func(code string) bool { return !adviceCode.MatchString(code) })
	s := api.Shutdown{
		Outcome: r.Outcome, Trigger: r.Trigger, Drain: duration(r.DrainSeconds),
		RequestsServed: count(r.RequestsServed), RequestsCut: count(r.RequestsCut), StreamsCut: count(r.StreamsCut), LateConnections: count(r.LateConnections),
		ServerErrors: count(r.ServerErrors), Advice: strings.Join(advice[:min(len(advice), mostAdvice)], ","),
	}
	if slices.Contains(observations, r.Observed) {
		s.Observed = r.Observed
	}
	if slices.Contains(captures, r.Capture) {
		s.Capture = r.Capture
	}
	if deleted && r.measuresLag() {
		s.Lag = duration(*r.LastConnectionSeconds)
	}
	return s
}

// measuresLag goes by new connections, since requests on a kept one go on arriving after routing has moved.
func (r report) measuresLag() bool {
	return r.LastConnectionSeconds != nil && r.PersistentClients == 0 && r.Outcome != drain.OutcomeStalled && r.Outcome != drain.OutcomeAppExited &&
		!slices.ContainsFunc(r.Advice, func(code string) bool { return slices.Contains(noMeasure, drain.AdviceCode(code)) })
}

func count(n uint64) int64 { return int64(min(n, mostCounted)) }

func duration(seconds float64) metav1.Duration {
	bounded := max(0, min(seconds, longestTime.Seconds()))
	return metav1.Duration{Duration: time.Duration(bounded * float64(time.Second)).Round(100 * time.Millisecond)}
}
