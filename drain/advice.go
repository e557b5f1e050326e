package drain

import (
	"fmt"
	"math"
	"strings"
)

// tip is one piece of advice: a short code for programs, and a sentence for people.
type tip struct{ code, text string }

func tipf(code, format string, args ...any) tip { return tip{code, fmt.Sprintf(format, args...)} }

// advise names the settings that would have made this shutdown go better. A good one gets none.
func (s *shutdown) advise(r *Report, counters Counters, unhooked bool) {
	var texts, codes []string
	for _, t := range []tip{s.appAdvice(r, unhooked), s.limitAdvice(r), s.watchAdvice(r, counters), s.trafficAdvice(r, counters)} {
		if t.code != "" {
			texts, codes = append(texts, t.text), append(codes, t.code)
		}
	}
	r.Advice, r.adviceCodes = strings.Join(texts, " "), strings.Join(codes, " ")
}

func (s *shutdown) appAdvice(r *Report, unhooked bool) tip {
	switch stalled, overran := r.Outcome == OutcomeStalled, r.Outcome == OutcomeDeadline; {
	case unhooked:
		return tip{"add_app_hook", "The app's preStop hook did not come: unless only the sidecar restarted, point one at /prestop/app."}
	case (stalled || overran) && !s.config.Sidecar && s.app.Presence == Running && !s.app.Killable:
		return tip{"allow_signals", "The app runs as another user, so it could not be signalled: run shutdownproxy as that user, or give it CAP_KILL."}
	case stalled && !s.answersForApp() && !s.config.Watchdog:
		return tip{"set_watchdog", "The app stalled, and a sidecar kills it only after its hook or with --watchdog: set that."}
	case stalled && s.stall.killAt.IsZero() && s.config.Sidecar:
		return tip{"set_app_container", "The app stalled, but this sidecar cannot kill it: set --app-container and the pod's shareProcessNamespace, and run both as one user."}
	case stalled && !s.stall.dumped:
		return tip{"set_dump_signal", "Set --dump-signal (QUIT for Go and the JVM) to see where the app was stuck. If it was only slow, raise --stall-timeout."}
	case stalled:
		return tip{"read_stacks", "The app's stacks should be in its log. If it was only slow, raise --stall-timeout."}
	case overran && s.budget.GraceAssumed:
		return tipf("set_grace", "The app was still running when the assumed grace period of %v was nearly over: "+
			"set --grace to the pod's, and check that the app obeys its stop signal.", s.budget.Grace)
	case overran && r.RequestsCut > 0:
		return tip{} // It was still busy, which the advice on the limit covers.
	case overran:
		return tipf("raise_stop_timeout", "The app was still running %.0fs after its stop signal. If it needs longer, raise --stop-timeout "+
			"and the grace period; if it ignores that signal, set --stop-signal.", r.StopSeconds)
	case s.restarting():
		return tip{"fix_liveness", "The app was failing its liveness probe, so this was taken for a restart, and its traffic was not waited for: see why it failed."}
	case r.Outcome == OutcomeCut && s.config.Sidecar && s.budget.knative:
		return tip{"use_wrapper", "Knative signals the app together with a sidecar: use shutdownproxy run, which holds the signal back."}
	default:
		return tip{}
	}
}

func (s *shutdown) limitAdvice(r *Report) tip {
	longer := func(what string) tip {
		code := "raise_grace"
		if s.budget.limitIsMaxWait {
			code = "raise_max_wait"
		}
		advice := tipf(code, "%s at the drain limit of %v: %s.", what, s.budget.DrainLimit, s.budget.remedy())
		if s.drained.peers != "" {
			advice.text += fmt.Sprintf(" They came from %s: if those are health checks or scrapes, give them another port or /readyz.", s.drained.peers)
		}
		return advice
	}
	switch by := s.drained.limitReachedBy; {
	case by == forUnreadable:
		return tipf("traffic_unreadable", "The traffic could not be seen, so the drain took its whole limit of %v: %s.", s.budget.DrainLimit, s.drained.unreadable)
	case r.PersistentClients > 0 && r.BypassConnections == 0:
		return tip{} // No limit is long enough for those.
	case by == forRequests:
		return longer("Requests were still in flight")
	case by != forNothing && r.StreamsCut > 0:
		return tip{"raise_stream_spread", "Streams were in the middle of a message at the drain limit: raise --stream-spread or lower --stream-grace, so that they are ended sooner."}
	case by == forQuiet && s.load.LastArrival.Before(s.began):
		return tip{} // Thin traffic asked for a longer silence than the budget had, and nothing came.
	case by == forQuiet && s.config.Sidecar && !s.exiting():
		return tip{"use_readyz", "Traffic kept coming while the app restarted: point its readiness probe at /readyz, with a short period."}
	case by == forQuiet:
		return longer("Requests may still have been arriving")
	case s.streams == streamsEndedLast && s.budget.StreamGrace == s.budget.longestStreamGrace():
		return tipf("lower_stream_grace", "Only open streams kept this drain going for %.0fs: if their clients reconnect, lower --stream-grace.", r.DrainSeconds)
	default:
		return tip{}
	}
}

func (s *shutdown) trafficAdvice(r *Report, counters Counters) tip {
	switch {
	case s.config.Traffic == nil || !s.served || s.drained.unreadable != "" || s.restarting():
		return tip{}
	case s.lostToQueueProxy(counters):
		return tipf("outlasted_queue_proxy", "Clients left after the %v that queue-proxy gives WebSockets and h2c, so it may have cut them off: "+
			"have streams ended sooner with --stream-grace, and make longer calls over HTTP/1.", queueProxyStays)
	// The rest is about a Service and its routing. On Knative those lead only to queue-proxy, which has waited for them.
	case s.budget.knative:
		return tip{}
	case r.LateConnections > 0:
		return tipf("late_connections", "%d connections came after the port had closed: unless they were health checks, raise --min-wait.", r.LateConnections)
	case r.LastArrivalSeconds == nil && r.RequestsCut == 0 && r.Observed == ObservedRequests:
		return tip{"check_target_port", "No request ever came through: if the pod had traffic, its Service may bypass shutdownproxy, so check the targetPort."}
	case r.LastArrivalSeconds != nil && *r.LastArrivalSeconds > s.budget.MinWait.Seconds() && s.drained.limitReachedBy == forNothing && s.exiting():
		return tipf("raise_min_wait", "Requests came for %.1fs, longer than --min-wait %v, which is all that protects an idle pod: consider --min-wait %.0fs.",
			*r.LastArrivalSeconds, s.budget.MinWait, math.Ceil(*r.LastArrivalSeconds)+1)
	default:
		return tip{}
	}
}
