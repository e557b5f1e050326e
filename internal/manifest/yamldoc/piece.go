package yamldoc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

// pieceBytes is how much of a file has its syntax in memory at once.
const pieceBytes = 32 << 10

// joint is what closes a piece that ends among a List's items, and what opens the next.
type joint struct{ tail, head string }

// A head in brackets has a first item, to go before the comma that follows the last piece.
var (
	inBlockList = joint{"", "items:\n"}
	inFlowList  = joint{"]", "items: [null"}
	inFlowMap   = joint{"]}", `{"items": [null`}
)

// piece is whole documents, or whole items of a List. It parses between its head and its tail.
type piece struct {
	head, text, tail string
	linesBefore      int
	documents        []*Value
	source           *source // while it is worked on
}

// boundary is where a piece may start. Between documents its joint is empty.
type boundary struct {
	offset int
	joint
}

func cut(text string) []*piece {
	pieces, start := []*piece{{text: text}}, 0
	for _, b := range yamlCuts(text) {
		if last := pieces[len(pieces)-1]; b.offset-start >= pieceBytes {
			last.text, last.tail, start = text[start:b.offset], b.tail, b.offset
			pieces = append(pieces, &piece{head: b.head, text: text[start:]})
		}
	}
	return pieces
}

var (
	documentStart  = lazy.Regexp(`^---(\s|$)`)
	itemsKey       = lazy.Regexp(`^items:\s*$`)
	flowItemsKey   = lazy.Regexp(`^items:\s*\[`)
	endsInItemsKey = lazy.Regexp(`[{,\s]["']?items["']?\s*:\s*$`)
	itemStart      = lazy.Regexp(`^ *- `)
)

func yamlCuts(text string) (boundaries []boundary) {
	offset, inItems, dash, atRoot := 0, false, "", true
	for line := range strings.Lines(text) {
		content := line
		if documentStart().MatchString(line) {
			boundaries, inItems, atRoot, content = append(boundaries, boundary{offset: offset}), false, true, line[len("---"):]
		}
		content = strings.TrimLeft(content, " \t\r\n")
		isBlank := content == "" || content[0] == '#'
		switch {
		case line[0] == '%': // a directive belongs with the marker after it
			return nil
		case isBlank:
		case atRoot && content[0] == '{':
			boundaries = append(boundaries, flowCuts(text, offset+len(line)-len(content), inFlowMap)...)
		case flowItemsKey().MatchString(line):
			boundaries = append(boundaries, flowCuts(text, offset+strings.IndexByte(line, '['), inFlowList)...)
		case inItems && dash == "":
			dash = itemStart().FindString(line)
			inItems = dash != ""
		case inItems && strings.HasPrefix(line, dash):
			boundaries = append(boundaries, boundary{offset, inBlockList})
		case line[0] != ' ':
			inItems, dash = itemsKey().MatchString(line), ""
		}
		offset, atRoot = offset+len(line), atRoot && isBlank
	}
	return boundaries
}

// flowCuts finds the ends of a List's items, from the bracket that opens either the List or its items.
// It reads just enough YAML for that. If it is misled, a piece does not parse, and the file is then read whole.
func flowCuts(text string, offset int, j joint) (boundaries []boundary) {
	itemsDepth, inItems := 1, true
	if j == inFlowMap {
		itemsDepth = 2
	}
	scanner := locator{source: &source{text: text}}
	// last is the latest byte other than a space or a comment, and entry is where the latest entry of the root began.
	for depth, last, entry := 0, byte(0), offset; offset < len(text); offset++ {
		c := text[offset]
		switch {
		case isSpace(c):
			continue
		case c == '#' && isSpace(text[offset-1]):
			comment, _, _ := strings.Cut(text[offset:], "\n")
			offset += len(comment)
			continue
		case (c == '"' || c == '\'') && strings.IndexByte("{[,:", last) >= 0:
			offset = scanner.quotedEnd(offset, c) - 1
		case c == '{' || c == '[':
			if depth++; depth == 2 && j == inFlowMap {
				inItems = c == '[' && endsInItemsKey().MatchString(text[entry:offset])
			}
		case c == '}' || c == ']':
			switch depth--; {
			// In JSON, one object may follow another.
			case depth == 0 && strings.HasPrefix(strings.TrimLeft(text[offset+1:], " \t\r\n"), "{"):
				boundaries, entry = append(boundaries, boundary{offset: offset + 1}), offset
			case depth == 0:
				return boundaries
			case depth == itemsDepth && inItems:
				boundaries = append(boundaries, boundary{offset + 1, j})
			}
		case c == ',' && depth == 1:
			entry = offset
		}
		last = c
	}
	return boundaries
}

// countValues is an estimate that needs no parsing.
func countValues(text string) int {
	return strings.Count(text, ",") + strings.Count(text, ":") + strings.Count(text, "\n")
}

func (p *piece) parse(name string, aliased int) error {
	if p.source != nil {
		return nil
	}
	if countValues(p.text) > MaxValues {
		return &Error{name, p.linesBefore + 1, fmt.Sprintf("one object here passes the limit of about %d values; split it", MaxValues)}
	}
	s := newSource(name, p.head+p.text+p.tail, p.linesBefore-strings.Count(p.head, "\n"))
	s.aliased = aliased
	err := s.parse()
	if err == nil {
		p.source = s
	}
	return err
}

// load keeps what the pieces mean, and none of their syntax.
func (f *File) load(pieces []*piece) error {
	f.pieces, f.Documents = pieces, nil
	lines, aliased := 0, 0
	for _, p := range pieces {
		p.linesBefore = lines
		if err := p.parse(f.Name, aliased); err != nil {
			return err
		}
		for i, root := range p.source.roots {
			document := root.value.Clone()
			if p.documents = append(p.documents, document); i == 0 && p.head != "" {
				last := &f.Documents[len(f.Documents)-1]
				*last = joinList(*last, document, p.head)
			} else {
				f.Documents = append(f.Documents, document)
			}
		}
		lines, aliased, p.source = p.source.linesBefore+len(p.source.lineStarts)-1, p.source.aliased, nil
	}
	return nil
}

// joinList returns a List with the items and keys of its two parts, which stay as they are.
func joinList(first, rest *Value, head string) *Value {
	joined, more := *first, rest.Get("items").Items()
	joined.fields = slices.Clone(first.fields)
	if head != inBlockList.head {
		more = more[1:]
	}
	for _, f := range rest.fields {
		joined.Set(f.key, f.value)
	}
	return joined.Set("items", List(slices.Concat(first.Get("items").Items(), more)...))
}

func (p *piece) rewrite(name string, direction Direction, replace func(*Value) *Value) (string, error) {
	defer func() { p.source = nil }()
	documents := p.documents
	if replace != nil {
		documents = List(documents...).cloneWith(replace).items
		if slices.EqualFunc(documents, p.documents, (*Value).Equal) {
			return p.text, nil
		}
	}
	if err := p.parse(name, 0); err != nil {
		return "", err
	}
	text, err := p.source.edited(documents, direction)
	return strings.TrimSuffix(strings.TrimPrefix(text, p.head), p.tail), err
}
