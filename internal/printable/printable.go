// Package printable makes other people's text safe to show in a terminal or a log.
package printable

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line escapes every character that a terminal could obey or hide: controls, line breaks, marks that reverse
// the text's direction, and invalid UTF-8. The escapes are JSON's, so a line of JSON keeps its meaning.
func Line(text string) string { return escape(text, "") }

// Lines is like [Line], but keeps newlines and tabs.
func Lines(text string) string { return escape(text, "\n\t") }

// WriteJSON writes a value as indented JSON, with those escapes.
func WriteJSON(w io.Writer, value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, Lines(text.String()))
	return err
}

func escape(text, kept string) string {
	var b strings.Builder
	b.Grow(len(text))
	for _, r := range text {
		if unicode.IsGraphic(r) && r != utf8.RuneError || strings.ContainsRune(kept, r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
