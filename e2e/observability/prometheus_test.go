package observability_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const configuration = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: shutdownproxy
    static_configs:
      - targets: [%q]
        labels: {namespace: shop, pod: web-1}
`

// What Grafana would put in place of the dashboard's variables.
var variables = strings.NewReplacer("$namespace", "shop", "$pod", "web-1", "$__rate_interval", "1m", "$__range", "1h")

type prometheus struct {
	*testproc.Process
	address string
}

func startPrometheus(t *testing.T, target string) prometheus {
	testproc.Require(t, "prometheus")
	dir, address := t.TempDir(), testport.Address(t)
	file := filepath.Join(dir, "prometheus.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, configuration, example(t, "alerts.yaml"), target), 0o600))
	cmd := exec.Command("prometheus", "--config.file", file, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address)
	return prometheus{testproc.Start(t, cmd), address}
}

type sample struct {
	Metric map[string]string
	// Value is a time, and a number as a string.
	Value [2]any
}

func (p prometheus) query(expression string) ([]sample, error) {
	response, err := http.PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []sample }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, fmt.Errorf("%s: %s", response.Status, answer.Error)
	}
	return answer.Data.Result, nil
}

func (p prometheus) awaitResult(expression string) {
	p.Await(expression, func() bool {
		samples, _ := p.query(expression)
		return len(samples) > 0
	})
}

func TestOnARealPrometheusEveryPanelHasDataAndFaultsRaiseAlerts(t *testing.T) {
	proxy := startSidecar(t)
	server := startPrometheus(t, proxy.Admin)
	// A rate needs two samples, and an increase needs one from before it.
	server.awaitResult(`count_over_time(shutdownproxy_build_info[1m]) >= 2`)
	firing, err := server.query(`ALERTS{alertstate="firing"}`)
	require.NoError(t, err)
	require.Empty(t, firing)

	response, err := http.Post("http://"+proxy.Listen+"/break", "text/plain", nil)
	if err == nil {
		response.Body.Close()
	}
	require.Error(t, err)
	status, _ := proxy.Get("/prestop")
	require.Equal(t, http.StatusForbidden, status)
	server.awaitResult(`ALERTS{alertstate="firing", alertname="ShutdownproxyRequestsCut", pod="web-1"}`)
	server.awaitResult(`ALERTS{alertstate="firing", alertname="ShutdownproxyHookRefused", pod="web-1"}`)
	server.awaitResult(`ALERTS{alertstate="pending", alertname="ShutdownproxyGraceAssumed", namespace="shop"}`)

	values := map[string]any{}
	for _, q := range dashboardQueries(t) {
		samples, err := server.query(variables.Replace(q.expression))
		require.NoError(t, err, q.name)
		require.NotEmpty(t, samples, "%s: %s", q.name, q.expression)
		for _, label := range q.shown {
			assert.Contains(t, samples[0].Metric, label, q.name)
		}
		values[q.name] = samples[0].Value[1]
	}
	assert.Subset(t, values, map[string]any{"Pods serving": "1", "Pods shutting down": "0", "Pods failing liveness": "0", "Pods without --grace": "1"})
	// An increase is extrapolated, so it need not be exactly 1.
	assert.NotContains(t, []any{nil, "0"}, values["Requests cut"])
	assert.NotContains(t, []any{nil, "0"}, values["Hooks refused"])
}
