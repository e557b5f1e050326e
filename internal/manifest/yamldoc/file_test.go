package yamldoc_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

func TestBadInputIsRefusedAtItsLine(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for name, c := range map[string]struct{ text, want string }{
		"indentation":      {"a:\n  b: 1\n  c:\n    d: 1\n    e: 1\n   f: 1\ng: 1\n", "in.yaml:6: not valid YAML"},
		"first line":       {"a: b: c\nd: 1\n", "in.yaml:1: not valid YAML"},
		"second document":  {"a: 1\n---\nb: 1\n- c\nd: 1\n", "in.yaml:4: not valid YAML"},
		"tab":              {"a:\n  b: [1]\n\tc: 1\n", "in.yaml:3: not valid YAML: found character that cannot start any token; indent with spaces"},
		"open quote":       {"a: 1\nb: \"x\nc: 1\n", "in.yaml:2: not valid YAML"},
		"JSON":             {"{\n\"a\": 1,\n\"b\": \"x\"\n\"c\": 3\n}\n", "in.yaml:4: not valid JSON"},
		"// comment":       {"// web\n{\n\"a\": 1,\n\"b\": 2}", "delete the // comment"},
		"Markdown":         {"```yaml\na: 1\n```\n", "in.yaml:1: not valid YAML: found character that cannot start any token; delete the Markdown fence"},
		"no-break space":   {"a:\u00a01\nb: 1\n", "replace the no-break space"},
		"unknown anchor":   {"a: 1\nb: 1\nc: *x\nd: 1\n", "in.yaml:3: not valid YAML: unknown anchor 'x'"},
		"template":         {"a: 1\nb: {{ .Values.b }}\n", "in.yaml:2: a key must be text; this looks like a template"},
		"Latin-1":          {"a: 1\n# caf\xe9\n", "in.yaml:2: byte 0xe9 is not UTF-8"},
		"control":          {"a: 1\nb: \x00\n", "in.yaml:2: control character U+0000"},
		"merge of a word":  {"a: 1\n<<: b\n", "in.yaml:2: << must be given a map"},
		"alias in itself":  {"a: &a\n  - *a\n", "in.yaml:2: alias *a is inside its own anchor"},
		"aliases of alias": {bomb, "in.yaml:6: aliases expand to more than the limit"},
		"aliases of text":  {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 300) + "]", "in.yaml:2: aliases expand"},
		"depth":            {strings.Repeat("[", 300) + strings.Repeat("]", 300), "in.yaml:1: values nest deeper than the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := yamldoc.Read("in.yaml", strings.NewReader(c.text))
			assert.ErrorContains(t, err, c.want)
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#", len(p))), nil }

func TestEndlessInputStopsAtTheLimit(t *testing.T) {
	_, err := yamldoc.Read("in.yaml", endless{})
	assert.ErrorContains(t, err, "in.yaml:1: the input passes the limit of 16 MiB")
}

func TestEncodingsReadAlike(t *testing.T) {
	const text = "a: é😀\n"
	utf16In := func(order binary.AppendByteOrder) (data []byte) {
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			data = order.AppendUint16(data, unit)
		}
		return data
	}
	for _, saved := range []string{"\ufeff" + text, "# first file\n\ufeff" + text, string(utf16In(binary.LittleEndian)), string(utf16In(binary.BigEndian)), `{"a": "\u00e9\ud83d\ude00"}`} {
		assert.Equal(t, "é😀", read(t, saved).Documents[0].Get("a").Text(), "%q", saved)
	}
}

func TestNumbersAreReadHoweverTheyAreSpelled(t *testing.T) {
	for _, spelling := range []string{"30", `"30"`, "'30'", "30.0", "+30", "0x1e", `" 30"`} {
		assert.Equal(t, 30, read(t, "a: "+spelling).Documents[0].Get("a").IntOr(0), spelling)
	}
	for _, spelling := range []string{"30s", "30.5", "http", "", "[30]", "99999999999"} {
		assert.Equal(t, -1, read(t, "a: "+spelling).Documents[0].Get("a").IntOr(-1), spelling)
	}
}

func TestJoinedFilesAreOneStream(t *testing.T) {
	for want, texts := range map[string][]string{
		"a: 1":                             {"a: 1"},
		"---\na: 1\n---\nb: 1\n":           {"a: 1", "\ufeff---\nb: 1\n"},
		"---\n{}\n...\n%YAML 1.1\n---\n\n": {"{}", "%YAML 1.1\n---\n\n"},
		"{}\n{} {}\n":                      {"{}", "{} {}"},
	} {
		got, err := yamldoc.Join(texts)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := yamldoc.Join([]string{"{} {}", "a: 1"})
	assert.ErrorContains(t, err, "one at a time")
}
