package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const busy = 10 * time.Millisecond

func TestTheDrainEndsWhenSilenceIsEvidence(t *testing.T) {
	type stretch struct{ gap, length time.Duration }
	for name, c := range map[string]struct {
		settings      drain.Settings
		before, after []stretch
		stopsAt       time.Duration
	}{
		"an idle pod waits the minimum":             {stopsAt: 5 * second},
		"busy clients that leave at once":           {before: []stretch{{busy, time.Minute}}, after: []stretch{{busy, second}}, stopsAt: 5 * second},
		"steady traffic is followed to its end":     {before: []stretch{{busy, time.Minute}}, after: []stretch{{busy, 20 * second}}, stopsAt: 21 * second},
		"thin traffic gets ten seconds":             {before: []stretch{{3 * second, time.Minute}}, after: []stretch{{3 * second, 6 * second}}, stopsAt: 16 * second},
		"one late request on an idle pod":           {after: []stretch{{4900 * time.Millisecond, second}}, stopsAt: 14900 * time.Millisecond},
		"busy clients do not hide a sparse one":     {before: []stretch{{busy, time.Minute}}, after: []stretch{{busy, second}, {3 * second, second}}, stopsAt: 14 * second},
		"twice a pause of the last minute":          {before: []stretch{{busy, second}, {3 * second, second}, {busy, 30 * second}}, after: []stretch{{busy, 8 * second}}, stopsAt: 14 * second},
		"a pause before that is forgotten":          {before: []stretch{{busy, second}, {3 * second, second}, {busy, 61 * second}}, after: []stretch{{busy, 8 * second}}, stopsAt: 9 * second},
		"the time that the last sixteen took":       {before: []stretch{{second / 4, time.Minute}}, after: []stretch{{second / 4, 10 * second}}, stopsAt: 13750 * time.Millisecond},
		"a fixed quiet period":                      {settings: drain.Settings{Quiet: seconds(3)}, after: []stretch{{4 * second, second}}, stopsAt: 7 * second},
		"endless traffic is served up to the limit": {before: []stretch{{busy, time.Minute}}, after: []stretch{{busy, 25 * second}}, stopsAt: 24 * second},
		"Knative does not wait on an idle pod":      {settings: drain.Settings{Knative: true}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, c.settings, drain.Config{}, func(w *world) {
				for _, s := range c.before {
					w.traffic(s.gap, s.length)
				}
				w.Terminate(drain.TriggerSignal)
				for _, s := range c.after {
					w.traffic(s.gap, s.length)
				}
				w.finish()
				// While serving, arrivals are seen in batches, which can stretch a gap by a quarter of a second.
				stop := w.times("stop")[0]
				assert.True(t, c.stopsAt <= stop && stop <= c.stopsAt+second/2+poll, "stopped at %v", stop)
			})
		})
	}
}

func TestOnKnativeAQueueBehindALongRequestIsServed(t *testing.T) {
	inWorld(t, drain.Settings{Knative: true}, drain.Config{}, func(w *world) {
		w.request(20 * second)
		w.Terminate(drain.TriggerSignal)
		time.Sleep(20*second + 900*time.Millisecond)
		w.request(5 * second)
		w.finish()
		w.expectOnce("stop", 26900*time.Millisecond)
	})
}
