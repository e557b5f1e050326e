package printable_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

func TestLine_EscapesWhatATerminalWouldObey(t *testing.T) {
	for text, want := range map[string]string{
		"café 日本 \\n":                  "café 日本 \\n",
		"\x1b[2J\a\r\n\t\x7f":          `\u001b[2J\u0007\u000d\u000a\u0009\u007f`,
		"\u009b\u202e\u2028\u200b":     `\u009b\u202e\u2028\u200b`,
		"\x9b, a tag: " + "\U000e0041": `\ufffd, a tag: \udb40\udc41`,
	} {
		assert.Equal(t, want, printable.Line(text))
	}
	assert.Equal(t, "a\n\tb\\u000d", printable.Lines("a\n\tb\r"))
}

func TestLine_KeepsTheMeaningOfJSON(t *testing.T) {
	const text = "\\\u009b\u202e\U000e0041\n"
	encoded, err := json.Marshal(text)
	require.NoError(t, err)
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(printable.Line(string(encoded))), &decoded))
	assert.Equal(t, text, decoded)
}
