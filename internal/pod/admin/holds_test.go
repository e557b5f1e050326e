package admin

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func TestHolds_ReleaseTime(t *testing.T) {
	const s, never = time.Second, -1
	for name, c := range map[string]struct {
		hold                     config.Hold
		ownHook, drainEnds, want time.Duration
	}{
		"the drain":                      {config.Hold{}, 0, 7 * s, 7 * s},
		"a sleep longer than the drain":  {config.Hold{Sleep: 10 * s}, 0, 7 * s, 10 * s},
		"a gap after the drain":          {config.Hold{Sleep: 10 * s, Gap: 5 * s}, 0, 7 * s, 12 * s},
		"the sidecar's hook is late":     {config.Hold{}, 900 * time.Millisecond, 7 * s, 7 * s},
		"it comes during the sleep":      {config.Hold{Sleep: 5 * s}, 3 * s, 9 * s, 9 * s},
		"a restart":                      {config.Hold{Gap: 5 * s}, never, 0, s},
		"a restart keeps only its sleep": {config.Hold{Sleep: 8 * s, Gap: 5 * s}, never, 0, 8 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				holds, began, drained := NewHolds(), time.Now(), make(chan struct{})
				if c.ownHook != never {
					time.AfterFunc(c.ownHook, holds.notePodIsGoing)
					time.AfterFunc(c.drainEnds, func() { close(drained) })
				}
				var triggers []drain.Trigger
				c.hold.Container = "web"
				alone := holds.hold(t.Context(), c.hold, func(trigger drain.Trigger) <-chan struct{} {
					triggers = append(triggers, trigger)
					return drained
				})
				assert.Equal(t, c.want, time.Since(began))
				assert.Equal(t, c.ownHook == never, alone)
				if alone {
					assert.Empty(t, triggers)
					assert.Equal(t, map[string]time.Time{"web": time.Now()}, holds.Restarts())
				} else {
					assert.Equal(t, []drain.Trigger{drain.TriggerAppHook}, triggers)
					assert.Empty(t, holds.Restarts())
				}
			})
		})
	}
}

func TestHolds_WaitOutlastsTheLastContainerThatIsStillWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holds, began, drained := NewHolds(), time.Now(), make(chan struct{})
		holds.notePodIsGoing()
		close(drained)
		hungUp, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		var hooks sync.WaitGroup
		var released atomic.Int32
		for gap, ctx := range map[time.Duration]context.Context{0: t.Context(), 20 * time.Second: t.Context(), time.Hour: hungUp} {
			hooks.Go(func() {
				holds.hold(ctx, config.Hold{Gap: gap}, func(drain.Trigger) <-chan struct{} { return drained })
				released.Add(1)
			})
		}
		synctest.Wait()
		assert.EqualValues(t, 1, released.Load())
		holds.Wait()
		assert.Equal(t, 20*time.Second, time.Since(began))
		hooks.Wait()
	})
}
