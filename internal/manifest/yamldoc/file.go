package yamldoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const (
	// MaxBytes is several times the largest charts with their CRDs.
	MaxBytes = 16 << 20
	// MaxAliased bounds the values that aliases add to a file, since a few
	// lines of nested aliases can stand for billions.
	MaxAliased = 200_000
	// MaxValues bounds what must be parsed at once: one object, or a List whose items share anchors.
	// Kubernetes stores no object of over 1.5 MiB.
	MaxValues = 1_000_000
	// MaxDepth is far more nesting than any schema has.
	MaxDepth = 200

	byteOrderMark = "\ufeff"
)

// Error is a fault at a place in a file.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message) }

// File is a parsed stream of documents.
type File struct {
	Name string
	// Documents may be changed in place, but not added to or taken from, and nor may a long List's items.
	Documents []*Value

	marked bool // began with a UTF-8 byte order mark
	pieces []*piece
	// editing is the piece that Rewrite is at.
	editing *piece
}

// source is a text with its syntax, which takes some forty times its size.
type source struct {
	name, text  string
	linesBefore int
	lineStarts  []int
	roots       []*node
	aliased     int
}

// Read parses YAML or JSON, in UTF-8 or UTF-16. The name is for messages.
func Read(name string, r io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	if len(data) > MaxBytes {
		return nil, &Error{name, bytes.Count(data, []byte("\n")) + 1,
			fmt.Sprintf("the input passes the limit of %d MiB here; split it into several files", MaxBytes>>20)}
	}
	text, marked := strings.CutPrefix(decodeUTF16(data), byteOrderMark)
	// Joining files with cat leaves their marks at the start of a line.
	text = strings.ReplaceAll(text, "\n"+byteOrderMark, "\n")
	f := &File{Name: name, marked: marked}
	if err = f.load(cut(text)); err != nil && len(f.pieces) > 1 && countValues(text) <= MaxValues {
		// An alias may have been cut off from its anchor.
		err = f.load([]*piece{{text: text}})
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Text returns the file with the changes made to its Documents.
func (f *File) Text(direction Direction) (string, error) {
	text, _, err := f.Rewrite(direction, nil)
	return text, err
}

// Rewrite is Text, with what replace returns, unless that is nil, in place of a value. It is called in the
// order of the file, and its results are not kept, so that a file can grow by more than would fit in memory as values.
func (f *File) Rewrite(direction Direction, replace func(*Value) *Value) (text string, changed bool, err error) {
	texts := []string{""}
	if f.marked {
		texts[0] = byteOrderMark
	}
	for _, p := range f.pieces {
		f.editing = p
		text, err := p.rewrite(f.Name, direction, replace)
		if err != nil {
			return "", false, err
		}
		texts, changed = append(texts, text), changed || text != p.text
	}
	f.editing = nil
	return strings.Join(texts, ""), changed, nil
}

// Spelling returns how a map's value is written, for [Value.Spelt]. It is "" except during Rewrite.
func (f *File) Spelling(v *Value) string {
	if v != nil && v.spelling != nil {
		return *v.spelling
	}
	if v == nil || f.editing == nil || f.editing.parse(f.Name, 0) != nil {
		return ""
	}
	for _, root := range f.editing.source.roots {
		if found := f.editing.source.spelling(root, v); found != "" {
			return found
		}
	}
	return ""
}

// decodeUTF16 converts what Windows PowerShell's ">" writes, and leaves anything else.
func decodeUTF16(data []byte) string {
	if len(data)%2 == 0 && (bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff})) {
		data, _ = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data) // it replaces what is not valid
	}
	return string(data)
}

func newSource(name, text string, linesBefore int) *source {
	f := &source{name: name, text: text, linesBefore: linesBefore, lineStarts: []int{0}}
	for i, r := range text {
		// These are the breaks that the YAML parser counts.
		if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' || r == '\r' && !strings.HasPrefix(text[i:], "\r\n") {
			f.lineStarts = append(f.lineStarts, i+utf8.RuneLen(r))
		}
	}
	return f
}

func (f *source) parse() error {
	text := f.text
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return f.errorAt(i, "byte 0x%02x is not UTF-8; save the file as UTF-8", text[i])
		}
		if r < ' ' && !isSpace(byte(r)) {
			return f.errorAt(i, "control character %U is not allowed; delete it, or save the file as UTF-8 text", r)
		}
	}
	var err error
	// JSON has its own parser because YAML's refuses surrogate pairs and one object after another.
	if f.roots, err = f.parseJSON(); err != nil {
		jsonErr := err
		if f.roots, err = f.parseYAML(); err != nil && opensAsJSON().MatchString(text) {
			return jsonErr
		} else if err != nil {
			return err
		}
	}
	for _, root := range f.roots {
		if _, err := f.resolve(root, 0); err != nil {
			return err
		}
	}
	return nil
}

func (f *source) lineOf(offset int) int { return sort.SearchInts(f.lineStarts, offset+1) }

func (f *source) fileLine(offset int) int32 { return int32(f.linesBefore + f.lineOf(offset)) }

func (f *source) errorAt(offset int, format string, args ...any) error {
	return &Error{f.name, int(f.fileLine(offset)), fmt.Sprintf(format, args...)}
}

func (f *source) tooDeep(offset int) error {
	return f.errorAt(offset, "values nest deeper than the limit of %d levels", MaxDepth)
}

// Join makes one stream of the texts of several files.
func Join(texts []string) (string, error) {
	if len(texts) == 1 {
		return texts[0], nil
	}
	// kubectl takes a stream that opens with a brace for JSON throughout, so any other must open with a marker.
	allJSON := !slices.ContainsFunc(texts, func(text string) bool { return !isJSON(strings.TrimPrefix(text, byteOrderMark)) })
	var joined strings.Builder
	for _, text := range texts {
		text = strings.TrimPrefix(text, byteOrderMark)
		switch {
		case allJSON || strings.HasPrefix(text, "---"):
		case !strings.HasPrefix(text, "%"):
			joined.WriteString("---\n")
		case joined.Len() > 0:
			joined.WriteString("...\n")
		}
		joined.WriteString(text)
		if !strings.HasSuffix(text, "\n") {
			joined.WriteString("\n")
		}
	}
	if !allJSON {
		if err := decodeYAML(joined.String(), nil); err != nil {
			return "", errors.New("these files cannot be printed as one YAML stream; give them one at a time, or use --in-place")
		}
	}
	return joined.String(), nil
}
