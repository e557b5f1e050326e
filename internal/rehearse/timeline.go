package rehearse

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// mark is what a column of a lane shows. The greatest that applies wins.
type mark int

const (
	nothing mark = iota
	newApp
	answered
	lost
)

var marks = [...]cell{nothing: {" ", plain}, newApp: {"·", faint}, answered: {"━", cyan}, lost: {"x", red}}

const mostColumns, tickColumns = 64, 10

// axis maps times to columns, from the lead-in on. Zero is at the start of one.
type axis struct {
	step          time.Duration
	before, width int
}

func newAxis(last time.Duration) axis {
	// Steps of 1, 2 and 5 give round labels.
	for step, i := 100*time.Millisecond, 0; ; step, i = step*[]time.Duration{4, 5, 4}[i%3]/2, i+1 {
		before := int((leadIn + step - 1) / step)
		if width := before + int(last/step) + 1; width <= mostColumns {
			return axis{step, before, width}
		}
	}
}

func (a axis) column(t time.Duration) int { return int((t + time.Duration(a.before)*a.step) / a.step) }

type lane struct {
	name string
	run  Run
	// client is empty for all of them.
	client Client
}

// timeline has a lane for each form or, for a live run, for each kind of client.
func (r *Result) timeline(s screen) []string {
	var lanes []lane
	last, indent := r.milestoneAt, 0
	for _, run := range r.Runs {
		if run.Form == live {
			for _, client := range run.kinds {
				lanes = append(lanes, lane{string(client), run, client})
			}
		} else {
			lanes = append(lanes, lane{string(run.Form), run, ""})
		}
		for _, event := range run.events {
			last = max(last, event.Ended.Sub(run.zero))
		}
	}
	for _, l := range lanes {
		indent = max(indent, len(l.name)+4)
	}
	a := newAxis(last)
	margin := strings.Repeat(" ", indent)

	moment, milestone := a.column(0), a.column(r.milestoneAt)
	lines := []string{margin + strings.Repeat(" ", moment) + "┌ " + r.moment}
	if milestone > moment {
		lines = append(lines, fmt.Sprintf("%s%*s%*s %s", margin, moment+1, "│", milestone-moment, "┌", r.milestone))
	}
	for _, l := range lanes {
		lines = append(lines, fmt.Sprintf("  %-*s%s", indent-2, l.name, l.draw(s, a)))
	}
	ticks := ""
	for column := a.before; column < a.width; column += tickColumns {
		ticks = fmt.Sprintf("%-*s%.0fs", column, ticks, (time.Duration(column-a.before) * a.step).Seconds())
	}
	key := func(m mark, meaning string) string {
		return s.paint(marks[m].colour, marks[m].text) + " " + s.paint(faint, meaning)
	}
	legend := []string{key(answered, "old app"), key(newApp, "moved on"), key(lost, "lost")}
	if r.Best == live {
		legend = []string{key(answered, "answered"), key(lost, "lost")}
	}
	return append(lines, margin+s.paint(faint, ticks), margin+strings.Join(legend, "   "))
}

// draw shows a loss when it came, and a request or a socket for as long as it lasted.
func (l lane) draw(s screen, a axis) string {
	columns := make([]mark, a.width)
	at := func(t time.Time) int { return a.column(t.Sub(l.run.zero)) }
	for i, event := range l.run.events {
		from, to, m := at(event.Began), at(event.Ended), answered
		switch {
		case l.client != "" && Client(event.Client) != l.client, event.Kind == load.StreamEnd && event.Err == nil:
			continue
		case hasMoved(event):
			m = newApp
		case event.Err != nil:
			from, to, m = at(lostAt(event)), at(lostAt(event)), lost
		}
		if event.Kind == load.Handshake && event.Err == nil {
			to = at(socketEnd(l.run.events[i:]))
		}
		for column := max(from, 0); column <= to; column++ {
			columns[column] = max(columns[column], m)
		}
	}
	var text strings.Builder
	for len(columns) > 0 && slices.Max(columns) != nothing {
		same := 1
		for same < len(columns) && columns[same] == columns[0] {
			same++
		}
		text.WriteString(s.paint(marks[columns[0]].colour, strings.Repeat(marks[columns[0]].text, same)))
		columns = columns[same:]
	}
	return text.String()
}

// socketEnd takes the events from a handshake on. A socket that did not end lasted as long as the load.
func socketEnd(events []load.Event) time.Time {
	for _, event := range events {
		if event.Kind == load.StreamEnd && event.Began.Equal(events[0].Began) {
			return event.Ended
		}
	}
	return events[len(events)-1].Ended
}
