package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func seconds(n float64) *time.Duration { return new(time.Duration(n * float64(second))) }

func TestTheBudgetFollowsItsFormulas(t *testing.T) {
	for name, c := range map[string]struct {
		settings drain.Settings
		// The deadline, stop timeout, drain limit, minimum wait, stream grace and stream spread.
		want [6]float64
	}{
		"assumed":           {drain.Settings{}, [6]float64{29, 5, 24, 5, 19, 5}},
		"short":             {drain.Settings{Grace: seconds(2)}, [6]float64{1.5, 0.375, 1.125, 0.5625, 0.5625, 0.5625}},
		"longest drain":     {drain.Settings{Grace: seconds(300), MaxWait: seconds(8)}, [6]float64{299, 5, 8, 4, 4, 4}},
		"max-wait is later": {drain.Settings{MaxWait: seconds(100)}, [6]float64{29, 5, 24, 5, 19, 5}},
		"spread is clipped": {drain.Settings{StreamGrace: seconds(22)}, [6]float64{29, 5, 24, 5, 22, 2}},
		"Knative":           {drain.Settings{Knative: true}, [6]float64{269, 5, 264, 0, 45, 5}},
		"a short timeout":   {drain.Settings{Knative: true, Grace: seconds(30)}, [6]float64{29, 5, 24, 0, 19, 5}},
		"a long spread":     {drain.Settings{Knative: true, StreamSpread: seconds(70)}, [6]float64{269, 5, 264, 0, 0, 70}},
	} {
		b, err := drain.NewBudget(c.settings)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, [6]float64{b.Deadline.Seconds(), b.StopTimeout.Seconds(), b.DrainLimit.Seconds(),
			b.MinWait.Seconds(), b.StreamGrace.Seconds(), b.StreamSpread.Seconds()}, name)
	}
}

func TestValuesThatCannotFitAreRefusedWithTheSum(t *testing.T) {
	for want, settings := range map[string]drain.Settings{
		"--min-wait 25s does not fit in the drain limit of 24s (assumed grace 30s - margin 1s - stop timeout 5s)": {MinWait: seconds(25)},

		"--stop-timeout 10s does not fit in the deadline of 9s (grace 10s - margin 1s)": {Grace: seconds(10), StopTimeout: seconds(10)},
		"--min-wait 3s does not fit in --max-wait 2s":                                   {MinWait: seconds(3), MaxWait: seconds(2)},
		"--stream-grace 20s + --stream-spread 10s = 30s does not fit":                   {StreamGrace: seconds(20), StreamSpread: seconds(10)},
		"--stream-grace 25s does not fit":                                               {StreamGrace: seconds(25)},
		"--stream-spread 25s does not fit":                                              {StreamSpread: seconds(25)},
		"--quiet 25s does not fit":                                                      {Quiet: seconds(25)},
		"--unready-delay 25s does not fit":                                              {UnreadyDelay: 25 * second},
		"--grace must be above zero":                                                    {Grace: seconds(0)},
	} {
		_, err := drain.NewBudget(settings)
		assert.ErrorContains(t, err, want)
	}
}

func TestAValueThatCannotFitIsNamedInATypedError(t *testing.T) {
	_, err := drain.NewBudget(drain.Settings{MinWait: seconds(25)})
	var fit *drain.FitError
	require.ErrorAs(t, err, &fit)
	assert.Equal(t, []any{"--min-wait", 25 * second, 24 * second}, []any{fit.Flag, fit.Needs, fit.Has})
}
