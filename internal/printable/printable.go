// Package printable makes other people's text safe to show in a terminal or a log.
package printable

import (
	"fmt"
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
