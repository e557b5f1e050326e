package rehearse

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/shutdownproxy/shutdownproxy/internal/printable"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// colour is a parameter of the terminal's SGR sequence.
type colour string

const (
	plain colour = ""
	bold  colour = "1"
	faint colour = "2"
	red   colour = "31"
	green colour = "32"
	cyan  colour = "36"

	textWidth = 80
)

// screen colours on a terminal, and is plain anywhere else.
type screen struct {
	w                  io.Writer
	terminal, coloured bool
}

func newScreen(w io.Writer) screen {
	file, isFile := w.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return screen{w, terminal, terminal && os.Getenv("NO_COLOR") == ""}
}

func (s screen) paint(c colour, text string) string {
	if !s.coloured || c == plain || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func wrap(text string) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) < textWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}

// Progress is one line that changes on a terminal, and a line for each finished step anywhere else.
type Progress struct {
	screen
	shown time.Time
}

// NewProgress returns a Progress that writes to w.
func NewProgress(w io.Writer) *Progress { return &Progress{screen: newScreen(w)} }

func (p *Progress) say(text string) { fmt.Fprintln(p.w, wrap(printable.Line(text))) }

func (p *Progress) done(text string) {
	if !p.terminal {
		fmt.Fprintln(p.w, text)
	}
}

func (p *Progress) show(text string) {
	// With wrapping off, a narrow window cannot turn the line into two.
	const wrapOff, wrapOn, eraseRest = "\x1b[?7l", "\x1b[?7h", "\x1b[K"
	if p.shown = time.Now(); p.terminal {
		fmt.Fprint(p.w, "\r"+wrapOff+text+eraseRest+wrapOn)
	}
}

func (p *Progress) clear() { p.show("") }

func (p *Progress) count(state string, events []load.Event, remarks ...string) {
	const frame = 100 * time.Millisecond
	if !p.terminal || time.Since(p.shown) < frame {
		return
	}
	var count Count
	for _, event := range events {
		count.add(event)
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	p.show(fmt.Sprintf("%s %s  %d sent, %s  %s", p.paint(cyan, string(spinner[time.Now().UnixMilli()/frame.Milliseconds()%int64(len(spinner))])),
		state, count.Sent, p.paint(goodIf(count.Lost == 0), fmt.Sprint(count.Lost, " lost")), p.paint(faint, strings.Join(remarks, " "))))
}

func goodIf(good bool) colour {
	if good {
		return green
	}
	return red
}
