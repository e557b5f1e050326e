package yamldoc_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

func TestALongFileIsReadAndEditedAsAShortOneIs(t *testing.T) {
	const count = 6000
	for name, c := range map[string]struct{ head, item, between, tail string }{
		"documents":           {"", "n: %d\nold: 1\n", "---\n", ""},
		"a List":              {"apiVersion: v1\nitems:\n", "- n: %d\n  old: 1\n", "", "kind: List\n"},
		"an indented List":    {"items:\r\n", "  - n: %d\r\n    old: 1\r\n", "  # next\r\n", "kind: List\r\n"},
		"shared anchors":      {"a: &a x\nitems:\n", "- n: %d\n  old: 1\n  a: *a\n", "", "kind: List\n"},
		"a JSON List":         {"{\n \"items\": [\n", "  {\"n\": %d, \"old\": 1}", ",\n", "\n ],\n \"kind\": \"List\"\n}\n"},
		"JSON after a marker": {"# made\n---\n{\n \"items\": [\n", "  {\"n\": %d, \"old\": 1}", ",\n", "\n ],\n \"kind\": \"List\"\n}\n"},
		"a List in brackets":  {"--- {a: [{}], # the {\n  items: [", "{n: %d, old: 1, a: it's, b: ']}', c: \"\\\"}\"}", ", # ]\n  ", ",],\n  kind: List,\n}\n"},
		"items in brackets":   {"items: [\n", "  {n: %d, old: 1}", ",\n", "]\nkind: List\n"},
		"a JSON stream":       {"", `{"n": %d, "old": 1}`, "\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			items := make([]string, count)
			for i := range items {
				items[i] = fmt.Sprintf(c.item, i)
			}
			text := c.head + strings.Join(items, c.between) + c.tail
			file := read(t, text)
			values := file.Documents
			if c.head != "" {
				require.Len(t, values, 1)
				assert.Equal(t, "List", values[0].Get("kind").Text())
				values = values[0].Get("items").Items()
			}
			require.Len(t, values, count)
			before, _, _ := strings.Cut(text, items[count-1])
			assert.Equal(t, strings.Count(before, "\n")+1, values[count-1].Line())

			got, changed, err := file.Rewrite(yamldoc.Forward, func(v *yamldoc.Value) *yamldoc.Value {
				if v.Get("old") == nil {
					return nil
				}
				return v.Clone().Set("old", yamldoc.Int(2))
			})
			require.NoError(t, err)
			assert.True(t, changed)
			assert.Equal(t, strings.NewReplacer("old: 1", "old: 2", `"old": 1`, `"old": 2`).Replace(text), got)
		})
	}
}

func TestAListInAnyStyleMayPassTheLimitOfOneObject(t *testing.T) {
	items := strings.Repeat("{a: '"+strings.Repeat(":", 10_000)+"'}, ", 2*yamldoc.MaxValues/10_000)
	for _, text := range []string{"---\n{kind: List, items: [" + items + "]}", "kind: List\nitems: [" + items + "]"} {
		assert.Equal(t, 200, read(t, text).Documents[0].Get("items").Len())
	}
}

func TestAFaultLateInALongFileIsAtItsLine(t *testing.T) {
	_, err := yamldoc.Read("in.yaml", strings.NewReader(strings.Repeat("a: 1\n---\n", 20_000)+"a: 1\n- b\n"))
	require.ErrorContains(t, err, "in.yaml:40002: not valid YAML")
	_, err = yamldoc.Read("in.yaml", strings.NewReader("a: 1\n---\nb: ["+strings.Repeat("1,", yamldoc.MaxValues)+"]"))
	assert.ErrorContains(t, err, "passes the limit of about")
}
