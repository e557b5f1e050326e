package yamldoc_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

func read(t testing.TB, text string) *yamldoc.File {
	t.Helper()
	file, err := yamldoc.Read("in.yaml", strings.NewReader(text))
	require.NoError(t, err)
	return file
}

func edited(t *testing.T, text string, direction yamldoc.Direction, change func(*yamldoc.Value)) string {
	t.Helper()
	file := read(t, text)
	change(file.Documents[0])
	result, err := file.Text(direction)
	require.NoError(t, err)
	return result
}

func TestAnEditTouchesOnlyItsOwnTextAndCanBeTakenBack(t *testing.T) {
	type value = *yamldoc.Value
	setA := func(v value) { v.Set("a", yamldoc.Int(2)) }
	fillA := func(v value) { v.Set("a", yamldoc.Map().Set("x", yamldoc.Strings("p"))) }
	addToA := func(v value) { v.Get("a").Set("new", yamldoc.Map().Set("k", yamldoc.Int(1))) }
	surround := func(v value) {
		v.Get("a").Splice(0, 0, yamldoc.String("first"))
		v.Get("a").Append(yamldoc.String("last"))
	}
	for name, c := range map[string]struct {
		before, after string
		change        func(value)
	}{
		"scalar":            {"a:   1  # why\nb: 1\n", "a:   2  # why\nb: 1\n", setA},
		"quotes are kept":   {"a: 'x'\n", "a: 'w'\n", func(v value) { v.Set("a", yamldoc.String("w")) }},
		"quotes are noted":  {"a: 'x' # why\n", "a: 2 # shutdownproxy: was 'x' # why\n", setA},
		"after wide runes":  {"{é😀: 1, a: 1}", "{é😀: 1, a: 2}", setA},
		"nothing":           {"a: # why\nb: 1", "a: # why\n  x:\n  - p\nb: 1", fillA},
		"null":              {"a: ~\n", "a: # shutdownproxy: was ~\n  x:\n  - p\n", fillA},
		"empty map":         {"a: {} # why\n", "a: # why\n  x:\n  - p\n", fillA},
		"wide indent":       {"a:\n    b: 1\nc: 1\n", "a:\n    b: 1\n    new:\n        k: 1\nc: 1\n", addToA},
		"CRLF":              {"a:\r\n  b: 1\r\n", "a:\r\n  b: 1\r\n  new:\r\n    k: 1\r\n", addToA},
		"byte order mark":   {"\ufeffa: 1", "\ufeffa: 2", setA},
		"after kept blanks": {"a:\n  b: |+\n    x\n\nc: 1\n", "a:\n  b: |+\n    x\n\n  new:\n    k: 1\nc: 1\n", addToA},
		"after folded text": {"a:\n  b: x\n    y # why\n", "a:\n  b: x\n    y # why\n  new:\n    k: 1\n", addToA},
		"flow map":          {"a: { b: 1, }\n", "a: { b: 1, new: {k: 1}, }\n", addToA},
		"compact JSON":      {`{"a":{"b":1}}`, `{"a":{"b":1,"new":{"k":1}}}`, addToA},
		"JSON with tabs":    {"{\n\t\"a\": {}\n}", "{\n\t\"a\": {\n\t\t\"new\": {\n\t\t\t\"k\": 1\n\t\t}\n\t}\n}", addToA},
		"block list":        {"a:\n  - x # why\n", "a:\n  - first\n  - x # why\n  - last\n", surround},
		"flow list":         {`a: ["x"]`, `a: ["first", "x", "last"]`, surround},
		"alias":             {"b: &b 1\na: *b\n", "b: &b 1\na: 2 # shutdownproxy: was *b\n", setA},
		"anchor":            {"a: &a 1\nb: *a\n", "a: &a 2\nb: 1 # shutdownproxy: was *a\n", setA},
		"both alike":        {"a: &a 1\nb: *a\n", "a: &a 2\nb: *a\n", func(v value) { setA(v); v.Set("b", yamldoc.Int(2)) }},
		"merged key":        {"b: &b {a: 1}\n<<: *b\n", "b: &b {a: 1}\n<<: *b\na: 2\n", setA},
		"merged anchor": {
			"a: &a\n  k: 0\nb:\n  <<: *a\n",
			"a: &a\n  k: 0\n  new:\n    k: 1\nb:\n  <<: # shutdownproxy: was *a\n    k: 0\n", addToA,
		},
		"duplicate key": {"a: 0\na: 1\n", "a: 0\na: 2\n", setA},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.after, edited(t, c.before, yamldoc.Forward, c.change))
			assert.Equal(t, c.before, edited(t, c.after, yamldoc.Back, func(v value) {
				if original := read(t, c.before).Documents[0]; original.Get("a").Kind() != yamldoc.KindList {
					v.Become(original)
				} else {
					v.Get("a").Splice(2, 3)
					v.Get("a").Splice(0, 1)
				}
			}))
		})
	}
}

func TestARenamedKeyKeepsItsPlaceAndComments(t *testing.T) {
	assert.Equal(t, "c: # why\n  k: 1\nb: 2\n",
		edited(t, "a: # why\n  k: 1\nb: 2\n", yamldoc.Forward, func(v *yamldoc.Value) { v.Rename("a", "c") }))
}

func TestAnItemThatMovesUpOrDownKeepsItsText(t *testing.T) {
	shift := func(v *yamldoc.Value) {
		v.Splice(1, 2)
		v.Splice(0, 0, yamldoc.Map().Set("new", yamldoc.Int(1)))
	}
	assert.Equal(t, "- new: 1\n- {kept: 1} # why\n", edited(t, "- {kept: 1} # why\n- old: 1\n", yamldoc.Forward, shift))
}

func TestDeletingTheKeyBesideADashKeepsTheDashAndLaterComments(t *testing.T) {
	drop := func(v *yamldoc.Value) { v.Items()[0].Delete("a") }
	assert.Equal(t, "- b: 2\n", edited(t, "- a: [1]\n  b: 2\n", yamldoc.Back, drop))
	assert.Equal(t, "- \n  # why\n  b: 2\n", edited(t, "- a: 1\n  # why\n  b: 2\n", yamldoc.Back, drop))
}

func TestACopyOfAnAliasKeepsItsYAML11Meaning(t *testing.T) {
	got := edited(t, "a: &a {t: yes, s: 'yes', mode: 0644}\nb: *a\n", yamldoc.Back, func(v *yamldoc.Value) { v.Get("a").Delete("t") })
	assert.Equal(t, "a: &a {s: 'yes', mode: 0644}\nb:\n  t: yes\n  s: \"yes\"\n  mode: 0644\n", got)
}

func TestNewStringsStayStringsInEveryLayout(t *testing.T) {
	for _, text := range []string{
		"", "no", "ON", "y", "null", "~", "1", "0x1F", "1e3", "1_000", "12:30", "2001-01-01", ".inf", "<<", "=", "-", "--", "---",
		"a: b", "a #b", "*a", "&a", "!a", "[a", "a,b", "a]", "{a}", "|", "'", `"`, `\`, " a ", "a\nb: c", "a\tb", "\x7f\u0085\u2028\ufeff", "é😀", "a:",
	} {
		for _, layout := range []string{"a: 1\n", "a: 'q'\n", "{a: 1}", `{"a": 1}`} {
			result := edited(t, layout, yamldoc.Forward, func(v *yamldoc.Value) { v.Set("a", yamldoc.String(text)) })
			var got map[string]any
			require.NoError(t, yaml.Unmarshal([]byte(result), &got), result)
			assert.Equal(t, map[string]any{"a": text}, got, result)
			if slices.Contains([]string{"no", "ON", "y", "12:30", "1_000"}, text) {
				assert.Regexp(t, `["']`+text+`["']`, result, "YAML 1.1 would not read a string")
			}
		}
	}
}

var layouts = []string{
	"# head\na: 1 # one\nb:\n  - x\n  - k: v\n    l: [1, 2]\n  - - deep\n    - er\n\n  # foot\nc: {d: {e: f}, g: []}\nh:\n",
	"a: &a\n  b: &b [1, {c: d}]\n  e: !!str 5\n  f: >\n    folded\n    text\n\ng: *a\nh:\n  <<: *a\n  e: own\ni: [*b, {<<: [*a]}]\nj:\n- *b\n- &k\n  l: m\n- *k\n",
	"%YAML 1.1\n---\r\n\"a\"  : 'it''s'\r\nb: \"two\r\n  lines\"\r\nc:\r\n-\r\n  d: e\r\n-   f:\r\n      g\r\n...\r\n",
	"a: [\n  1, # one\n  {b: c},\n]\nd: {\n  e: [f: g]\n}\n",
	"{\n  \"a\": [1, {\"b\": null}],\n  \"c\": {},\n  \"d\": \"\\ud83d\\ude00\\/\"\n}\n",
}

// mutate makes one change at a random depth.
func mutate(r *rand.Rand, v *yamldoc.Value) {
	fresh := []*yamldoc.Value{
		yamldoc.Int(7), yamldoc.String("s: t"), yamldoc.Map(), yamldoc.Strings("p", "q"),
		yamldoc.Map().Set("m", yamldoc.List(yamldoc.Map().Set("u", yamldoc.Bool(true)))),
	}[r.IntN(5)]
	action, i := r.IntN(8), r.IntN(max(v.Len(), 1))
	switch isMap := v.Kind() == yamldoc.KindMap; {
	case v.Len() == 0:
		v.Become(fresh)
	case isMap && action == 0:
		v.Set("new"+strconv.Itoa(i), fresh)
	case isMap && action == 1 && v.Len() > 1:
		v.Delete(v.Keys()[i])
	case isMap && action == 2:
		v.Rename(v.Keys()[i], "renamed")
	case isMap && action == 3:
		v.Set(v.Keys()[i], fresh)
	case isMap:
		mutate(r, v.Get(v.Keys()[i]))
	case action == 0:
		v.Splice(i, i, fresh)
	case action == 1:
		v.Splice(i, i+1)
	case action == 2:
		v.Append(fresh)
	default:
		mutate(r, v.Items()[i])
	}
}

func TestRandomEditsMeanToAnotherParserWhatWasAsked(t *testing.T) {
	for _, layout := range layouts[:len(layouts)-1] { // that parser cannot read the last
		for seed := range uint64(500) {
			r, file := rand.New(rand.NewPCG(seed, 0)), read(t, layout)
			for range 1 + r.IntN(4) {
				mutate(r, file.Documents[0])
			}
			asked, err := file.Documents[0].MarshalJSON()
			require.NoError(t, err)
			text, err := file.Text(yamldoc.Direction(seed % 2))
			require.NoError(t, err, "seed %d: %s", seed, asked)
			require.YAMLEq(t, string(asked), text, "seed %d", seed)
		}
	}
}

func FuzzAnEditIsRightOrRefused(f *testing.F) {
	for i, layout := range layouts {
		f.Add(layout, uint64(i))
	}
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		file, err := yamldoc.Read("in.yaml", strings.NewReader(text))
		if err != nil || len(file.Documents) == 0 {
			return
		}
		mutate(rand.New(rand.NewPCG(seed, 0)), file.Documents[0])
		if result, err := file.Text(yamldoc.Direction(seed % 2)); err == nil {
			assert.True(t, read(t, result).Documents[0].Equal(file.Documents[0]), result)
		}
	})
}
