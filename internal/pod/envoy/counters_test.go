package envoy

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func TestCountersAreCleanOnlyIfNoLossCouldBeSeen(t *testing.T) {
	socket := counts{requests: 1, upgraded: 1}
	for name, test := range map[string]struct {
		first, atClose, last counts
		want                 drain.Counters
	}{
		"a stream that ends in time":      {socket, counts{requests: 1}, counts{requests: 1}, drain.Counters{Served: 1, Total: 1}},
		"a stream that is left open":      {socket, socket, socket, drain.Counters{StreamsCut: 1}},
		"one that is then reset":          {socket, socket, counts{requests: 1, resets: 1}, drain.Counters{StreamsCut: 1, Total: 1}},
		"one that then goes":              {socket, socket, counts{requests: 1}, drain.Counters{Unsure: true, Total: 1}},
		"one that opens after the drain":  {last: socket, want: drain.Counters{StreamsCut: 1}},
		"a reset that may be of a stream": {socket, counts{requests: 1, resets: 1}, counts{requests: 1, resets: 1}, drain.Counters{Served: 1, Unsure: true, Total: 1}},
		"a reset during the drain": {
			atClose: counts{requests: 1, resets: 1}, last: counts{requests: 1, resets: 1}, want: drain.Counters{Cut: 1, Total: 1},
		},
		"a server error during the drain": {
			atClose: counts{requests: 1, responses: 1, errors: 1}, last: counts{requests: 1, responses: 1, errors: 1},
			want: drain.Counters{ServerErrors: 1, NewServerErrors: true, Served: 1, Unsure: true, Total: 1},
		},
		"a restart of Envoy": {first: counts{requests: 9, responses: 9}, want: drain.Counters{Unsure: true}},
		"opaque traffic":     {atClose: counts{opaque: 1}, last: counts{opaque: 1}, want: drain.Counters{Observed: drain.ObservedConnections}},
	} {
		var s Source
		s.Retire()
		s.record(reading{}, test.first)
		s.record(reading{}, test.atClose)
		s.Close()
		s.EndStreams(0)
		s.record(reading{}, test.last)
		assert.Equal(t, test.want, s.Counters(), name)
	}
}

func TestADrainThatEndsUnreadIsUnsureButEnvoyMayGoAfterIt(t *testing.T) {
	for _, endsUnread := range []bool{true, false} {
		var s Source
		s.Retire()
		s.record(reading{}, counts{})
		if endsUnread {
			s.record(reading{err: io.EOF}, counts{})
		}
		s.Close()
		s.record(reading{err: io.EOF}, counts{})
		assert.Equal(t, drain.Counters{Unsure: endsUnread}, s.Counters())
	}
}

func TestErrorsFromBeforeTheFirstReadingAreNotCut(t *testing.T) {
	var s Source
	s.Retire()
	s.Close()
	s.record(reading{}, counts{requests: 9, responses: 9, errors: 9})
	assert.Zero(t, s.Counters().Cut)
}
