package rehearse

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// WriteText writes the result for a person: a table, a timeline, and last the advice.
func (r *Result) WriteText(w io.Writer) error {
	s := newScreen(w)
	parts := [][]string{r.table(s), r.timeline(s)}
	if r.Best == live && !r.Lossless() {
		parts = append(parts, bursts(r.Runs[0].Losses))
	}
	for _, note := range r.Notes {
		parts = append(parts, []string{wrap(note)})
	}
	for i, advice := range r.Advice {
		lines := []string{wrap(advice.Text)}
		if i == 0 {
			lines[0] = s.paint(bold, lines[0])
		}
		if advice.Use != "" {
			lines = append(lines, "  "+s.paint(cyan, advice.Use))
		}
		parts = append(parts, lines)
	}
	var text strings.Builder
	for _, lines := range parts {
		text.WriteString("\n" + strings.Join(lines, "\n") + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

type cell struct {
	text   string
	colour colour
}

func (r *Result) table(s screen) (lines []string) {
	kinds, local := r.Runs[0].kinds, r.Best != live
	rows, hows := [][]cell{{{"", faint}, {"sent", faint}, {"lost", faint}}}, []string{"lost how"}
	for _, kind := range kinds {
		rows[0] = append(rows[0], cell{string(kind), faint})
	}
	if local {
		rows[0] = append(rows[0], cell{"stayed", faint})
	}
	for _, run := range r.Runs {
		row := []cell{{string(run.Form), bold}, {fmt.Sprint(run.Sent), plain}, {fmt.Sprint(run.Lost), goodIf(run.Lost == 0)}}
		for _, kind := range kinds {
			row = append(row, cell{fmt.Sprint(run.Clients[kind].Lost), plain})
		}
		if local {
			row = append(row, cell{fmt.Sprintf("%.1fs", *run.StayedSeconds), plain})
		}
		rows, hows = append(rows, row), append(hows, mostFirst(run.Failures))
	}

	aligned, starts := align(s, rows)
	lines = []string{strings.Repeat(" ", starts[3]) + s.paint(faint, "lost by client")}
	fits := !slices.ContainsFunc(hows, func(how string) bool { return starts[len(starts)-1]+len(how) > textWidth })
	for i, line := range aligned {
		switch {
		case hows[i] == "" || i == 0 && (!fits || !slices.ContainsFunc(r.Runs, func(run Run) bool { return run.Lost > 0 })):
			lines = append(lines, line)
		case fits:
			lines = append(lines, line+"  "+s.paint(rows[i][1].colour, hows[i]))
		default:
			lines = append(lines, line, strings.Repeat(" ", starts[2])+s.paint(faint, hows[i]))
		}
	}
	return lines
}

// align sets the first column to the left and the rest to the right. It also gives where each starts, and a further one would.
func align(s screen, rows [][]cell) (lines []string, starts []int) {
	const gap = "  "
	lines, starts = make([]string, len(rows)), []int{len(gap)}
	for column := range rows[0] {
		width := 0
		for _, row := range rows {
			width = max(width, len(row[column].text))
		}
		starts = append(starts, starts[column]+width+len(gap))
		for i, row := range rows {
			text, padding := s.paint(row[column].colour, row[column].text), strings.Repeat(" ", width-len(row[column].text))
			if column == 0 {
				lines[i] += gap + text + padding
			} else {
				lines[i] += gap + padding + text
			}
		}
	}
	return lines, starts
}

func mostFirst[Name ~string](counts map[Name]int) string {
	var parts []string
	for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b Name) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		parts = append(parts, fmt.Sprint(counts[name], " ", name))
	}
	return strings.Join(parts, ", ")
}

// bursts gives the time of each group of losses that came close together.
func bursts(losses []Loss) (lines []string) {
	const gapSeconds, most = 0.5, 12
	for len(losses) > 0 && len(lines) < most {
		end, failures := 0, map[string]int{}
		for ; end < len(losses) && (end == 0 || losses[end].Seconds-losses[end-1].Seconds < gapSeconds); end++ {
			failures[losses[end].Failure]++
		}
		when := fmt.Sprintf("%.1fs", losses[0].Seconds)
		if last := fmt.Sprintf("%.1fs", losses[end-1].Seconds); last != when {
			when += " to " + last
		}
		lines, losses = append(lines, fmt.Sprintf("  at %-16s %s", when, mostFirst(failures))), losses[end:]
	}
	if len(losses) > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more, which --output json lists", len(losses)))
	}
	return lines
}
