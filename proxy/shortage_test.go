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
		stalled, used time.Duration
		short         bool
	}{
		"a limit of 50 millicores":   {95 * time.Millisecond, 5 * time.Millisecond, true},
		"a limit of 10":              {99 * time.Millisecond, time.Millisecond, true},
		"a limit of 500":             {50 * time.Millisecond, 50 * time.Millisecond, true},
		"a whole core":               {0, 95 * time.Millisecond, true},
		"half a core":                {0, 50 * time.Millisecond, false},
		"light work on a busy node":  {50 * time.Millisecond, 5 * time.Millisecond, false},
		"only probes on a stuck one": {99 * time.Millisecond, 50 * time.Microsecond, false},
	} {
		var meter cpuMeter
		now, used, short := time.Now(), time.Duration(0), false
		round := func(after time.Duration) {
			now = now.Add(after)
			short = meter.note(now, true, func() time.Duration { return used }) || short
		}
		for range 30 {
			used += c.used
			round(c.stalled)
			for range (period - c.stalled) / time.Millisecond {
				round(time.Millisecond)
			}
		}
		assert.Equal(t, c.short, short, name)
	}
}
