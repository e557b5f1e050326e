package yamldoc

import (
	"errors"
	"io"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

// decodeYAML hands each document to use, which may be nil.
func decodeYAML(text string, use func(*yaml.Node)) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if use != nil {
			use(document.Content[0])
		}
	}
}

func (f *source) parseYAML() (roots []*node, err error) {
	l := locator{source: f, anchored: map[*yaml.Node]*node{}}
	if err := decodeYAML(f.text, func(document *yaml.Node) { roots = append(roots, l.node(document)) }); err != nil {
		return nil, f.syntaxError(err)
	}
	return roots, nil
}

var yamlErrorPrefix = lazy.Regexp(`^yaml: (?:line (\d+): )?`)

// syntaxError finds the line at fault. The library names the line before the
// start of the enclosing block for some faults and no line for others, so this
// looks for the shortest run of lines that fails in the same way.
func (f *source) syntaxError(err error) error {
	message, line := err.Error(), 1
	if match := yamlErrorPrefix().FindStringSubmatch(message); match != nil {
		message = message[len(match[0]):]
		if n, err := strconv.Atoi(match[1]); err == nil {
			line = min(n, len(f.lineStarts))
		}
	}
	const searchLimit = 1 << 20 // beyond this, parsing twenty times is no longer quick
	if len(f.text) <= searchLimit {
		line += sort.Search(len(f.lineStarts)-line, func(extra int) bool {
			again := decodeYAML(f.text[:f.lineStarts[line+extra]], nil)
			return again != nil && again.Error() == err.Error()
		})
	}
	return &Error{f.name, f.linesBefore + line, "not valid YAML: " + message + f.hint(line)}
}

// hint names the likely cause of a fault at a line, if it is a common one.
func (f *source) hint(line int) string {
	text := f.lineText(line)
	switch {
	case strings.Contains(text, "{{"):
		return "; this looks like a template, so render it first (helm template)"
	case strings.HasPrefix(strings.TrimLeft(text, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(strings.TrimSpace(text), "```"):
		return "; delete the Markdown fence"
	case strings.HasPrefix(strings.TrimSpace(text), "//") || strings.HasPrefix(strings.TrimSpace(f.text), "//"):
		return "; delete the // comment, which neither JSON nor YAML allows"
	// Such a space makes its line plain text, and the fault then shows on the next.
	case strings.Contains(f.lineText(line-1)+text, "\u00a0"):
		return "; replace the no-break space (U+00A0) on this line or the one above with a plain one"
	default:
		return ""
	}
}

// locator adds what the YAML library leaves out: where each node ends.
type locator struct {
	*source
	anchored map[*yaml.Node]*node
	// The last position looked up, so that one long line is walked only once.
	line, col, offset int
}

func (l *locator) position(y *yaml.Node) int {
	if y.Line > len(l.lineStarts) {
		return len(l.text)
	}
	if y.Line != l.line || y.Column < l.col {
		l.line, l.col, l.offset = y.Line, 1, l.lineStarts[y.Line-1]
	}
	for ; l.col < y.Column; l.col++ {
		_, width := utf8.DecodeRuneInString(l.text[l.offset:])
		l.offset += width
	}
	return l.offset
}

func (l *locator) at(offset int) byte {
	if offset < len(l.text) {
		return l.text[offset]
	}
	return 0
}

// skip passes white space, comments and any of the characters in also.
func (l *locator) skip(offset int, also string) int {
	for offset < len(l.text) {
		switch c := l.text[offset]; {
		case c == '#':
			offset = l.lineEnd(offset)
		case isSpace(c) || strings.IndexByte(also, c) >= 0:
			offset++
		default:
			return offset
		}
	}
	return offset
}

// past steps over the next character, if it is c.
func (l *locator) past(offset int, c byte) int {
	if next := l.skip(offset, ""); l.at(next) == c {
		return next + 1
	}
	return offset
}

func (l *locator) node(y *yaml.Node) *node {
	n := &node{start: l.position(y), anchor: y.Anchor, flow: y.Style&yaml.FlowStyle != 0}
	if y.Anchor != "" {
		l.anchored[y] = n
	}
	n.end = l.properties(y, n.start)
	n.body = l.skip(n.end, "")
	switch y.Kind {
	case yaml.AliasNode:
		n.target, n.end = l.anchored[y.Alias], n.start+len("*")+len(y.Value)
	case yaml.MappingNode, yaml.SequenceNode:
		l.collection(n, y)
	default:
		l.scalar(n, y)
	}
	return n
}

// properties returns the end of a node's anchor and tag.
func (l *locator) properties(y *yaml.Node, end int) int {
	anchor, tag := y.Anchor != "", y.Style&yaml.TaggedStyle != 0
	for {
		switch next := l.skip(end, ""); {
		case anchor && l.at(next) == '&':
			anchor, end = false, min(next+len("&")+len(y.Anchor), len(l.text))
		case tag && l.at(next) == '!':
			for tag, end = false, next; end < len(l.text) && !isSpace(l.text[end]); {
				end++
			}
		default:
			return end
		}
	}
}

func (l *locator) collection(n *node, y *yaml.Node) {
	n.kind = KindList
	end := n.body
	if y.Kind == yaml.MappingNode {
		n.kind = KindMap
	}
	for i := 0; i < len(y.Content); i++ {
		var e entry
		switch {
		case n.kind == KindMap:
			e.key, e.merge = l.node(y.Content[i]), y.Content[i].Tag == "!!merge"
			e.start, e.indicator = e.key.start, l.past(e.key.end, ':')
			i++
		case !n.flow:
			e.indicator = l.past(end, '-')
			e.start = max(e.indicator-1, 0)
		}
		e.value = l.node(y.Content[i])
		if e.value.start == e.value.end && e.indicator > 0 {
			e.value.start, e.value.body, e.value.end = e.indicator, e.indicator, e.indicator
		}
		if n.kind == KindList && n.flow {
			e.start = e.value.start
		}
		end = e.value.end
		n.entries = append(n.entries, e)
	}
	n.end = end
	// The pair in [a: b] is a flow map with no braces.
	if opening := l.at(n.body); n.flow && (opening == '[' || opening == '{') {
		n.end = min(l.skip(max(end, n.body+1), ",")+1, len(l.text))
	}
}

func (l *locator) scalar(n *node, y *yaml.Node) {
	n.text = y.Value
	switch y.ShortTag() {
	case "!!null":
		n.kind = KindNull
	case "!!bool":
		n.kind = KindBool
	case "!!int", "!!float":
		n.kind = KindNumber
	default:
		n.kind, n.plain = KindString, y.Style == 0
	}
	switch {
	case y.Style&yaml.DoubleQuotedStyle != 0:
		n.end = l.quotedEnd(n.body, '"')
	case y.Style&yaml.SingleQuotedStyle != 0:
		n.end = l.quotedEnd(n.body, '\'')
	case y.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		n.end = l.blockScalarEnd(n.body, y.Value)
	case y.Value == "":
		n.body = n.end
	default:
		n.end = l.contentEnd(n.body, y.Value)
	}
}

func (l *locator) quotedEnd(offset int, quote byte) int {
	for offset++; offset < len(l.text); offset++ {
		switch c := l.text[offset]; {
		case quote == '"' && c == '\\', quote == '\'' && c == quote && l.at(offset+1) == quote:
			offset++
		case c == quote:
			return offset + 1
		}
	}
	return len(l.text)
}

func (l *locator) blockScalarEnd(offset int, value string) int {
	end := l.lineEnd(l.contentEnd(l.lineEnd(offset), value))
	// Under |+ the blank lines that follow are part of the value.
	for range strings.Count(value[len(strings.TrimRight(value, " \t\n")):], "\n") - 1 {
		if line := l.lineOf(end); line < len(l.lineStarts) {
			end = l.lineEnd(l.lineStarts[line])
		}
	}
	return end
}

// contentEnd finds the end of an unquoted scalar, whose text differs from its
// value in white space alone.
func (l *locator) contentEnd(offset int, value string) int {
	for _, r := range value {
		if unicode.IsSpace(r) {
			continue
		}
		i := strings.IndexRune(l.text[offset:], r)
		if i < 0 {
			break
		}
		offset += i + utf8.RuneLen(r)
	}
	return offset
}
