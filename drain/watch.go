package drain

// watchedArrivals names the peers of watched traffic that has not stopped, or is empty.
func (s *shutdown) watchedArrivals() string {
	if s.load.LastArrival.Before(s.began) || s.isQuiet() {
		return ""
	}
	return s.load.Peers
}

func (s *shutdown) watchAdvice(r *Report, counters Counters) tip {
	switch {
	case counters.Unwatchable != "":
		return tipf("watch_unavailable", "The watch could see nothing here, so the drain was a fixed wait: use the relay. The cause: %s.", counters.Unwatchable)
	case counters.Unlistened != "":
		return tipf("check_watch_port", "Nothing ever listened on the watched port %s: give --watch the port that the app opens.", counters.Unlistened)
	case r.BypassConnections > 0 && s.budget.knative:
		return tip{} // Knative routes nothing to another port.
	case r.BypassConnections > 0:
		return tipf("relay_bypassed", "%d connections reached the app's own port, where they cannot be drained in good order: "+
			"unless they were scrapes, point their Service's targetPort at the relay.", r.BypassConnections)
	case r.PersistentClients > 0:
		return tipf("use_relay", "%d persistent connections from %s were still bringing requests, and a watch cannot tell them to go: use the relay.",
			r.PersistentClients, s.arrivingFrom)
	case counters.Unsure && r.Outcome == OutcomeUnknown && r.LateConnections == 0 && s.drained.limitReachedBy != forQuiet && s.drained.limitReachedBy != forRequests:
		return tip{"requests_unseen", "It could not be seen whether every request had had its whole answer. The relay sees that for cleartext HTTP, and ends streams in good order."}
	default:
		return tip{}
	}
}
