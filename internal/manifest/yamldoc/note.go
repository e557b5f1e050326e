package yamldoc

import (
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

// notePrefix opens a comment that keeps a replaced spelling. Such comments are
// in users' files, so it can never change.
const notePrefix = " # shutdownproxy: was "

var (
	notePattern   = lazy.Regexp(`^` + notePrefix + `(\S.*?)(?:\s+#.*|\s*)$`)
	holdsAComment = lazy.Regexp(`\s#|[\r\n]`)
)

type note struct {
	spelling string
	end      int
}

// headEnd is the end of what a value has on the line of its key or dash.
func (e *editor) headEnd(p place) int {
	n := p.value
	switch {
	case e.lineOf(n.body) == e.lineOf(p.indicator):
		return n.end
	case n.anchor != "" && e.lineOf(n.start) == e.lineOf(p.indicator):
		return n.start + len("&") + len(n.anchor)
	default:
		return p.indicator
	}
}

func (e *editor) noteAt(p place) (note, bool) {
	if p.inFlow || p.indicator == 0 || p.value.isBlockCollection() && e.lineOf(p.value.body) == e.lineOf(p.indicator) {
		return note{}, false
	}
	start := e.headEnd(p)
	if !strings.HasPrefix(e.text[start:], notePrefix) {
		return note{}, false
	}
	match := notePattern().FindStringSubmatch(e.text[start:e.lineEnd(start)])
	if match == nil {
		return note{}, false
	}
	return note{match[1], start + len(notePrefix) + len(match[1])}, true
}

// noteFor returns the comment to leave when a value is replaced by one with
// the given quote, or "" if going back gives the same spelling unaided.
func (e *editor) noteFor(p place, quote byte) string {
	if e.direction == Back {
		return ""
	}
	if earlier, ok := e.noteAt(p); ok {
		return notePrefix + earlier.spelling
	}
	n := p.value
	spelling := e.text[min(n.body, n.end):n.end]
	if spelling == "" || n.isBlockCollection() || holdsAComment().MatchString(spelling) {
		return ""
	}
	if n.target == nil && n.kind != KindNull && len(n.entries) == 0 {
		bare := &Value{kind: n.kind, text: n.text}
		if spelling == scalarText(bare, quote, false) && (n.kind != KindNumber || spelling == jsonScalar(bare)) {
			return ""
		}
	}
	return notePrefix + spelling
}

// noted returns the spelling kept at a place and what it would mean there now.
func (e *editor) noted(p place) (string, *Value) {
	kept, ok := e.noteAt(p)
	if !ok || e.direction != Back {
		return "", nil
	}
	if name, isAlias := strings.CutPrefix(kept.spelling, "*"); isAlias {
		return kept.spelling, e.anchors[name]
	}
	text := newSource("", kept.spelling, 0)
	if err := text.parse(); err != nil || len(text.roots) != 1 {
		return "", nil
	}
	return kept.spelling, text.roots[0].value
}

// respell puts back the spelling kept at a place, if that means want.
func (e *editor) respell(p place, want *Value) bool {
	spelling, meaning := e.noted(p)
	if meaning == nil {
		return false
	}
	sameNumber := meaning.kind == KindNumber && want.kind == KindNumber && jsonScalar(meaning) == jsonScalar(want)
	if sameNumber {
		want.text = meaning.text
	}
	if !meaning.Equal(want) {
		return false
	}
	e.rewrite(p, spelling, "", "")
	return true
}

// valueEnd includes the rest of the line, and so a comment, where the value is not in brackets.
func (f *source) valueEnd(p place) int {
	if p.inFlow {
		return p.value.end
	}
	return f.lineEnd(p.value.end)
}

// spell writes a value as Spelt asked.
func (e *editor) spell(p place, want *Value) bool {
	if want.spelling == nil || !e.spellings || p.key == nil {
		return false
	}
	e.splice(e.afterColon(p), e.valueEnd(p), strings.ReplaceAll(*want.spelling, "\n", e.block.newline))
	return true
}

func (f *source) afterColon(p place) int {
	return p.key.end + strings.IndexByte(f.text[p.key.end:], ':') + 1
}

// spelling finds the entry of a map that holds a value, and returns what follows its colon.
func (f *source) spelling(n *node, v *Value) string {
	for _, e := range n.entries {
		if p := (place{entry: e, inFlow: n.flow}); e.key != nil && f.originOf(e.value) == v.origin && e.value.value.Equal(v) {
			return strings.ReplaceAll(f.text[min(f.afterColon(p), e.value.end):f.valueEnd(p)], "\r\n", "\n")
		}
		if found := f.spelling(e.value, v); found != "" {
			return found
		}
	}
	return ""
}
