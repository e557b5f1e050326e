package yamldoc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// pieceBytes is how much of a file has its syntax in memory at once.
const pieceBytes = 32 << 10

// The heads of a piece that starts among a List's items. JSON's takes the comma after the last piece.
const (
	yamlHead           = "items:\n"
	jsonHead, jsonTail = `{"items": [null`, "]}"
)

// piece is whole documents, or whole items of a List. It parses between its head and its tail.
type piece struct {
	head, text, tail string
	linesBefore      int
	documents        []*Value
	source           *source // while it is worked on
}

// boundary is where a piece may start.
type boundary struct {
	offset int
	head   string
}

func cut(text string) []*piece {
	boundaries, isJSON := jsonCuts(text)
	if !isJSON {
		boundaries = yamlCuts(text)
	}
	pieces, start := []*piece{{text: text}}, 0
	for _, b := range boundaries {
		if last := pieces[len(pieces)-1]; b.offset-start >= pieceBytes {
			last.text, start = text[start:b.offset], b.offset
			if b.head == jsonHead {
				last.tail = jsonTail
			}
			pieces = append(pieces, &piece{head: b.head, text: text[start:]})
		}
	}
	return pieces
}

var (
	documentStart = regexp.MustCompile(`^---(\s|$)`)
	itemsKey      = regexp.MustCompile(`^items:\s*$`)
	itemStart     = regexp.MustCompile(`^ *- `)
)

func yamlCuts(text string) (boundaries []boundary) {
	offset, inItems, dash := 0, false, ""
	for line := range strings.Lines(text) {
		switch trimmed := strings.TrimSpace(line); {
		case line[0] == '%': // a directive belongs with the marker after it
			return nil
		case documentStart.MatchString(line):
			boundaries, inItems = append(boundaries, boundary{offset, ""}), false
		case trimmed == "" || trimmed[0] == '#':
		case inItems && dash == "":
			dash = itemStart.FindString(line)
			inItems = dash != ""
		case inItems && strings.HasPrefix(line, dash):
			boundaries = append(boundaries, boundary{offset, yamlHead})
		case line[0] != ' ':
			inItems, dash = itemsKey.MatchString(line), ""
		}
		offset += len(line)
	}
	return boundaries
}

// jsonCuts returns false unless the text is one or more JSON values.
func jsonCuts(text string) (boundaries []boundary, isJSON bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	// A string that comes right before a list, in an object, is its key.
	var previous json.Token
	for depth, inItems := 0, false; ; {
		token, err := decoder.Token()
		if err != nil {
			return boundaries, errors.Is(err, io.EOF) && depth == 0 && previous != nil
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			if depth++; depth == 2 {
				inItems = token == json.Delim('[') && previous == "items"
			}
		case json.Delim('}'), json.Delim(']'):
			offset := int(decoder.InputOffset())
			switch depth--; {
			case depth == 0 && decoder.More():
				boundaries = append(boundaries, boundary{offset, ""})
			case depth == 2 && inItems && decoder.More():
				boundaries = append(boundaries, boundary{offset, jsonHead})
			}
		}
		previous = token
	}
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
	if head == jsonHead {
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
