package collect

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
)

const scrapeTimeout = 2 * time.Second

// Metrics are read from the records at each scrape, so every replica gives the same ones, and no restart resets them.
func Metrics(cached client.Reader) prometheus.Collector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		// Prometheus gives the label namespace to the scraped pod's own.
		return prometheus.NewDesc("shutdownproxy_"+name, help, append([]string{"workload_namespace", "workload"}, labels...), nil)
	}
	return metrics{
		cached:    cached,
		shutdowns: describe("workload_shutdowns_total", "Shutdowns of the workload's pods, by outcome.", "outcome"),
		requests:  describe("workload_requests_cut_total", "Requests that the workload's shutdowns cut."),
		streams:   describe("workload_streams_cut_total", "Streams that the workload's shutdowns broke."),
		lag:       describe("workload_lag_seconds", "The longest that new connections went on arriving, in the latest 20 shutdowns."),
		noRules:   describe("workload_pods_without_rules", "Pods that lack their capture rules."),
	}
}

type metrics struct {
	cached                                     client.Reader
	shutdowns, requests, streams, lag, noRules *prometheus.Desc
}

func (m metrics) Describe(out chan<- *prometheus.Desc) {
	for _, each := range []*prometheus.Desc{m.shutdowns, m.requests, m.streams, m.lag, m.noRules} {
		out <- each
	}
}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var records api.DrainReportList
	if err := m.cached.List(ctx, &records); err != nil {
		slog.Warn("cannot list the DrainReports for a scrape", "error", err)
		return
	}
	// A copy of a record would repeat its series, and so fail the whole scrape.
	sent := map[[2]string]bool{}
	for _, record := range records.Items {
		s, labels := record.Status, [2]string{record.Namespace, record.Status.Workload}
		if sent[labels] {
			continue
		}
		sent[labels] = true
		for _, outcome := range api.Outcomes {
			out <- prometheus.MustNewConstMetric(m.shutdowns, prometheus.CounterValue, float64(s.Outcomes[outcome]), labels[0], labels[1], string(outcome))
		}
		out <- prometheus.MustNewConstMetric(m.requests, prometheus.CounterValue, float64(s.RequestsCut), labels[:]...)
		out <- prometheus.MustNewConstMetric(m.streams, prometheus.CounterValue, float64(s.StreamsCut), labels[:]...)
		out <- prometheus.MustNewConstMetric(m.lag, prometheus.GaugeValue, s.LongestLag.Seconds(), labels[:]...)
		if s.Pods != nil {
			out <- prometheus.MustNewConstMetric(m.noRules, prometheus.GaugeValue, float64(s.Pods.RulesMissing), labels[:]...)
		}
	}
}
