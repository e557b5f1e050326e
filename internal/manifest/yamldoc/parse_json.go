package yamldoc

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

var opensAsJSON = lazy.Regexp(`^[\s\[]*\{\s*"`)

type jsonParser struct {
	*source
	decoder *json.Decoder
}

// parseJSON reads one or more JSON values.
func (f *source) parseJSON() ([]*node, error) {
	p := jsonParser{f, json.NewDecoder(strings.NewReader(f.text))}
	p.decoder.UseNumber()
	var roots []*node
	for len(roots) == 0 || p.next() < len(f.text) {
		root, err := p.node(0)
		if _, placed := errors.AsType[*Error](err); placed {
			return nil, err
		} else if err != nil {
			return nil, f.errorAt(p.next(), "not valid JSON: %v%s", err, f.hint(f.lineOf(p.next())))
		}
		roots = append(roots, root)
	}
	return roots, nil
}

// next is the offset of the next token.
func (p jsonParser) next() int {
	offset := int(p.decoder.InputOffset())
	for offset < len(p.text) && (isSpace(p.text[offset]) || p.text[offset] == ',' || p.text[offset] == ':') {
		offset++
	}
	return offset
}

func (p jsonParser) node(depth int) (*node, error) {
	start := p.next()
	if depth > MaxDepth {
		return nil, p.tooDeep(start)
	}
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	n := &node{start: start, body: start}
	switch token := token.(type) {
	case string:
		n.kind, n.text = KindString, token
	case json.Number:
		n.kind, n.text = KindNumber, token.String()
	case bool:
		n.kind, n.text = KindBool, fmt.Sprint(token)
	case json.Delim:
		if err := p.collection(n, token, depth); err != nil {
			return nil, err
		}
	}
	n.end = int(p.decoder.InputOffset())
	return n, nil
}

func (p jsonParser) collection(n *node, opening json.Delim, depth int) (err error) {
	n.flow = true
	switch opening {
	case '{':
		n.kind = KindMap
	case '[':
		n.kind = KindList
	default:
		return errors.New("a value is missing")
	}
	for p.decoder.More() {
		e := entry{start: p.next()}
		if n.kind == KindMap {
			if e.key, err = p.node(depth + 1); err != nil {
				return err
			}
		}
		if e.value, err = p.node(depth + 1); err != nil {
			return err
		}
		n.entries = append(n.entries, e)
	}
	_, err = p.decoder.Token()
	return err
}

// isJSON reports whether the text is one or more JSON values.
func isJSON(text string) bool {
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		if decoder.Decode(new(json.RawMessage)) != nil {
			return strings.TrimSpace(text[decoder.InputOffset():]) == ""
		}
	}
}
