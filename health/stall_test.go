package health_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
)

func TestAfterTheStopSignalOnlyAnIdleAppHasStalled(t *testing.T) {
	for name, c := range map[string]struct {
		activity func(elapsed time.Duration) health.Activity
		hidden   bool
		stalls   bool
	}{
		"nothing at all": {activity: func(time.Duration) health.Activity { return health.Activity{} }, stalls: true},
		"a runtime's noise": {activity: func(d time.Duration) health.Activity {
			return health.Activity{CPU: d / 300, Read: uint64(d.Seconds() * 50)}
		}, stalls: true},
		"computing a little": {activity: func(d time.Duration) health.Activity { return health.Activity{CPU: d / 20} }},
		"a byte every 2 s": {activity: func(d time.Duration) health.Activity {
			return health.Activity{Transferred: uint64(d / (2 * time.Second))}
		}},
		"waking for each probe": {activity: func(d time.Duration) health.Activity {
			probes := uint64(d / (2 * time.Second))
			return health.Activity{Unanswered: 110 * probes, Written: 8 * probes}
		}, stalls: true},
		"a line of 8 bytes every 2 s": {activity: func(d time.Duration) health.Activity {
			return health.Activity{Written: 8 * uint64(d/(2*time.Second))}
		}},
		"reading a file":     {activity: func(d time.Duration) health.Activity { return health.Activity{Read: uint64(d.Seconds() * 5000)} }},
		"cannot be measured": {activity: func(time.Duration) health.Activity { return health.Activity{} }, hidden: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				monitor, _ := run(t, health.Config{
					StallTimeout: 3 * time.Second,
					Activity:     func() (health.Activity, bool) { return c.activity(time.Since(began)), !c.hidden },
				})
				time.Sleep(time.Minute)
				monitor.Enter(drain.Stopping)
				time.Sleep(2900 * time.Millisecond)
				assert.Nil(t, monitor.Stall(time.Time{}), "time before the stop signal does not count")
				for range 100 {
					time.Sleep(300 * time.Millisecond)
					assert.Equal(t, c.stalls, monitor.Stall(time.Time{}) != nil)
					assert.Nil(t, monitor.Stall(time.Now().Add(-time.Second)))
				}
			})
		})
	}
}
