package drain

import (
	"cmp"
	"time"
)

// Outcome is the verdict on a shutdown.
type Outcome string

// The outcomes. Where several apply, the one listed last is reported.
const (
	// OutcomeClean means that no client lost anything that could be seen.
	OutcomeClean Outcome = "clean"
	// OutcomeUnknown means that a client may have, where the traffic could not be seen well enough to tell.
	OutcomeUnknown Outcome = "unknown"
	// OutcomeCut means that a request was lost, a stream was broken, or the app began to answer with errors.
	OutcomeCut Outcome = "cut"
	// OutcomeAppExited means that the app ended before it was asked to.
	OutcomeAppExited Outcome = "app_exited"
	// OutcomeDeadline means that the app was still running at the deadline.
	OutcomeDeadline Outcome = "deadline"
	// OutcomeStalled means that the app was judged to be deadlocked.
	OutcomeStalled Outcome = "stalled"
)

// Outcomes lists every outcome.
var Outcomes = []Outcome{OutcomeClean, OutcomeUnknown, OutcomeCut, OutcomeAppExited, OutcomeDeadline, OutcomeStalled}

// Report explains one shutdown. Counts and times start at its first trigger.
type Report struct {
	Outcome Outcome `json:"outcome"`
	Trigger Trigger `json:"trigger"`
	Pod     string  `json:"pod"`
	// Observed says how much the counts could see.
	Observed       Observation `json:"observed"`
	RequestsServed uint64      `json:"requests_served"`
	RequestsCut    uint64      `json:"requests_cut"`
	// RequestsTotal counts the requests served since the process started.
	RequestsTotal uint64 `json:"requests_total"`
	StreamsClosed uint64 `json:"streams_closed"`
	// StreamsCut counts the streams that ended without their protocol's orderly end.
	StreamsCut uint64 `json:"streams_cut"`
	// ServerErrors counts the app's 5xx answers, and its gRPC calls that ended with UNAVAILABLE.
	ServerErrors uint64 `json:"server_errors"`
	// LateConnections counts those refused after the port had closed.
	LateConnections uint64 `json:"late_connections"`
	// BypassConnections counts those that reached a relayed app's own port directly.
	BypassConnections uint64 `json:"bypass_connections"`
	// PersistentClients counts the watched connections that were still bringing requests when the app was released.
	PersistentClients uint64 `json:"persistent_clients"`
	// Capture and Overloads are set only under --capture.
	Capture   Capture `json:"capture,omitempty"`
	Overloads uint64  `json:"overloads,omitempty"`
	// LastArrivalSeconds is negative if the last request came before the trigger, and nil if none ever came.
	LastArrivalSeconds *float64 `json:"last_arrival_seconds"`
	// LastConnectionSeconds is the same for new connections.
	LastConnectionSeconds *float64 `json:"last_connection_seconds"`
	DrainSeconds          float64  `json:"drain_seconds"`
	// StopSeconds is the time from the end of the drain until the app had gone.
	StopSeconds float64 `json:"stop_seconds"`
	// ExitCode is nil for an app that is not a child, or that has not exited.
	ExitCode  *int      `json:"exit_code"`
	OldestCut []Request `json:"oldest_cut,omitempty"`
	Stall     *Stall    `json:"stall,omitempty"`
	Advice    string    `json:"advice,omitempty"`
	// AfterDeadline marks the second report of a shutdown that went on past its deadline.
	AfterDeadline bool `json:"-"`

	// adviceCodes are separated by spaces.
	adviceCodes string
}

// counters includes the losses of a crash that came just before the shutdown that it caused.
func (s *shutdown) counters() Counters {
	counters := s.pod.traffic.Counters()
	if s.drained.appLeftEarly && !s.pod.appReported {
		counters.Cut += counters.CutJustBefore
		counters.StreamsCut += counters.StreamsCutJustBefore
	}
	if counters.Cut == 0 {
		counters.OldestCut = nil
	}
	return counters
}

func (s *shutdown) report(counters Counters, missedAppHook bool) {
	pod := s.pod
	// A sidecar without a hook of its own is told to stop only after the report on its app.
	if pod.appReported && counters.Cut+counters.StreamsCut == 0 {
		return
	}
	r := Report{
		Outcome:               s.outcome(counters),
		Trigger:               s.triggers.first,
		Pod:                   pod.config.Pod,
		Observed:              cmp.Or(counters.Observed, ObservedRequests),
		RequestsServed:        counters.Served,
		RequestsCut:           counters.Cut,
		RequestsTotal:         counters.Total,
		StreamsClosed:         counters.StreamsClosed,
		StreamsCut:            counters.StreamsCut,
		ServerErrors:          counters.ServerErrors,
		LateConnections:       counters.LateConnections,
		BypassConnections:     counters.BypassConnections,
		PersistentClients:     counters.PersistentClients,
		Capture:               counters.Capture,
		Overloads:             counters.Overloads,
		LastArrivalSeconds:    s.sinceTrigger(pod.load.lastOfAnyArrival()),
		LastConnectionSeconds: s.sinceTrigger(pod.load.LastConnection),
		DrainSeconds:          seconds(s.drained.at.Sub(s.began)),
		StopSeconds:           seconds(cmp.Or(s.appStop.goneAt, pod.now).Sub(s.drained.at)),
		ExitCode:              pod.app.ExitCode,
		OldestCut:             counters.OldestCut,
		Stall:                 s.stall.evidence,
		AfterDeadline:         s.reported,
	}
	if s.drained.load.Unreadable != "" {
		r.Observed = ObservedNothing
	}
	s.advise(&r, counters, missedAppHook)
	s.reported = true
	if pod.config.OnReport != nil {
		pod.config.OnReport(r)
	}
}

func (s *shutdown) outcome(counters Counters) Outcome {
	switch {
	case s.stall.evidence != nil:
		return OutcomeStalled
	case s.appStop.killed() || s.awaitsApp() || s.waitingFor == forRequests:
		return OutcomeDeadline
	case s.drained.appLeftEarly && !s.pod.appReported && !s.appIsUnheld():
		return OutcomeAppExited
	case counters.Cut+counters.StreamsCut > 0 || counters.NewServerErrors:
		return OutcomeCut
	// A late connection may have been only a health check.
	case counters.Unsure || counters.LateConnections > 0 || s.leftTrafficBehind() || s.lostToQueueProxy(counters):
		return OutcomeUnknown
	default:
		return OutcomeClean
	}
}

// leftTrafficBehind says whether clients were still coming when the drain ended. What became of them cannot be seen.
func (s *shutdown) leftTrafficBehind() bool {
	load := s.drained.load
	switch {
	case load.Arriving:
		return true
	// A sidecar that stays has the requests wait for the next app.
	case !s.triggers.exit:
		return false
	case s.restarting():
		return s.restartNoticed.Sub(load.LastArrival) < maxQuiet
	default:
		// Kept connections have been asked to leave, so only new ones show that routing still leads here.
		return s.drained.unfinished == forQuiet && load.LastConnection.After(s.began) && s.drained.at.Sub(load.LastConnection) < minQuiet
	}
}

func (s *shutdown) sinceTrigger(at time.Time) *float64 {
	if at.IsZero() {
		return nil
	}
	return new(seconds(at.Sub(s.began)))
}

func seconds(d time.Duration) float64 {
	return float64(d.Round(time.Millisecond).Milliseconds()) / 1000
}
