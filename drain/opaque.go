package drain

import "time"

// This file is the one rule for connections whose requests cannot be seen: those that are watched,
// and those that are relayed and are not cleartext HTTP. It knows who spoke when, and nothing else.

const (
	// UnclearWait is how long a connection that may hold a request is waited for, after its last byte.
	UnclearWait = 10 * time.Second
	// A shorter --quiet shortens that wait, but not below this.
	shortestUnclearWait = 2 * time.Second
	// Clients acknowledge what the app says, in TLS, HTTP/2 and WebSockets. Bytes that follow the
	// app's within this time may be such an acknowledgement, so they are not clearly a request.
	acknowledgementTime = 250 * time.Millisecond
	// CheckTime is the longest that a probe or a health check takes. It is the kubelet's default timeout.
	CheckTime = time.Second
	// A handshake and its request, or a request and its acknowledgements, are one arrival if they come within this time.
	arrivalSpacing = 50 * time.Millisecond

	// Probes and health checks bring at most this many arrivals in this time. The busiest idle pod in e2e/apps brings 9: it has
	// HTTP, TCP and exec probes and a kept health check every second, and three HAProxy checks every 2 s.
	mostChecks, checksWindow = 16, 2 * time.Second
	// A container has two probes, which bring at most this many in that time.
	probesInARound, mostProbes = 2, 5
)

// OpaqueState is what an opaque connection means for a drain.
type OpaqueState uint8

const (
	// OpaqueIdle does not hold the drain. If it is still open at the end, the outcome is unknown all the same.
	OpaqueIdle OpaqueState = iota
	// OpaqueUnclear may hold a request. It counts in [Load.Unclear].
	OpaqueUnclear
	// OpaqueInFlight clearly holds one. It counts in [Load.InFlight].
	OpaqueInFlight
)

// OpaqueConn is what is known of one opaque connection that the app has not closed.
type OpaqueConn struct {
	Opened time.Time
	// ClientSpoke and AppSpoke are when each last sent data, and are zero until it has.
	// [OpaqueMeter.Hear] sets the first, and [OpaqueConn.AppSent] the second.
	ClientSpoke, AppSpoke time.Time
	// Unread means that the client's bytes wait for the app, and Undelivered that the app's wait for the client.
	Unread, Undelivered bool
	// ClientClosed means that the client will send no more. It has probably gone, but may be waiting.
	ClientClosed bool

	// answeredSlowly is when the app last gave an answer that took too long to be a health check's.
	arrived, answeredSlowly time.Time
}

// AppSent notes when the app last sent data.
func (c *OpaqueConn) AppSent(at time.Time) {
	if c.AwaitsAnswer() && at.Sub(c.ClientSpoke) >= CheckTime {
		c.answeredSlowly = at
	}
	c.AppSpoke = at
}

// AwaitsAnswer says whether the client clearly spoke last.
func (c *OpaqueConn) AwaitsAnswer() bool {
	return !c.ClientSpoke.IsZero() && c.ClientSpoke.Sub(c.AppSpoke) > acknowledgementTime
}

// couldBeCheck says whether the latest bytes could be those of a health check: a quick exchange
// on a connection that is kept, or one whose client has closed.
func (c *OpaqueConn) couldBeCheck() bool {
	kept := c.ClientSpoke.Sub(c.Opened) >= CheckTime
	return c.AppSpoke.Sub(c.ClientSpoke) < CheckTime && (kept || c.ClientClosed && !c.AwaitsAnswer())
}

// OpaqueMeter measures how fast opaque traffic arrives, and classifies its connections. The zero value is ready.
type OpaqueMeter struct {
	// Quiet is --quiet, if it was given.
	Quiet *time.Duration
	// Knative means that the client is queue-proxy. It closes its connections when it has no more requests,
	// so bytes that may be a request can be waited for until then.
	Knative bool

	// recent is a ring of the times of the latest arrivals, in which next is the oldest.
	recent [mostChecks]time.Time
	next   int
	// last is the latest arrival, and lastFast the latest that was too many for probes and health checks.
	last, lastFast time.Time
	retired        time.Time
}

// Retire notes when a drain began. Give it the zero time when the pod serves again.
func (m *OpaqueMeter) Retire(at time.Time) { m.retired = at }

// Hear notes that a client sent data, and says whether that was an arrival. More of an unanswered request is none.
func (m *OpaqueMeter) Hear(c *OpaqueConn, at time.Time) (arrival bool) {
	arrival = !c.AwaitsAnswer()
	c.ClientSpoke = at
	if !arrival || at.Sub(c.arrived) < arrivalSpacing {
		return false
	}
	c.arrived, m.last = at, Later(m.last, at)
	if m.last.Sub(m.recent[m.next]) < checksWindow {
		m.lastFast = m.last
	}
	m.recent[m.next], m.next = m.last, (m.next+1)%mostChecks
	return true
}

// LastArrival is for [Load.LastOpaqueArrival].
func (m *OpaqueMeter) LastArrival() time.Time { return m.last }

// Fast says whether arrivals have lately come faster than probes and health checks could explain.
func (m *OpaqueMeter) Fast(now time.Time) bool { return now.Sub(m.lastFast) < checksWindow }

// MayBeTraffic says whether there has lately been more than one round of probes. They may have been health checks, so they
// do not hold a drain, but one that ends among them cannot be called clean. The fastest probes are excused too where the
// clients are known to be elsewhere: behind a relay, or in fast traffic that has just ended.
func (m *OpaqueMeter) MayBeTraffic(now time.Time, besideRelay bool) bool {
	excused := probesInARound
	if besideRelay || now.Sub(m.lastFast) < 2*checksWindow {
		excused = mostProbes
	}
	return now.Sub(m.recent[(m.next+mostChecks-excused-1)%mostChecks]) < checksWindow
}

// Arriving is for [Load.Arriving]. Without --quiet it is Fast. With it, any arrival asks for that
// much silence, but thin traffic may be probes, which never stop, so it is waited for only so long.
func (m *OpaqueMeter) Arriving(now time.Time) bool {
	if m.Quiet == nil {
		return m.Fast(now)
	}
	return now.Sub(m.last) < *m.Quiet && now.Sub(m.thinSince()) < max(*m.Quiet, UnclearWait)
}

// thinSince is the time from which all that has arrived in this drain could be probes and health checks.
func (m *OpaqueMeter) thinSince() time.Time { return Later(m.retired, m.lastFast) }

// State classifies a connection.
func (m *OpaqueMeter) State(c *OpaqueConn, now time.Time) OpaqueState {
	if c.Undelivered || !c.ClientClosed && (c.Unread || c.AwaitsAnswer()) {
		return OpaqueInFlight
	}
	if c.ClientClosed && c.ClientSpoke.IsZero() {
		// It was a TCP check.
		return OpaqueIdle
	}
	lastByte := Later(c.Opened, Later(c.ClientSpoke, c.AppSpoke))
	// Health checks on a kept connection never stop, so they must not start the wait again. A connection that
	// has had a slow answer in this drain is a client's, whose next request may follow as closely as an acknowledgement.
	if c.couldBeCheck() && !m.retired.IsZero() && c.answeredSlowly.Before(m.retired) && lastByte.After(m.thinSince()) {
		lastByte = m.thinSince()
	}
	wait := UnclearWait
	if m.Quiet != nil {
		wait = max(*m.Quiet, shortestUnclearWait)
	}
	if now.Sub(lastByte) < wait || m.Knative && !c.ClientClosed && c.ClientSpoke.After(c.AppSpoke) {
		return OpaqueUnclear
	}
	return OpaqueIdle
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
