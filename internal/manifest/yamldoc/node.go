package yamldoc

import (
	"strings"
	"unicode/utf8"
)

// node is a value as it is written. Offsets are bytes into the file's text.
type node struct {
	start int // of its anchor or tag, if it has one
	body  int // after those
	end   int

	kind    Kind
	text    string
	plain   bool
	flow    bool
	anchor  string
	target  *node // set on an alias
	entries []entry

	value *Value // what it means; never changed
	size  int    // of value, for the limit on aliases
}

// entry is a map's key with its value, or a list's item.
type entry struct {
	start     int // of the key, the dash, or a flow item
	indicator int // just after the colon or dash
	key       *node
	value     *node
	merge     bool // the key is <<
}

// originOf is 0 in a text that is no file, whose values may be put into one.
func (f *source) originOf(n *node) origin {
	if f.name == "" {
		return 0
	}
	return origin(n.start + 1)
}

// resolve works out what a node means, expanding aliases and merge keys.
func (f *source) resolve(n *node, depth int) (*Value, error) {
	if depth > MaxDepth {
		return nil, f.tooDeep(n.start)
	}
	if n.target != nil {
		return f.resolveAlias(n)
	}
	v := &Value{kind: n.kind, text: n.text, plain: n.plain, line: f.fileLine(n.start), origin: f.originOf(n)}
	n.size = 1 + len(n.text)/64
	for _, e := range n.entries {
		child, err := f.resolve(e.value, depth+1)
		if err != nil {
			return nil, err
		}
		n.size += e.value.size
		if e.key == nil {
			v.items = append(v.items, child)
			continue
		}
		child.line = f.fileLine(e.start)
		key, err := f.resolve(e.key, depth+1)
		if err != nil {
			return nil, err
		}
		if key.isCollection() {
			return nil, f.errorAt(e.start, "a key must be text%s", f.hint(f.lineOf(e.start)))
		}
		if e.merge && !mergeable(child) {
			return nil, f.errorAt(e.start, "<< must be given a map or a list of maps")
		}
	}
	if n.kind == KindMap {
		v.fields = f.fields(n)
	}
	n.value = v
	return v, nil
}

func (f *source) resolveAlias(n *node) (*Value, error) {
	if n.target.value == nil {
		return nil, f.errorAt(n.start, "alias *%s is inside its own anchor", n.target.anchor)
	}
	n.size = n.target.size
	if f.aliased += n.size; f.aliased > MaxAliased {
		return nil, f.errorAt(n.start, "aliases expand to more than the limit of %d values; write some of them out", MaxAliased)
	}
	v := *n.target.value
	v.line, v.origin = f.fileLine(n.start), f.originOf(n)
	n.value = &v
	return n.value, nil
}

// fields gives a map's resolved entries. As in kubectl, the last of two equal
// keys counts, and a key that is written out beats a merged one.
func (f *source) fields(n *node) []field {
	fields := make([]field, 0, len(n.entries))
	position := make(map[string]int, len(n.entries))
	for _, e := range n.entries {
		if !e.merge {
			own := field{key: e.key.value.text, value: e.value.value, origin: f.originOf(e.key)}
			if i, seen := position[own.key]; seen {
				fields[i] = own
			} else {
				position[own.key] = len(fields)
				fields = append(fields, own)
			}
			continue
		}
		for _, source := range mergeSources(e.value.value) {
			for _, inherited := range source.fields {
				if _, seen := position[inherited.key]; !seen {
					position[inherited.key] = len(fields)
					fields = append(fields, field{key: inherited.key, value: inherited.value})
				}
			}
		}
	}
	return fields
}

func mergeSources(v *Value) []*Value {
	if v.kind == KindList {
		return v.items
	}
	return []*Value{v}
}

func mergeable(v *Value) bool {
	for _, source := range mergeSources(v) {
		if source.kind != KindMap {
			return false
		}
	}
	return true
}

func (n *node) isBlockCollection() bool { return len(n.entries) > 0 && !n.flow }

func (f *source) lineText(line int) string {
	start := f.lineStarts[min(max(line, 1), len(f.lineStarts))-1]
	return f.text[start:f.lineEnd(start)]
}

// lineEnd is the offset of the line break at or after offset.
func (f *source) lineEnd(offset int) int {
	if line := f.lineOf(offset); line < len(f.lineStarts) {
		return max(offset, f.previousLineEnd(f.lineStarts[line]))
	}
	return len(f.text)
}

func (f *source) lineStart(offset int) int { return f.lineStarts[f.lineOf(offset)-1] }

func (f *source) column(offset int) int { return offset - f.lineStart(offset) }

// indentation is the white space that opens the line of offset.
func (f *source) indentation(offset int) string {
	line := f.text[f.lineStart(offset):offset]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (f *source) opensLine(offset int) bool { return len(f.indentation(offset)) == f.column(offset) }

// previousLineEnd is the offset of the line break before offset.
func (f *source) previousLineEnd(offset int) int {
	start := f.lineStart(offset)
	if strings.HasSuffix(f.text[:start], "\r\n") {
		return start - 2
	}
	_, width := utf8.DecodeLastRuneInString(f.text[:start])
	return start - width
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
