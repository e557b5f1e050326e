package observability_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryRuleForTheControllerPassesAUnitTest(t *testing.T) {
	promtool(t, "", "test", "rules", example(t, "controller-alerts_test.yaml"))
	tested := captures(`- alertname: (\w+)\n.*\n +exp_alerts:`, read(t, example(t, "controller-alerts_test.yaml")))
	for _, q := range queriesOfRules(t, "controller-alerts.yaml") {
		assert.Contains(t, tested, q.name)
	}
}

// The controller needs a cluster, whose suite holds these names to a real scrape.
const controllerScrape = `shutdownproxy_workload_shutdowns_total{outcome="cut",workload="Deployment/web",workload_namespace="shop"} %[1]d
shutdownproxy_workload_requests_cut_total{workload="Deployment/web",workload_namespace="shop"} %[1]d
shutdownproxy_workload_streams_cut_total{workload="Deployment/web",workload_namespace="shop"} %[1]d
shutdownproxy_workload_lag_seconds{workload="Deployment/web",workload_namespace="shop"} 12
shutdownproxy_controller_admissions_total{result="watch"} %[1]d
shutdownproxy_controller_missed_total %[1]d
shutdownproxy_controller_admission_seconds_bucket{le="0.001"} %[1]d
shutdownproxy_controller_admission_seconds_bucket{le="+Inf"} %[1]d
`

func TestOnARealPrometheusEveryPanelForTheControllerHasData(t *testing.T) {
	t.Parallel()
	var scrapes atomic.Int64
	controller := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, controllerScrape, scrapes.Add(1))
	}))
	t.Cleanup(controller.Close)
	server := startPrometheus(t, controller.Listener.Addr().String())
	server.awaitResult(`shutdownproxy_controller_missed_total >= 2`)
	for _, q := range queriesOfDashboard(t, "controller-dashboard.json") {
		samples, err := server.query(variables.Replace(q.expression))
		require.NoError(t, err, q.name)
		require.NotEmpty(t, samples, "%s: %s", q.name, q.expression)
		assert.NotContains(t, []any{"0", "NaN"}, samples[0].Value[1], q.name)
		assert.Subset(t, slices.Collect(maps.Keys(samples[0].Metric)), q.shown, q.name)
	}
}
