package rehearse

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// Form is the way in which an app was stopped.
type Form string

// The forms, and the one run of a live rehearsal.
const (
	bare  Form = "bare"
	sleep Form = "sleep"
	watch Form = "watch"
	relay Form = "relay"
	live  Form = "live"
)

// Result is what a rehearsal found.
type Result struct {
	Runs []Run `json:"runs"`
	// Best is the form that the advice recommends.
	Best   Form     `json:"best"`
	Advice []Advice `json:"advice"`
	Notes  []string `json:"notes,omitempty"`

	// The timeline marks the moment from which times count, and one milestone after it.
	moment, milestone string
	milestoneAt       time.Duration
}

// Advice is a sentence, and perhaps what to type.
type Advice struct {
	Text string `json:"text"`
	Use  string `json:"use,omitempty"`
}

// Count is of requests. A WebSocket is one: it is lost if it does not open, or ends without an orderly Close.
type Count struct {
	Sent int `json:"sent"`
	Lost int `json:"lost"`
}

// Run is what the clients saw of one replacement. Its times count from the old app's deletion, or the command's start.
type Run struct {
	Form Form `json:"form"`
	Count
	Clients  map[Client]Count `json:"clients"`
	Failures map[string]int   `json:"failures"`
	Losses   []Loss           `json:"losses"`

	StayedSeconds *float64 `json:"stayed_seconds,omitempty"`
	// Killed means that the old app outstayed its grace period.
	Killed bool `json:"killed,omitempty"`
	// KeptSending means that clients were still using old connections when the old app went.
	KeptSending bool `json:"kept_sending,omitempty"`

	CommandSeconds  *float64 `json:"command_seconds,omitempty"`
	CommandExitCode *int     `json:"command_exit_code,omitempty"`

	kinds  []Client
	events []load.Event
	zero   time.Time
}

// Loss is one lost request.
type Loss struct {
	Seconds float64 `json:"seconds"`
	Client  Client  `json:"client"`
	Failure string  `json:"failure"`
}

func hasMoved(event load.Event) bool { return errors.Is(event.Err, errMoved) }

func (c *Count) add(event load.Event) {
	if hasMoved(event) {
		return
	}
	if event.Kind != load.StreamEnd {
		c.Sent++
	}
	if event.Err != nil {
		c.Lost++
	}
}

func newRun(form Form, streams []stream, events []load.Event, zero time.Time) Run {
	run := Run{Form: form, Clients: map[Client]Count{}, Failures: map[string]int{}, Losses: []Loss{}, events: events, zero: zero}
	for _, s := range streams {
		run.kinds = append(run.kinds, s.client)
	}
	for _, event := range events {
		client := Client(event.Client)
		count := run.Clients[client]
		count.add(event)
		run.Clients[client] = count
		if run.add(event); event.Err != nil && !hasMoved(event) {
			loss := Loss{seconds(lostAt(event).Sub(zero)), client, cause(event.Err)}
			run.Failures[loss.Failure]++
			run.Losses = append(run.Losses, loss)
		}
	}
	slices.SortStableFunc(run.Losses, func(a, b Loss) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return run
}

// lostAt is when the client found out, unless that was only when it gave up.
func lostAt(event load.Event) time.Time {
	if event.Kind != load.StreamEnd && cause(event.Err) == timedOut {
		return event.Began
	}
	return event.Ended
}

func (r *Result) run(form Form) Run {
	return r.Runs[slices.IndexFunc(r.Runs, func(run Run) bool { return run.Form == form })]
}

// Lossless says whether the best form, or the live service, lost nothing.
func (r *Result) Lossless() bool { return r.run(r.Best).Lost == 0 }

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
