package yamldoc

import (
	"cmp"
	"slices"
	"strings"
)

// Direction says what Text does about spellings that a value cannot carry,
// such as an alias or unusual quotes.
type Direction int

const (
	// Forward leaves such a spelling in a comment beside what replaces it.
	Forward Direction = iota
	// Back puts those spellings back and leaves no comments.
	Back
)

// edited returns the text that means documents. It parses the result, and fails rather than return text that means anything else.
func (f *source) edited(documents []*Value, direction Direction) (string, error) {
	var e editor
	// A spelling suits only the layout that it was taken from.
	for _, spellings := range []bool{true, false} {
		e = editor{source: f, direction: direction, spellings: spellings, anchors: map[string]*Value{}}
		for i, root := range f.roots {
			e.block = f.blockStyle(root)
			e.edit(place{entry: entry{start: root.start, value: root}, inFlow: root.flow}, documents[i])
		}
		if len(e.edits) == 0 {
			return f.text, nil
		}
		result := newSource(f.name, e.apply(), 0)
		if result.parse() == nil && result.means(documents) {
			return result.text, nil
		}
	}
	// A line break after a last value in | style would become part of that value.
	if last := e.edits[len(e.edits)-1]; last.start == len(f.text) && !strings.HasSuffix(f.text, "\n") {
		return "", f.errorAt(last.start, "nothing can be added after this line without changing its value; end the file with a line break")
	}
	return "", f.errorAt(e.edits[0].start, "this file's layout cannot be edited safely from here on; "+
		"rewrite it in a plain one first, as kubectl create --dry-run=client -o yaml does")
}

func (f *source) means(documents []*Value) bool {
	return slices.EqualFunc(f.roots, documents, func(root *node, document *Value) bool { return root.value.Equal(document) })
}

// editor walks a file in the order of its text, so it meets each anchor before its aliases.
type editor struct {
	*source
	direction Direction
	spellings bool
	block     blockStyle
	anchors   map[string]*Value // what each name stands for in the edited text
	edits     []textEdit
}

type textEdit struct {
	start, end int
	text       string
}

// place is an entry together with the style of the collection that holds it.
type place struct {
	entry
	inFlow bool
	flow   flowStyle
}

func (e *editor) splice(start, end int, text string) {
	e.edits = append(e.edits, textEdit{start, end, text})
}

func (e *editor) apply() string {
	slices.SortStableFunc(e.edits, func(a, b textEdit) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
	})
	var b strings.Builder
	done := 0
	for _, edit := range e.edits {
		b.WriteString(e.text[done:max(done, edit.start)])
		b.WriteString(edit.text)
		done = max(done, edit.end)
	}
	b.WriteString(e.text[done:])
	return b.String()
}

// edit makes the value at a place mean want.
func (e *editor) edit(p place, want *Value) {
	n := p.value
	if p.key != nil && p.key.anchor != "" {
		e.anchors[p.key.anchor] = p.key.value
	}
	switch {
	case e.spell(p, want), e.respell(p, want):
	case n.target != nil:
		// The anchor may itself have changed, so even an untouched alias can need writing out.
		if !e.anchors[n.target.anchor].Equal(want) {
			e.replace(p, want)
		}
	case n.kind != want.kind || len(n.entries) == 0 || want.Len() == 0 && !n.value.Equal(want):
		if !n.value.Equal(want) {
			e.replace(p, want)
		}
	default:
		e.editCollection(p, want)
	}
	if n.anchor != "" {
		e.anchors[n.anchor] = want
	}
}

// replace writes want in place of a whole value.
func (e *editor) replace(p place, want *Value) {
	n := p.value
	quote := byte(0)
	if want.kind == KindString {
		quote = e.quoteOf(n)
	}
	switch {
	case p.inFlow:
		style := p.flow
		style.quote = quote
		text := anchorText(n) + style.render(want, e.indentation(p.start))
		if n.start == n.end {
			text = " " + text
		}
		e.splice(n.start, n.end, text)
	case want.Len() > 0:
		below := e.block.below(want, e.column(p.start))
		note := e.noteFor(p, 0)
		if p.key == nil {
			column := e.column(p.start) + len("- ")
			below = e.block.lineAt(column) + e.block.entries(want, column)
		}
		e.rewrite(p, "", note, below)
	case want.kind == KindNull:
		e.rewrite(p, "", e.noteFor(p, 0), "")
	default:
		e.rewrite(p, scalarText(want, quote, false), e.noteFor(p, quote), "")
	}
}

// rewrite replaces a value in block context with text on its first line, a
// note after that, and lines below. A comment on the first line stays.
func (e *editor) rewrite(p place, inline, note, below string) {
	n := p.value
	head := strings.TrimSpace(anchorText(n) + inline)
	start, end := p.indicator, n.end
	onLaterLine := e.lineOf(n.body) != e.lineOf(p.indicator)
	switch {
	case onLaterLine:
		end = e.headEnd(p)
	case head != "" && n.start < n.end:
		start = n.start
	}
	if head != "" && start == p.indicator {
		head = " " + head
	}
	if old, ok := e.noteAt(p); ok {
		end = old.end
	}
	e.splice(start, end, head+note)
	if onLaterLine {
		e.splice(e.lineEnd(p.indicator), e.lineEnd(n.end), below)
	} else if below != "" {
		e.splice(e.lineEnd(n.end), e.lineEnd(n.end), below)
	}
}

func anchorText(n *node) string {
	if n.anchor == "" {
		return ""
	}
	return "&" + n.anchor + " "
}
