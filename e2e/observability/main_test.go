// Package observability_test holds the dashboards and the alert rules to the real binary and a real Prometheus.
package observability_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func example(t *testing.T, name string) string {
	return filepath.Join(product.Root(t), "examples", "observability", name)
}

func read(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// startSidecar puts a sidecar before an app that breaks off any request for /break.
func startSidecar(t *testing.T) *local.Proxy {
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/break" {
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(app.Close)
	proxy := local.Start(t, local.Config{Upstream: app.Listener.Addr().String()})
	proxy.AwaitPhase("serving")
	return proxy
}

// metric is what a scrape shows of one.
type metric struct {
	kind string
	// labels has the values of each label.
	labels map[string][]string
}

func scrapeText(t *testing.T, proxy *local.Proxy) string {
	status, text := proxy.Get("/metrics")
	require.Equal(t, http.StatusOK, status, text)
	return text
}

func scrape(t *testing.T, proxy *local.Proxy) map[string]metric {
	metrics, pair := map[string]metric{}, regexp.MustCompile(`(\w+)="([^"]*)"`)
	for line := range strings.Lines(scrapeText(t, proxy)) {
		if words := strings.Fields(line); strings.HasPrefix(line, "# TYPE ") {
			metrics[words[2]] = metric{kind: words[3], labels: map[string][]string{}}
		} else if name, labels, found := strings.Cut(line, "{"); found && line[0] != '#' {
			for _, match := range pair.FindAllStringSubmatch(labels, -1) {
				metrics[name].labels[match[1]] = append(metrics[name].labels[match[1]], match[2])
			}
		}
	}
	require.NotEmpty(t, metrics)
	return metrics
}

func promtool(t *testing.T, input string, arguments ...string) {
	testproc.Require(t, "promtool")
	cmd := exec.CommandContext(t.Context(), "promtool", arguments...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
