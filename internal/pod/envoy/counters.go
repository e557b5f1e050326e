package envoy

import "github.com/shutdownproxy/shutdownproxy/drain"

// note keeps what the first and last readings of a drain would not show.
func (d *drainState) note(previous, c counts) {
	d.upgrades = d.upgrades || c.upgraded > 0
	if d.atRetire == nil {
		d.atRetire = &c
		return
	}
	restarted := c.responses < previous.responses
	droppedUnsent := previous.buffered > 0 && c.closeTimeouts > previous.closeTimeouts
	d.unsure = d.unsure || restarted || droppedUnsent
}

// Counters counts as cut what was unfinished at the last good reading, what Envoy has reset during the drain, and
// what has had an error since Close or Hold. It closes no stream in good order, so StreamsClosed stays 0.
func (s *Source) Counters() drain.Counters {
	s.mu.Lock()
	defer s.mu.Unlock()
	d, latest := &s.drain, s.history.latest
	counters := drain.Counters{Total: unsigned(latest.finished())}
	if d.atRetire == nil {
		counters.Unsure = d.retired
		return counters
	}
	first, shut := *d.atRetire, d.atShut
	if d.shutAt.IsZero() {
		shut = latest
	}
	if first.opaqueActive > 0 || latest.opaque > first.opaque {
		counters.Observed = drain.ObservedConnections
	}
	early, late := failuresBetween(first, shut), failuresBetween(shut, latest)

	// A reset is put down to a stream that was given up on and has gone, before it is to a request.
	upgradesGone := max(0, d.atStreamsEnd.upgraded-latest.upgraded)
	streamsReset := min(upgradesGone, late.resets)
	broken := late.errors + late.resets - streamsReset
	if !d.upgrades {
		broken += early.resets
	}
	// Bytes that can belong to nothing else are the end of a request that Envoy counts as finished.
	if latest.buffered > 0 && latest.active+latest.upgraded == 0 {
		broken++
	}
	counters.Served = unsigned(latest.finished() - first.finished() - broken - upgradesGone)
	counters.Cut = unsigned(latest.active + broken)
	counters.StreamsCut = unsigned(latest.streams() + streamsReset)

	counters.ServerErrors = unsigned(early.errors + late.errors)
	// Envoy's counts do not say when an error came, so only an app that has never failed is known not to be failing already.
	counters.NewServerErrors = early.errors > 0 && first.errors == 0

	failedEarly := early.errors > 0 || early.doubtful && shut.clusters.known || early.resets > 0 && d.upgrades
	endsUnseen := upgradesGone > streamsReset || d.atStreamsEnd.opaqueActive > latest.opaqueActive
	counters.Unsure = d.unsure || failedEarly || late.doubtful || endsUnseen || latest.pending > 0
	return counters
}

// failures are the requests that ended badly between two readings.
type failures struct {
	errors, resets int64
	// doubtful means that more of the responses may have been Envoy's errors for gRPC clients.
	doubtful bool
}

func failuresBetween(from, to counts) failures {
	f := failures{errors: max(0, to.errors-from.errors), resets: max(0, to.resets-from.resets)}
	answered := to.answered() - from.answered()
	if !to.clusters.known {
		f.doubtful = answered > 0
		return f
	}
	// A cluster's error that no client got as a server error went to a gRPC client, or belongs to other traffic.
	possible := max(0, min(answered, to.clusters.errors-from.clusters.errors-f.errors))
	certain := max(0, min(possible, answered-(to.clusters.answered-from.clusters.answered)))
	f.errors += certain
	f.doubtful = possible > certain
	return f
}

// unsigned clips a difference of counters, which a restart of Envoy can make negative.
func unsigned(n int64) uint64 { return uint64(max(0, n)) }
