// Package envoy makes a pod's own Envoy the source of traffic for a drain, through its admin interface.
//
// Replies are decoded into small structs, because Envoy's generated types would add several megabytes to
// the resident memory of every shutdownproxy. The tests hold the structs to those types.
package envoy

import (
	"cmp"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const (
	// The shortest automatic quiet period: an older reading could pass a whole one off as silence.
	staleInDrain = time.Second
	// While serving, readings are spaced out and nothing is decided by them.
	staleWhileServing = 2 * maxServingPause
	// Envoy cannot refuse requests in a way that can be undone, so after Close it must be silent for this long.
	settleTime = time.Second
)

// Source is a [drain.Traffic] that reads Envoy's statistics and fails its health checks.
type Source struct {
	admin        admin
	budget       drain.Budget
	unreadyDelay time.Duration
	log          *zap.Logger
	wake         chan struct{}

	mu sync.Mutex
	// draining is the lifecycle's latest wish, and failing is what Envoy is to be told. See Resume.
	draining, failing bool
	// era rises with each step of a drain. Only a reading begun in the present era can end one.
	era     uint64
	reading reading
	history history
	drain   drainState
}

// reading describes the latest attempt to read Envoy.
type reading struct {
	era   uint64
	began time.Time
	err   error
}

// drainState is forgotten at Resume.
type drainState struct {
	retired, held, closed bool
	// failAt is when a drain that is not yet over makes Envoy fail its health checks.
	failAt time.Time
	// shutAt is the time of the first Close or Hold.
	shutAt time.Time
	// streamsEnd is when open streams stop holding up the drain.
	streamsEnd time.Time
	// atStreamsEnd is the last reading before that.
	atStreamsEnd counts
	// atRetire is the first reading after Retire, and atShut the last before Close or Hold.
	atRetire *counts
	atShut   counts
	// upgrades is set once a reading has shown one, and unsure once a loss may have gone uncounted.
	upgrades, unsure bool
}

var _ drain.Traffic = (*Source)(nil)

// New returns a source for the Envoy whose admin interface is at adminURL. Nothing is sent until Run.
func New(adminURL string, budget drain.Budget, unreadyDelay time.Duration, log *zap.Logger) (*Source, error) {
	admin, err := newAdmin(adminURL)
	if err != nil {
		return nil, err
	}
	return &Source{admin: admin, budget: budget, unreadyDelay: unreadyDelay, log: cmp.Or(log, zap.NewNop()), wake: make(chan struct{}, 1)}, nil
}

// Load describes the latest reading. Open is always set: an Envoy that cannot be read may still be serving.
func (s *Source) Load() drain.Load {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failing && !s.draining {
		s.failing = false
		s.hurry()
	}
	h := &s.history
	load := drain.Load{
		Open: true, Unreadable: s.unreadable(),
		Arrivals: h.arrivals, LastArrival: h.lastArrival(), LastCompletion: h.lastCompletion, LastResponse: h.lastResponse,
	}
	// Once Envoy has exited, its last counts must not keep the sidecar waiting.
	if s.reading.err != nil {
		return load
	}
	load.InFlight = int(h.latest.inFlight())
	if !s.drain.streamsGivenUp() {
		load.Streams = int(h.latest.streams())
	}
	if shutAt := s.drain.shutAt; !shutAt.IsZero() && load.LastArrival.After(shutAt) && h.at.Sub(load.LastArrival) < settleTime {
		load.Closing = 1
	}
	return load
}

func (s *Source) unreadable() string {
	stale := staleWhileServing
	if s.draining {
		stale = staleInDrain
	}
	switch {
	case s.reading.err != nil:
		return s.reading.err.Error()
	case s.reading.began.IsZero() || s.reading.era != s.era:
		return "Envoy has not yet given its statistics"
	case time.Since(s.reading.began) > stale:
		return "Envoy takes over " + stale.String() + " to give its statistics; check the load on its main thread"
	default:
		return ""
	}
}

// Retire makes Envoy fail its health checks after the unready delay, upon which it closes each connection after a response.
func (s *Source) Retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.drain.retired {
		s.drain.retired, s.drain.failAt = true, time.Now().Add(s.unreadyDelay)
		s.beginEra()
	}
}

// Close asks for a fresh reading. It leaves Envoy's listeners open: closing them has no undo, and it may be
// only this sidecar that is stopping.
func (s *Source) Close() { s.shut(&s.drain.closed) }

// Hold has Envoy fail its health checks, which is all that it can do to keep requests away.
func (s *Source) Hold() { s.shut(&s.drain.held) }

func (s *Source) shut(done *bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drain.shutAt.IsZero() {
		s.drain.shutAt, s.drain.atShut = time.Now(), s.history.latest
		s.drain.unsure = s.drain.unsure || s.reading.err != nil
		// Envoy is about to be signalled, and its streams end with it.
		s.giveUpStreams(0)
	}
	s.failing = true
	if !*done {
		*done = true
		s.beginEra()
	}
}

// EndStreams stops waiting for streams after spread. Envoy has no way to end them but to exit.
func (s *Source) EndStreams(spread time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.giveUpStreams(spread)
}

func (s *Source) giveUpStreams(spread time.Duration) {
	if end := time.Now().Add(spread); s.drain.streamsEnd.IsZero() || end.Before(s.drain.streamsEnd) {
		s.drain.streamsEnd, s.drain.atStreamsEnd = end, s.history.latest
	}
}

// Resume lets Envoy pass its health checks again, from the next Load. The lifecycle follows Resume with
// Hold or Retire in the same step when it has no app to serve with, and Envoy must not be healthy in between.
func (s *Source) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining, s.drain = false, drainState{}
}

// Cut does nothing: Envoy itself resets or answers 503 when the app dies under a request.
func (s *Source) Cut() {}

// CutEndless does nothing: Envoy has no way to end one stream.
func (s *Source) CutEndless() {}

func (s *Source) beginEra() {
	s.draining = true
	s.era++
	s.hurry()
}

func (s *Source) hurry() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Source) record(r reading, c counts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reading = r; r.err != nil {
		return
	}
	if s.history.at.IsZero() {
		// If this comes after Close, the errors of Envoy's whole life are not the shutdown's.
		s.drain.atShut = c
	}
	if s.drain.retired {
		s.drain.note(s.history.latest, c)
	}
	s.history.add(c, time.Now())
	if !s.drain.streamsEnd.IsZero() && !s.drain.streamsGivenUp() {
		s.drain.atStreamsEnd = c
	}
}

func (d *drainState) streamsGivenUp() bool {
	return !d.streamsEnd.IsZero() && !time.Now().Before(d.streamsEnd)
}
