package collect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/drain"
)

const (
	latestKept = 20
	// A replica that does not lead keeps what it has seen for this long, in case the leader has died without writing it.
	standbyMemory = 2 * time.Minute
	// A record remembers what it has counted for longer than that, with room for clocks that differ.
	countedMemory = 5 * time.Minute
	// More than a container that keeps crashing can have in standbyMemory.
	runsKept = 8
	// These take 400 kB, of the 1.5 MB that an object may have.
	mostRemembered = 5000
)

// presence takes digests, and says whether the pod exists and whether its status still shows the run.
type presence func(pod, run string) (exists, shown bool)

// addTo adds the endings that a record does not have yet, and returns them.
func addTo(record *api.Status, endings []ending, find presence, now time.Time) (added []ending) {
	for _, e := range endings {
		if slices.ContainsFunc(record.Counted, func(c api.Counted) bool { return c.Pod == e.pod && c.Run == e.run }) {
			continue
		}
		if record.Outcomes == nil {
			record.Outcomes = map[drain.Outcome]int64{}
		}
		record.Outcomes[e.Outcome]++
		record.Shutdowns++
		record.RequestsCut += e.RequestsCut
		record.StreamsCut += e.StreamsCut
		record.Latest = slices.Insert(record.Latest, 0, e.Shutdown)
		record.Counted = append(record.Counted, api.Counted{Pod: e.pod, Run: e.run})
		added = append(added, e)
	}
	summarise(record)
	record.Counted = forget(record.Counted, find, now)
	return added
}

func summarise(record *api.Status) {
	slices.SortStableFunc(record.Latest, func(a, b api.Shutdown) int { return b.Time.Compare(a.Time.Time) })
	record.Latest = record.Latest[:min(len(record.Latest), latestKept)]
	record.NotClean = record.Shutdowns - record.Outcomes[drain.OutcomeClean]
	record.LongestLag.Duration, record.Advice = 0, ""
	for _, s := range slices.Backward(record.Latest) {
		record.LongestLag.Duration = max(record.LongestLag.Duration, s.Lag.Duration)
		record.Advice, record.LastShutdown = cmp.Or(s.Advice, record.Advice), s.Time
	}
}

// forget drops the runs that no replica can see again. Where there are still too many, those of pods that have gone go first.
func forget(counted []api.Counted, find presence, now time.Time) []api.Counted {
	var live, gone []api.Counted
	runs := map[string]int{}
	for _, c := range slices.Backward(counted) {
		runs[c.Pod]++
		switch exists, shown := find(c.Pod, c.Run); {
		case runs[c.Pod] > runsKept && !shown:
		case exists:
			live = append(live, api.Counted{Pod: c.Pod, Run: c.Run})
		case c.Gone.IsZero():
			gone = append(gone, api.Counted{Pod: c.Pod, Run: c.Run, Gone: metav1.NewTime(now)})
		case now.Sub(c.Gone.Time) < countedMemory:
			gone = append(gone, c)
		}
	}
	kept := slices.Concat(live, gone)
	kept = kept[:min(len(kept), mostRemembered)]
	slices.Reverse(kept)
	return kept
}

// eventFor describes a shutdown that was not clean. It is a Warning only if something was lost, or needs fixing.
func eventFor(e ending) workload.Event {
	event := workload.Event{Type: corev1.EventTypeNormal, Reason: "ShutdownNotClean", Key: e.pod + e.run}
	warn := e.RequestsCut+e.StreamsCut > 0 || slices.Contains([]drain.Outcome{drain.OutcomeCut, drain.OutcomeDeadline, drain.OutcomeStalled}, e.Outcome)
	switch {
	case e.Outcome == api.Unreported && e.ExitCode != 0:
		warn = true
		event.Message = fmt.Sprintf("In pod %s, shutdownproxy's container ended with exit code %d and no report, so its connections may have been cut. "+
			"Look at its log and its memory limit.", e.Pod, e.ExitCode)
	case e.Outcome == api.Unreported:
		event.Message = fmt.Sprintf("Pod %s left no report that can be read, so what it lost is not known. A forced deletion or a lost node leaves none.", e.Pod)
	case e.Outcome == api.Restarted:
		event.Message = fmt.Sprintf("The app of pod %s restarted, with exit code %d.", e.Pod, e.ExitCode)
	default:
		event.Message = fmt.Sprintf("Pod %s stopped with the outcome %s. Requests cut: %d; streams cut: %d", e.Pod, e.Outcome, e.RequestsCut, e.StreamsCut)
		if e.ServerErrors > 0 {
			event.Message += fmt.Sprint("; server errors: ", e.ServerErrors)
		}
		if event.Message += "."; e.Advice != "" {
			event.Message += " Advice: " + strings.ReplaceAll(e.Advice, ",", ", ") + "."
		}
	}
	if warn {
		event.Type = corev1.EventTypeWarning
	}
	return event
}
