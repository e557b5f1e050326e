package drain

import (
	"cmp"
	"time"
)

// Outcome is the verdict on a shutdown.
type Outcome string

// The outcomes. Where several apply, the one listed last is reported. Their comments are the manual's.
const (
	// OutcomeClean means that no client lost anything that could be seen.
	OutcomeClean Outcome = "clean"
	// OutcomeUnknown means that the traffic could not be seen well enough to tell. It is usual for TLS and for a watch.
	OutcomeUnknown Outcome = "unknown"
	// OutcomeCut means that a request was lost, a stream was broken, or the app began to answer with errors.
	OutcomeCut Outcome = "cut"
	// OutcomeAppExited means that the app ended before it was asked to.
	OutcomeAppExited Outcome = "app_exited"
	// OutcomeDeadline means that the app was still running when its time was up.
	OutcomeDeadline Outcome = "deadline"
	// OutcomeStalled means that the app was judged to be deadlocked.
	OutcomeStalled Outcome = "stalled"
)

// Outcomes lists every outcome.
var Outcomes = []Outcome{OutcomeClean, OutcomeUnknown, OutcomeCut, OutcomeAppExited, OutcomeDeadline, OutcomeStalled}

// Report explains one shutdown. Counts and times start at its first trigger. The comments on its fields are the manual's.
type Report struct {
	// Outcome is the verdict.
	Outcome Outcome `json:"outcome"`
	// Trigger is what began the shutdown: "signal", "prestop", "prestop_app", "app_exit" or "watchdog".
	Trigger Trigger `json:"trigger"`
	// Pod is the pod's name.
	Pod string `json:"pod"`
	// Observed says how much could be seen: "requests", only "connections", or "nothing".
	Observed Observation `json:"observed"`
	// RequestsServed counts the answers that clients received in full.
	RequestsServed uint64 `json:"requests_served"`
	// RequestsCut counts the requests that were broken off while their clients still waited.
	RequestsCut uint64 `json:"requests_cut"`
	// RequestsTotal counts the requests served since the process started.
	RequestsTotal uint64 `json:"requests_total"`
	// StreamsClosed counts the streams that the relay ended properly.
	StreamsClosed uint64 `json:"streams_closed"`
	// StreamsCut counts the streams that had no proper end.
	StreamsCut uint64 `json:"streams_cut"`
	// ServerErrors counts the app's 5xx answers, and its gRPC calls that ended with UNAVAILABLE.
	ServerErrors uint64 `json:"server_errors"`
	// LateConnections counts the connections that were refused after the port had closed.
	LateConnections uint64 `json:"late_connections"`
	// BypassConnections counts the connections that went around a relay, to the app's own port.
	BypassConnections uint64 `json:"bypass_connections"`
	// PersistentClients counts the watched connections that were still busy when the app was signalled.
	PersistentClients uint64 `json:"persistent_clients"`
	// Capture says whether the capture rules were "installed" or "missing".
	Capture Capture `json:"capture,omitempty"`
	// Overloads counts the times that the relay was overloaded since it started.
	Overloads uint64 `json:"overloads,omitempty"`
	// LastArrivalSeconds is when the last request came. It is negative if that was before termination, and null if none came.
	LastArrivalSeconds *float64 `json:"last_arrival_seconds"`
	// LastConnectionSeconds is when the last new connection came, which shows how far routing lags.
	LastConnectionSeconds *float64 `json:"last_connection_seconds"`
	// DrainSeconds is how long the drain took.
	DrainSeconds float64 `json:"drain_seconds"`
	// StopSeconds is how long the app then took to exit.
	StopSeconds float64 `json:"stop_seconds"`
	// ExitCode is the app's exit code. It is null for a sidecar.
	ExitCode *int `json:"exit_code"`
	// OldestCut has the method, path and age of up to five requests that were cut.
	OldestCut []Request `json:"oldest_cut,omitempty"`
	// Stall has the evidence for a deadlock.
	Stall *Stall `json:"stall,omitempty"`
	// Advice says what would have helped. The log has it in sentences, and the termination message as codes.
	Advice string `json:"advice,omitempty"`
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
	case s.appStop.killed() || s.awaitsApp() || s.appStillHoldsRequests():
		return OutcomeDeadline
	case s.drained.appLeftEarly && !s.pod.appReported && !s.appIsUnheld():
		return OutcomeAppExited
	case counters.Cut+counters.StreamsCut > 0 || counters.NewServerErrors:
		return OutcomeCut
	case counters.Unsure || s.refusedClients(counters) || s.leftTrafficBehind() || s.lostToQueueProxy(counters):
		return OutcomeUnknown
	default:
		return OutcomeClean
	}
}

// appStillHoldsRequests says whether an app whose port has closed is still there. Work that waits for a slow client does not show that.
func (s *shutdown) appStillHoldsRequests() bool {
	load := s.pod.load
	return s.waitingFor == forRequests && load.InFlight+load.Streams+load.Opaque > load.WithClients
}

// refusedClients says whether more connections came too late than a readiness probe explains. The kubelet
// goes on with that probe until the pod has gone, once a second at most.
func (s *shutdown) refusedClients(counters Counters) bool {
	var probes uint64
	if counters.Probed {
		probes = 1 + uint64(s.pod.now.Sub(s.drained.at)/time.Second)
	}
	return counters.LateConnections > probes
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
