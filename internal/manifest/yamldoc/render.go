package yamldoc

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

var (
	// Strings that every YAML version reads back unchanged without quotes.
	plainInBlock = lazy.Regexp(`^(?:(?:[A-Za-z/_]|--[a-z])(?:[\w/.=:@+?&%,~$()-]*[\w/.=)-])?|--|\d+(?:m|s|Mi|Gi))$`)
	notAString   = lazy.Regexp(`^(?i:y|n|yes|no|on|off|true|false|null|_.*)$`)
)

// scalarText writes a scalar or an empty collection. A string gets the quote
// asked for, if any, and otherwise the lightest that keeps it a string.
func scalarText(v *Value, quote byte, inFlow bool) string {
	switch v.kind {
	case KindNull:
		return "null"
	case KindMap:
		return "{}"
	case KindList:
		return "[]"
	case KindNumber, KindBool:
		return v.text
	default:
	}
	printable := !strings.ContainsFunc(v.text, func(r rune) bool { return !unicode.IsPrint(r) })
	plain := v.plain && printable || plainInBlock().MatchString(v.text) && !notAString().MatchString(v.text)
	if inFlow && (strings.ContainsAny(v.text, ":,?[]{}") || v.text == "--") {
		plain = false
	}
	switch {
	case quote == 0 && plain:
		return v.text
	case printable && (quote == '\'' || quote == 0 && strings.Contains(v.text, `"`)):
		return "'" + strings.ReplaceAll(v.text, "'", "''") + "'"
	default:
		return doubleQuoted(v.text)
	}
}

// doubleQuoted uses only the escapes that JSON and YAML share.
func doubleQuoted(text string) string {
	var b strings.Builder
	b.WriteByte('"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			b.WriteString(`\` + string(r))
		case r == '\n':
			b.WriteString(`\n`)
		case !unicode.IsPrint(r) && r <= 0xffff:
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
	}
	b.WriteByte('"')
	return b.String()
}

// blockStyle is how a file indents.
type blockStyle struct {
	newline    string
	mapIndent  int
	listIndent int
}

// below writes a collection on the lines under a key at the given column.
func (s blockStyle) below(v *Value, column int) string {
	if v.kind == KindList {
		column += s.listIndent
	} else {
		column += s.mapIndent
	}
	return s.lineAt(column) + s.entries(v, column)
}

func (s blockStyle) lineAt(column int) string { return s.newline + strings.Repeat(" ", column) }

func (s blockStyle) entries(v *Value, column int) string {
	var lines []string
	for _, f := range v.fields {
		lines = append(lines, s.field(f, column))
	}
	for _, item := range v.items {
		lines = append(lines, s.item(item, column))
	}
	return strings.Join(lines, s.lineAt(column))
}

func (s blockStyle) field(f field, column int) string {
	key := scalarText(String(f.key), 0, false) + ":"
	if f.value.Len() > 0 {
		return key + s.below(f.value, column)
	}
	return key + " " + scalarText(f.value, 0, false)
}

func (s blockStyle) item(v *Value, column int) string {
	if v.Len() > 0 {
		return "- " + s.entries(v, column+len("- "))
	}
	return "- " + scalarText(v, 0, false)
}

// flowStyle is how a collection in brackets is written.
type flowStyle struct {
	json    bool
	compact bool   // no space after a colon or comma
	newline string // empty to stay on one line
	step    string
	quote   byte // for the strings of a list whose others have it
}

func (s flowStyle) space() string {
	if s.compact {
		return ""
	}
	return " "
}

func (s flowStyle) separator(indent string) string {
	if s.newline != "" {
		return "," + s.newline + indent
	}
	return "," + s.space()
}

func (s flowStyle) field(f field, indent string) string {
	return s.render(String(f.key), "") + ":" + s.space() + s.render(f.value, indent)
}

func (s flowStyle) render(v *Value, indent string) string {
	if v.Len() == 0 {
		if s.json {
			return jsonScalar(v)
		}
		return scalarText(v, s.quote, true)
	}
	inner := indent + s.step
	var parts []string
	for _, f := range v.fields {
		parts = append(parts, s.field(f, inner))
	}
	for _, item := range v.items {
		parts = append(parts, s.render(item, inner))
	}
	body := strings.Join(parts, s.separator(inner))
	if s.newline != "" {
		body = s.newline + inner + body + s.newline + indent
	}
	if v.kind == KindMap {
		return "{" + body + "}"
	}
	return "[" + body + "]"
}

func jsonScalar(v *Value) string {
	if v.kind == KindBool {
		return strconv.FormatBool(v.True())
	}
	if v.kind == KindNumber && !json.Valid([]byte(v.text)) {
		if n, ok := v.Int(); ok {
			return strconv.Itoa(n)
		}
		return doubleQuoted(v.text)
	}
	return scalarText(v, '"', true)
}

// blockStyle measures the first nested map and list of a document.
func (f *source) blockStyle(root *node) blockStyle {
	style := blockStyle{newline: "\n", mapIndent: -1, listIndent: -1}
	if end := f.lineEnd(root.start); strings.HasPrefix(f.text[end:], "\r\n") {
		style.newline = "\r\n"
	} else if strings.HasPrefix(f.text[end:], "\r") {
		style.newline = "\r"
	}
	var measure func(n *node)
	measure = func(n *node) {
		for _, e := range n.entries {
			if !e.value.isBlockCollection() {
				continue
			}
			indent := &style.mapIndent
			if e.value.kind == KindList {
				indent = &style.listIndent
			}
			if e.key != nil && *indent < 0 {
				*indent = f.column(e.value.entries[0].start) - f.column(e.start)
			}
			measure(e.value)
		}
	}
	measure(root)
	if style.mapIndent < 1 {
		style.mapIndent = 2
	}
	style.listIndent = max(style.listIndent, 0)
	return style
}

// flowStyle measures a collection in brackets, which takes from the one around it what it cannot show itself.
func (f *source) flowStyle(n *node, outer flowStyle, newline string) flowStyle {
	style := outer
	style.quote = 0
	if len(n.entries) == 0 {
		return style
	}
	first := n.entries[0]
	if first.key != nil {
		style.json = f.quoteOf(first.key) == '"'
		style.compact = style.json && first.value.start == first.key.end+len(":")
	} else {
		style.quote = f.quoteOf(first.value)
	}
	style.newline, style.step = "", ""
	if f.lineOf(first.start) != f.lineOf(n.body) {
		style.newline = newline
		style.step = strings.TrimPrefix(f.indentation(first.start), f.indentation(n.body))
	}
	return style
}

func (f *source) quoteOf(n *node) byte {
	if n.kind == KindString && n.body < n.end && (f.text[n.body] == '"' || f.text[n.body] == '\'') {
		return f.text[n.body]
	}
	return 0
}
