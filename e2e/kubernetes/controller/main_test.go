// Package controller_test installs charts/shutdownproxy on a real cluster. A cluster has room for one
// controller, so the tests take turns, and only their subtests run side by side.
package controller_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
)

const (
	name                    = chart.Controller
	waitTimeout, pollPeriod = 2 * time.Minute, 500 * time.Millisecond
)

func TestMain(m *testing.M) { os.Exit(cluster.Main(m)) }

// controller is an installed chart.
type controller struct {
	*chart.Release
	t testing.TB
}

func install(t testing.TB, args ...string) *controller {
	t.Helper()
	return &controller{chart.Install(t, args...), t}
}

// scrapes returns each replica's metrics.
func (c *controller) scrapes() (all []string, err error) {
	pods, err := c.Try("", "get", "pods", "--selector", "app="+name, "-o", "jsonpath={.items[*].metadata.name}")
	for pod := range strings.FieldsSeq(pods) {
		text, err := c.Try("", "get", "--raw", "/api/v1/namespaces/"+c.Name+"/pods/"+pod+":8080/proxy/metrics")
		if err != nil {
			return nil, err
		}
		all = append(all, text)
	}
	return all, err
}

// sample returns -1 for a series that a scrape lacks.
func sample(scrape, series string) float64 {
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(scrape)
	if match == nil {
		return -1
	}
	value, _ := strconv.ParseFloat(match[1], 64) // The pattern's other half is Prometheus's own.
	return value
}

// app is testdata/web.yaml in a namespace of its own.
type app struct {
	*cluster.Namespace
	t testing.TB
}

func protectedNamespace(t testing.TB) app {
	a := app{cluster.NewNamespace(t), t}
	chart.Label(a.Namespace, "enabled")
	return a
}

// web takes pairs of old and new text.
func web(t testing.TB, annotations string, edits ...string) string {
	t.Helper()
	manifest := cluster.Replace(t, cluster.WithImages(t, read(t, "testdata/web.yaml")), "annotations: {}", "annotations: {"+annotations+"}")
	for i := 0; i < len(edits); i += 2 {
		manifest = cluster.Replace(t, manifest, edits[i], edits[i+1])
	}
	return manifest
}

func read(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func (a app) start(manifest string) cluster.Pod {
	a.t.Helper()
	a.Apply(manifest)
	return a.AwaitReady("web", 1)[0]
}

func (a app) sidecarArgs(pod cluster.Pod) string {
	return a.Kubectl("get", "pod", pod.Name(), "-o", "jsonpath={.spec.initContainers[*].args}")
}

type record struct {
	Shutdowns, NotClean, RequestsCut int
	Outcomes                         map[string]int
	LongestLag, Advice               string
	Latest                           []shutdown
}

type shutdown struct{ Pod, Outcome, Observed string }

// awaitRecord waits until a Deployment's DrainReport has exactly so many shutdowns.
func (a app) awaitRecord(deployment string, shutdowns int) record {
	a.t.Helper()
	var found struct{ Status record }
	require.EventuallyWithT(a.t, func(t *assert.CollectT) {
		text, err := a.Try("", "get", "drainreport", "deployment-"+deployment, "-o", "json")
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal([]byte(text), &found))
		require.Equal(t, shutdowns, found.Status.Shutdowns, text)
	}, waitTimeout, pollPeriod)
	return found.Status
}

// awaitWarnings waits for Warning Events on the Deployment web, and returns their messages.
func (a app) awaitWarnings(reason string) (messages []string) {
	a.t.Helper()
	require.EventuallyWithT(a.t, func(t *assert.CollectT) {
		text, err := a.Try("", "get", "events", "-o", `jsonpath={range .items[*]}{.message}{"\n"}{end}`,
			"--field-selector", "type=Warning,involvedObject.kind=Deployment,involvedObject.name=web,reason="+reason)
		require.NoError(t, err)
		require.NotEmpty(t, text)
		messages = strings.Split(strings.TrimSpace(text), "\n")
	}, waitTimeout, pollPeriod)
	return messages
}

// awaitMetric waits until every replica gives a value for the Deployment web.
func (a app) awaitMetric(c *controller, metric, labels string, want float64) {
	a.t.Helper()
	series := fmt.Sprintf(`shutdownproxy_workload_%s{%sworkload="Deployment/web",workload_namespace=%q}`, metric, labels, a.Name)
	require.EventuallyWithT(a.t, func(t *assert.CollectT) {
		scrapes, err := c.scrapes()
		require.NoError(t, err)
		require.Len(t, scrapes, 2)
		for _, scrape := range scrapes {
			assert.InDelta(t, want, sample(scrape, series), 0, series)
		}
	}, waitTimeout, pollPeriod)
}
