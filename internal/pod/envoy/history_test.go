package envoy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func TestAHealthCheckCaughtByOneReadingLeavesNoArrival(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	var h history
	for second, requests := range []int64{0, 5, 5} {
		h.add(counts{requests: requests}, at(int64(second)))
	}
	h.add(counts{requests: 6, active: 1}, at(3))
	assert.Equal(t, at(3), h.lastArrival(), "it may be a request")

	// The second count is a check that came and went between Envoy's reading of two counters.
	for second, requests := range []int64{5, 4, 5, 5} {
		h.add(counts{requests: requests}, at(int64(4+second)))
	}
	assert.Equal(t, at(1), h.lastArrival())
	assert.EqualValues(t, 5, h.arrivals)
}

func TestAResetIsALostRequestUnlessItEndsAStreamThatWasLeftOpen(t *testing.T) {
	var s Source
	s.Retire()
	s.record(reading{}, counts{requests: 3, active: 1, upgraded: 2})
	s.Hold()
	s.EndStreams(0)
	s.record(reading{}, counts{requests: 3, resets: 3})
	assert.Equal(t, drain.Counters{Cut: 1, StreamsCut: 2, Total: 3}, s.Counters())
}

func TestASlowHealthCheckIsTakenBackWhenItFinishes(t *testing.T) {
	for _, before := range []int64{0, 5} {
		var h history
		read := func(c counts) {
			for range 2 {
				h.add(c, h.at.Add(time.Second))
			}
		}
		read(counts{requests: before})
		last := h.lastArrival()
		read(counts{requests: before + 1, active: 1})
		assert.True(t, h.lastArrival().After(last))
		read(counts{requests: before, healthChecks: 1})
		assert.Equal(t, last, h.lastArrival())
	}
}
