//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// logged returns the time of the last record with one of these messages, and the report in it.
func (w *trial) logged(messages ...string) (at time.Time, report drain.Report) {
	for line := range strings.Lines(w.Output()) {
		for _, message := range messages {
			if start := strings.Index(line, `{"level"`); start >= 0 && strings.Contains(line, `"msg":"`+message+`"`) {
				var record struct{ TS time.Time }
				require.NoError(w.T, json.Unmarshal([]byte(line[start:]), &record))
				require.NoError(w.T, json.Unmarshal([]byte(line[start:]), &report))
				at = record.TS
			}
		}
	}
	require.False(w.T, at.IsZero(), "no record of %q", messages)
	return at, report
}

// bounds are what a count may be. They differ only by what the clients cannot be sure of.
type bounds struct{ least, most uint64 }

func (b *bounds) add(sure bool) {
	if b.most++; sure {
		b.least++
	}
}

// judge compares the report with what the clients saw, and says whether that left no doubt at all.
func (w *trial) judge() (report drain.Report, exact bool) {
	began, _ := w.logged("draining")
	reported, report := w.logged("shutdown report", "shutdown ended after its report")
	triggered := cmp.Or(w.triggered, began)
	drained := triggered.Add(time.Duration(report.DrainSeconds * float64(time.Second)))
	appDied := w.crashes || report.Outcome == drain.OutcomeAppExited
	var total, inDrain, cut, closed, broken, errors bounds
	sawLoss := false
	for _, s := range w.sights {
		// The relay cannot know of what is sent as it closes, and its kernel here goes on delivering after its exit.
		late, afterExit := s.sent.After(drained.Add(-beat)), s.ended.After(reported) && s.client == "slow reader"
		// Nor, at the deadline, can it wait for an acknowledgement that is delayed.
		afterExit = afterExit || s.ended.Sub(triggered) > trialDeadline-5*beat && s.ended.After(reported.Add(-5*beat))
		sawLoss = sawLoss || s.end == errored || s.end == streamBroken || s.end == lost && !late
		switch s.end {
		case served, errored:
			if s.end == errored {
				errors.add(true)
			}
			if total.add(!afterExit); s.ended.After(began) && !s.sent.IsZero() {
				inDrain.add(!afterExit)
			}
			if afterExit {
				cut.add(false)
			}
		case lost:
			cut.add(!late)
			errors.add(false)
		case streamClosed:
			if closed.add(!s.unsure && !afterExit); s.unsure || afterExit {
				broken.add(false)
			}
		case streamEnded:
			if afterExit {
				broken.add(false)
			}
		case streamBroken:
			broken.add(true)
		case departed:
			// It may have been answered, or refused, before it had gone.
			if s.unsure {
				total.add(false)
				inDrain.add(false)
			}
			if appDied || late || s.unsure {
				cut.add(false)
			}
		case refused:
			assert.True(w.T, appDied || s.sent.Sub(triggered) > trialMinWait-beat, "%s was refused within --min-wait", s.client)
		}
	}
	if sawLoss {
		assert.NotEqual(w.T, drain.OutcomeClean, report.Outcome)
	}
	if !w.backendStops {
		errors = bounds{}
	}
	exact = !w.bypassed
	for name, c := range map[string]struct {
		bounds
		reported uint64
	}{
		"requests_total": {total, report.RequestsTotal}, "requests_served": {inDrain, report.RequestsServed}, "requests_cut": {cut, report.RequestsCut},
		"streams_closed": {closed, report.StreamsClosed}, "streams_cut": {broken, report.StreamsCut}, "server_errors": {errors, report.ServerErrors},
	} {
		// A watch only estimates its counts.
		assert.True(w.T, w.bypassed || c.least <= c.reported && c.reported <= c.most, "%s is %d, and the clients saw %v", name, c.reported, c.bounds)
		exact = exact && c.least == c.most
	}
	w.assertPromises(triggered, drained, report)
	for _, s := range w.sights {
		if w.T.Failed() {
			w.T.Logf("%s %d: %s, sent at %v, ended at %v", s.client, s.id, s.end,
				s.sent.Sub(began), s.ended.Sub(began))
		}
	}
	return report, exact
}

func (w *trial) lostNothingInCleartext() bool {
	return !w.unseen && !w.crashes && !slices.ContainsFunc(w.sights, func(s sight) bool {
		return s.end == lost || s.end == errored || s.end == streamBroken || s.end == refused
	})
}

// assertPromises checks that the app ran nothing twice, and that only its crash or the drain's end lost anything.
func (w *trial) assertPromises(triggered, drained time.Time, report drain.Report) {
	// What a starved relay may need to pass something on.
	const margin = 750 * time.Millisecond
	ledger, inTime := w.appProcess.Output(), triggered.Add(trialLimit-margin)
	runs := func(id uint64) int { return strings.Count(ledger, fmt.Sprintf("app ran %d.\n", id)) }
	for id := range w.lastID.Load() {
		assert.LessOrEqual(w.T, runs(id+1), 1, "runs of request %d", id+1)
	}
	assert.True(w.T, w.crashes || report.Outcome != drain.OutcomeAppExited, "the app did not end by itself")
	limitReached := report.DrainSeconds >= trialLimit.Seconds()
	for _, s := range w.sights {
		switch {
		case s.end == served || s.end == errored:
			assert.Equal(w.T, 1, runs(s.id), "runs of request %d, which was answered", s.id)
		case w.crashes:
		case s.end == streamBroken:
			assert.True(w.T, limitReached && (w.harsh || s.client == "HTTP/2 stream"), "%s could have been ended in good order", s.client)
		case s.end == lost && strings.HasSuffix(s.client, " reader") && s.ended.Sub(triggered) >= trialDeadline:
		case s.end == lost && s.sent.Before(drained.Add(-beat)):
			_, rest, _ := strings.Cut(ledger, fmt.Sprintf("app finished %d at ", s.id))
			finished := int64(math.MaxInt64)
			_, _ = fmt.Sscan(rest, &finished)
			appWasSlow := runs(s.id) > 0 && finished > inTime.UnixNano()
			waitedItsTurn := runs(s.id) == 0 && (s.client == "queued" || s.client == "pipelining")
			assert.True(w.T, limitReached && (appWasSlow || waitedItsTurn || s.sent.After(inTime)), "%s %d could have finished within the drain", s.client, s.id)
		}
	}
}
