package proxy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCPUMeter_IsShortOnlyIfTheRelayHoldsTrafficBack(t *testing.T) {
	const period = 100 * time.Millisecond
	for name, c := range map[string]struct {
		// These are of each period.
		stalled, used    time.Duration
		throttled, short bool
	}{
		"a limit of 50 millicores":   {95 * time.Millisecond, 5 * time.Millisecond, false, true},
		"a limit of 10":              {99 * time.Millisecond, time.Millisecond, false, true},
		"a limit of 500":             {50 * time.Millisecond, 50 * time.Millisecond, false, true},
		"a whole core":               {0, 95 * time.Millisecond, false, true},
		"a limit on a busy node":     {50 * time.Millisecond, 5 * time.Millisecond, true, true},
		"half a core":                {0, 50 * time.Millisecond, false, false},
		"light work on a busy node":  {50 * time.Millisecond, 5 * time.Millisecond, false, false},
		"only probes on a stuck one": {99 * time.Millisecond, 50 * time.Microsecond, false, false},
	} {
		var throttles uint64
		meter := cpuMeter{throttled: func() uint64 { return throttles }}
		now, used, short := time.Now(), time.Duration(0), false
		round := func(after time.Duration) {
			now = now.Add(after)
			short = meter.note(now, true, func() time.Duration { return used }) || short
		}
		for range 30 {
			if used += c.used; c.throttled {
				throttles++
			}
			round(c.stalled)
			for range (period - c.stalled) / time.Millisecond {
				round(time.Millisecond)
			}
		}
		assert.Equal(t, c.short, short, name)
	}
}
