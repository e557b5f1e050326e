package manifest_test

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func repeated(n int, text string) string {
	var all strings.Builder
	for i := range n {
		all.WriteString(strings.ReplaceAll(text, "#", fmt.Sprint(10000+i)))
	}
	return all.String()
}

func manyPorts(n int) string {
	return crowded(repeated(n, "{port: #, targetPort: p#},"), "a | ports: ["+repeated(n, "{name: p#, containerPort: #},")+"]")
}

const (
	flowWorkload = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: w#}, spec: {template: {metadata: {labels: {app: w#}}, ` +
		`spec: {containers: [{name: a, image: a, ports: [{name: http, containerPort: 8080}]}]}}}}`
	flowService = `{apiVersion: v1, kind: Service, metadata: {name: w#}, spec: {selector: {app: w#}, ports: [{port: 80, targetPort: http}]}}`
	flowPolicy  = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: w#}, ` +
		`spec: {podSelector: {matchExpressions: [{key: app, operator: In, values: [w#]}]}, ingress: [{ports: [{port: 8080}, {port: 9741}]}]}}`
)

// growths are inputs that grow in one way, with the options that make it matter.
var growths = map[string]struct {
	text    func(t testing.TB, n int) string
	options options
}{
	"ports": {text: func(_ testing.TB, n int) string { return manyPorts(n) }},
	"policies": {options: relayOnly, text: func(_ testing.TB, n int) string {
		return repeated(n, "---\n"+flowWorkload+"\n---\n"+flowService+"\n---\n"+flowPolicy+"\n")
	}},
	"block": {text: func(t testing.TB, n int) string {
		return repeated(n, strings.ReplaceAll(regexp.MustCompile(` *#.*`).ReplaceAllString(web(t), ""), "web", "w#")+"---\n")
	}},
	"flow": {text: func(_ testing.TB, n int) string {
		return "---\n{kind: List, items: [\n" + repeated(n, flowWorkload+",\n"+flowService+",\n") + "]}\n"
	}},
}

func injectAndCheck(t testing.TB, text string, o options) {
	got, _, err := tryInject(text, o)
	require.NoError(t, err)
	require.Empty(t, check(t, got))
}

func TestTenTimesTheInputAllocatesAtMostTwelveTimesAsMuch(t *testing.T) {
	for name, g := range growths {
		allocated := func(n int) float64 {
			var before, after runtime.MemStats
			text := g.text(t, n)
			runtime.ReadMemStats(&before)
			injectAndCheck(t, text, g.options)
			runtime.ReadMemStats(&after)
			return float64(after.TotalAlloc - before.TotalAlloc)
		}
		assert.Less(t, allocated(400)/allocated(40), 12.0, name)
	}
}

// BenchmarkGrowth shows linear time if an item takes as long at each size.
func BenchmarkGrowth(b *testing.B) {
	for name, g := range growths {
		for _, n := range []int{300, 3000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				text := g.text(b, n)
				for b.Loop() {
					injectAndCheck(b, text, g.options)
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/item")
			})
		}
	}
}
