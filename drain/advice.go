package drain

import (
	"fmt"
	"math"
	"strings"
)

// AdviceCode names a piece of advice for programs.
type AdviceCode string

// The advice codes. Their comments are the manual's.
const (
	// AdviceAddAppHook means that nothing held back the app's stop signal. Give its container a preStop hook.
	AdviceAddAppHook AdviceCode = "add_app_hook"
	// AdviceAllowSignals means that the app could not be signalled. Run as its user, or add the capability KILL.
	AdviceAllowSignals AdviceCode = "allow_signals"
	// AdviceSetWatchdog means that the app stalled outside a shutdown. Set --watchdog.
	AdviceSetWatchdog AdviceCode = "set_watchdog"
	// AdviceSetAppContainer means that the sidecar could not kill a stalled app. Inject with --supervise.
	AdviceSetAppContainer AdviceCode = "set_app_container"
	// AdviceSetDumpSignal means that the app stalled. Set --dump-signal to see where.
	AdviceSetDumpSignal AdviceCode = "set_dump_signal"
	// AdviceReadStacks means that the app stalled, and its stacks should be in its log.
	AdviceReadStacks AdviceCode = "read_stacks"
	// AdviceCheckDeadlock means that the app answered nothing during the drain. Read its log.
	AdviceCheckDeadlock AdviceCode = "check_deadlock"
	// AdviceSetGrace means that the app outlived an assumed grace period. Set --grace.
	AdviceSetGrace AdviceCode = "set_grace"
	// AdviceRaiseStopTimeout means that the app was slow to exit, or ignored its signal.
	AdviceRaiseStopTimeout AdviceCode = "raise_stop_timeout"
	// AdviceFixLiveness means that the app was failing liveness, so traffic was not waited for.
	AdviceFixLiveness AdviceCode = "fix_liveness"
	// AdviceUseWrapper means that a sidecar on Knative cut requests. Use a wrapper.
	AdviceUseWrapper AdviceCode = "use_wrapper"
	// AdviceTrafficUnreadable means that the traffic could not be seen. The log says why.
	AdviceTrafficUnreadable AdviceCode = "traffic_unreadable"
	// AdviceRaiseGrace means that requests outlasted the drain limit. Lengthen the drain, with --max-wait in an injected pod.
	AdviceRaiseGrace AdviceCode = "raise_grace"
	// AdviceRaiseMaxWait means that requests outlasted --max-wait. Raise it.
	AdviceRaiseMaxWait AdviceCode = "raise_max_wait"
	// AdviceRaiseStreamSpread means that streams were ended too late to finish a message. Raise --stream-spread.
	AdviceRaiseStreamSpread AdviceCode = "raise_stream_spread"
	// AdviceLowerStreamGrace means that only streams kept the pod. A short --stream-grace ends them sooner.
	AdviceLowerStreamGrace AdviceCode = "lower_stream_grace"
	// AdviceUseReadyz means that traffic kept coming while the app restarted. Probe /readyz.
	AdviceUseReadyz AdviceCode = "use_readyz"
	// AdviceWatchUnavailable means that a watch can see nothing on this node. Move the port to a relay.
	AdviceWatchUnavailable AdviceCode = "watch_unavailable"
	// AdviceCheckWatchPort means that nothing listened on the pod's ports. Check their numbers.
	AdviceCheckWatchPort AdviceCode = "check_watch_port"
	// AdviceRelayBypassed means that clients went around the relay. Check the Service's targetPort.
	AdviceRelayBypassed AdviceCode = "relay_bypassed"
	// AdviceUseRelay means that busy clients could not be asked to leave. Have the port captured, or the app stop gracefully.
	AdviceUseRelay AdviceCode = "use_relay"
	// AdviceHoldBackend means that the app began to answer with errors. Something that it needs stopped first.
	AdviceHoldBackend AdviceCode = "hold_backend"
	// AdviceOutlastedQueueProxy means that Knative may have cut clients off. Lower --stream-grace.
	AdviceOutlastedQueueProxy AdviceCode = "outlasted_queue_proxy"
	// AdviceLateConnections means that connections came after the port had closed. Raise --min-wait.
	AdviceLateConnections AdviceCode = "late_connections"
	// AdviceCheckTargetPort means that no request ever came. Check the Service's targetPort.
	AdviceCheckTargetPort AdviceCode = "check_target_port"
	// AdviceRaiseMinWait means that routing lagged for longer than --min-wait, so an idle pod would have left too soon.
	AdviceRaiseMinWait AdviceCode = "raise_min_wait"
)

// advice is a code for programs, and a sentence for people. The zero value is no advice.
type advice struct {
	code AdviceCode
	text string
}

func advicef(code AdviceCode, format string, args ...any) advice {
	return advice{code, fmt.Sprintf(format, args...)}
}

// advise names what the user can change to make the next shutdown go better. A good one gets no advice.
func (s *shutdown) advise(r *Report, counters Counters, missedAppHook bool) {
	var texts, codes []string
	for _, each := range []advice{s.appAdvice(r, missedAppHook), s.limitAdvice(r), s.watchAdvice(r, counters), s.trafficAdvice(r, counters)} {
		if each.code != "" {
			texts, codes = append(texts, each.text), append(codes, string(each.code))
		}
	}
	r.Advice, r.adviceCodes = strings.Join(texts, " "), strings.Join(codes, " ")
}

func (s *shutdown) appAdvice(r *Report, missedAppHook bool) advice {
	config, app := s.pod.config, s.pod.app
	switch stalled, overran := r.Outcome == OutcomeStalled, r.Outcome == OutcomeDeadline; {
	case missedAppHook:
		return advice{AdviceAddAppHook, "The app's preStop hook did not come: unless only the sidecar restarted, point one at /prestop/app."}
	case (stalled || overran) && !config.Sidecar && app.Presence == Running && !app.Killable:
		return advice{AdviceAllowSignals, "The app runs as another user, so it could not be signalled: run shutdownproxy as that user, or give it CAP_KILL."}
	case stalled && !s.stopsApp() && !config.Watchdog:
		return advice{AdviceSetWatchdog, "The app stalled, and a sidecar kills it only after its hook or with --watchdog: set that."}
	case stalled && s.stall.killAt.IsZero() && config.Sidecar:
		return advice{AdviceSetAppContainer, "The app stalled, but this sidecar cannot kill it: set --app-container and the pod's shareProcessNamespace, and run both as one user."}
	case stalled && !s.stall.dumped:
		return advice{AdviceSetDumpSignal, "Set --dump-signal (QUIT for Go and the JVM) to see where the app was stuck. If it was only slow, raise --stall-timeout."}
	case stalled:
		return advice{AdviceReadStacks, "The app's stacks should be in its log. If it was only slow, raise --stall-timeout."}
	case s.appSeemedDeadlocked():
		return advice{AdviceCheckDeadlock, "The app answered nothing during the whole drain, so it may have been deadlocked: look in its log. " +
			"With --liveness and a lower --stall-timeout, such an app is stopped sooner."}
	case overran && s.budget.GraceAssumed:
		return advicef(AdviceSetGrace, "The app was still running when the assumed grace period of %v was nearly over: "+
			"set --grace to the pod's, and check that the app obeys its stop signal.", s.budget.Grace)
	case overran && r.RequestsCut > 0 && s.drained.unfinished != forNothing:
		return advice{} // It was still busy, which the advice on the limit covers.
	case overran:
		return advicef(AdviceRaiseStopTimeout, "The app was still running %.0fs after its stop signal. If it needs longer, raise --stop-timeout "+
			"and the grace period; if it ignores that signal, %s.", r.StopSeconds, s.stopSignalRemedy())
	case s.restarting():
		return advice{AdviceFixLiveness, "The app was failing its liveness probe, so this was taken for a restart, and its traffic was not waited for: see why it failed."}
	case r.Outcome == OutcomeCut && config.Sidecar && s.budget.knative:
		return advice{AdviceUseWrapper, "Knative signals the app together with a sidecar: use shutdownproxy run, which holds the signal back."}
	default:
		return advice{}
	}
}

// stopSignalRemedy depends on who signals the app. Beside a sidecar that is the kubelet, which no flag of ours changes.
func (s *shutdown) stopSignalRemedy() string {
	if s.pod.config.Sidecar {
		return "give its image the STOPSIGNAL that it obeys"
	}
	return "set --stop-signal"
}

// appSeemedDeadlocked needs more than one slow request: failed probes, or later requests that got no answer either.
func (s *shutdown) appSeemedDeadlocked() bool {
	d := s.drained
	silent := d.unfinished != forNothing && d.load.InFlight > 0 && d.load.LastResponse.Before(s.began) && d.load.LastCompletion.Before(s.began)
	return silent && (d.livenessFailed || d.load.InFlight > 1 && d.load.lastOfAnyArrival().After(s.began))
}

func (s *shutdown) limitAdvice(r *Report) advice {
	longer := func(what string) advice {
		code := AdviceRaiseGrace
		if s.budget.limitIsMaxWait {
			code = AdviceRaiseMaxWait
		}
		return advicef(code, "%s at the drain limit of %v: %s.", what, s.budget.DrainLimit, s.budget.remedy())
	}
	switch load, unfinished := s.drained.load, s.drained.unfinished; {
	case unfinished == forUnreadable:
		return advicef(AdviceTrafficUnreadable, "The traffic could not be seen, so the drain took its whole limit of %v: %s.", s.budget.DrainLimit, load.Unreadable)
	// No limit is long enough for a deadlock, or for clients that cannot be asked to leave.
	case s.appSeemedDeadlocked() || r.Outcome == OutcomeStalled || r.PersistentClients > 0:
		return advice{}
	case unfinished == forRequests && r.RequestsCut > 0:
		return longer("Requests were still in flight")
	case unfinished != forNothing && r.StreamsCut > 0 && s.budget.endsStreamsEarly:
		return advice{AdviceRaiseStreamSpread, "Streams were in the middle of a message at the drain limit: raise --stream-spread or lower --stream-grace, so that they are ended sooner."}
	// Thin traffic asked for a longer silence than the budget had, and nothing came.
	case unfinished == forQuiet && load.LastArrival.Before(s.began) && (!load.Arriving || load.Opaque > 0):
		return advice{}
	case unfinished == forQuiet && !s.triggers.exit:
		return advice{AdviceUseReadyz, "Traffic kept coming while the app restarted: point its readiness probe at /readyz, with a short period."}
	case unfinished == forQuiet:
		return longer("Requests may still have been arriving")
	case s.onlyStreamsHeldDrain():
		return advicef(AdviceLowerStreamGrace, "Only open streams kept this drain going for %.0fs. If their clients reconnect when they are closed, "+
			"a short --stream-grace lets the pod stop sooner.", r.DrainSeconds)
	default:
		return advice{}
	}
}

func (s *shutdown) onlyStreamsHeldDrain() bool {
	d, took := s.drained, s.drained.at.Sub(s.began)
	return !s.budget.endsStreamsEarly && d.load.Streams > 0 && d.load.InFlight == 0 && took >= s.budget.StreamLimit && took > s.budget.MinWait+maxQuiet
}

func (s *shutdown) watchAdvice(r *Report, counters Counters) advice {
	switch {
	case counters.Unwatchable != "":
		return advicef(AdviceWatchUnavailable, "The watch could see nothing here, so the drain was a fixed wait: use the relay. The cause: %s.", counters.Unwatchable)
	case counters.Unlistened != "":
		return advicef(AdviceCheckWatchPort, "Nothing ever listened on the watched port %s: give --watch the port that the app opens.", counters.Unlistened)
	// Knative routes nothing to another port.
	case r.BypassConnections > 0 && !s.budget.knative:
		return advicef(AdviceRelayBypassed, "%d connections reached the app's own port, where they cannot be asked to leave: "+
			"unless they were scrapes, point their Service's targetPort at the relay.", r.BypassConnections)
	case r.PersistentClients > 0 && r.Capture == CaptureMissing:
		return advicef(AdviceUseRelay, "The capture rules were missing, so %d busy connections could not be asked to leave: "+
			"install the node agent, or inject with --capture init.", r.PersistentClients)
	// A graceful app closes such connections itself, and needs no relay.
	case r.PersistentClients > 0 && r.RequestsCut > 0:
		return advicef(AdviceUseRelay, "%d persistent connections were still bringing requests, and a watch cannot ask them to leave: "+
			"if they are cleartext HTTP, use --capture, and otherwise have the app stop gracefully.", r.PersistentClients)
	default:
		return advice{}
	}
}

func (s *shutdown) trafficAdvice(r *Report, counters Counters) advice {
	lag := s.pod.load.LastArrival.Sub(s.began)
	switch {
	case s.pod.config.Traffic == nil || !s.pod.served || s.drained.load.Unreadable != "" || s.restarting():
		return advice{}
	case counters.NewServerErrors:
		return advicef(AdviceHoldBackend, "The app answered %d requests with server errors once termination had begun. "+
			"If it depends on another container of the pod, that one needs a preStop hook too.", r.ServerErrors)
	case s.lostToQueueProxy(counters):
		return advicef(AdviceOutlastedQueueProxy, "Clients left after the %v that queue-proxy gives WebSockets and h2c, so it may have cut them off: "+
			"have streams ended sooner with --stream-grace, and make longer calls over HTTP/1.", queueProxyStays)
	// The rest is about a Service and its routing. On Knative those lead only to queue-proxy, which has waited for them.
	case s.budget.knative:
		return advice{}
	case s.refusedClients(counters):
		return advicef(AdviceLateConnections, "%d connections came after the port had closed: unless they were health checks, raise --min-wait.", r.LateConnections)
	case r.LastArrivalSeconds == nil && r.RequestsCut == 0 && r.Observed == ObservedRequests && r.Capture == "":
		return advice{AdviceCheckTargetPort, "No request ever came through: if the pod had traffic, its Service may bypass shutdownproxy, so check the targetPort."}
	case lag > s.budget.MinWait && s.drained.unfinished == forNothing && s.triggers.exit:
		return advicef(AdviceRaiseMinWait, "Requests came for %.1fs, longer than --min-wait %v, which is all that protects an idle pod: consider --min-wait %.0fs.",
			lag.Seconds(), s.budget.MinWait, math.Ceil(lag.Seconds())+1)
	default:
		return advice{}
	}
}
