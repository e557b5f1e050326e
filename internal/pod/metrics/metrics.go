// Package metrics publishes the Prometheus metrics. Most are read from their owners at each scrape,
// so a request costs nothing here. Every label has a fixed set of values.
package metrics

import (
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const namespace = "shutdownproxy"

// Sources are what the metrics are read from.
type Sources struct {
	Version     string
	Budget      drain.Budget
	Status      func() drain.Status
	Live, Ready func() bool
	// Relay is nil where nothing is relayed.
	Relay *proxy.Relay
}

// Metrics is the set of metrics of one process.
type Metrics struct {
	registry         *prometheus.Registry
	hooks, shutdowns *prometheus.CounterVec
}

// New registers every metric, with its counters at zero so that their first increase can be seen.
func New(sources Sources) *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
	}
	m := &Metrics{
		registry:  prometheus.NewRegistry(),
		hooks:     counter("hooks_total", "Calls of the preStop hooks, by whether they were accepted.", "result"),
		shutdowns: counter("shutdowns_total", "Shutdowns reported, by outcome.", "outcome"),
	}
	m.hooks.WithLabelValues(hookResult(true))
	m.hooks.WithLabelValues(hookResult(false))
	for _, outcome := range drain.Outcomes {
		m.shutdowns.WithLabelValues(string(outcome))
	}
	m.registry.MustRegister(m.hooks, m.shutdowns, prometheus.CollectorFunc(sources.collect),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: namespace}))
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	// A gzip writer takes a megabyte, to save a few kilobytes.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// CountHook counts a call of a hook.
func (m *Metrics) CountHook(accepted bool) { m.hooks.WithLabelValues(hookResult(accepted)).Inc() }

// CountShutdown counts a report.
func (m *Metrics) CountShutdown(outcome drain.Outcome) {
	m.shutdowns.WithLabelValues(string(outcome)).Inc()
}

func hookResult(accepted bool) string {
	if accepted {
		return "accepted"
	}
	return "refused"
}

// family returns a function that sends samples of one metric, which has at most one label.
func family(out chan<- prometheus.Metric, kind prometheus.ValueType, name, help string, label ...string) func(float64, ...string) {
	description := prometheus.NewDesc(namespace+"_"+name, help, label, nil)
	return func(value float64, labelValue ...string) {
		out <- prometheus.MustNewConstMetric(description, kind, value, labelValue...)
	}
}

func (s Sources) collect(out chan<- prometheus.Metric) {
	const gauge = prometheus.GaugeValue
	status := s.Status()
	family(out, gauge, "build_info", "Always 1, with the version as a label.", "version")(1, s.Version)
	family(out, gauge, "goroutines", "Goroutines that exist now.")(float64(runtime.NumGoroutine()))
	family(out, gauge, "drain_limit_seconds", "The longest that a drain may take.")(s.Budget.DrainLimit.Seconds())
	family(out, gauge, "grace_assumed", "1 if --grace is not set.")(oneIf(s.Budget.GraceAssumed))
	family(out, gauge, "requests_in_flight", "Requests that are with the app.")(float64(status.InFlight))
	family(out, gauge, "streams", "Open WebSockets, event streams and streaming calls.")(float64(status.Streams))
	phase := family(out, gauge, "phase", "1 for the present phase, 0 for the others.", "phase")
	for _, each := range []drain.Phase{drain.Starting, drain.Serving, drain.Draining, drain.Stopping, drain.Stopped} {
		phase(oneIf(each == status.Phase), string(each))
	}
	probe := family(out, gauge, "probe_passing", "1 if /livez or /readyz answers 200 now.", "probe")
	probe(oneIf(s.Live()), "liveness")
	probe(oneIf(s.Ready()), "readiness")
	if s.Relay != nil {
		rules := family(out, gauge, "capture", "1 for the present state of the capture rules. Both are 0 without --capture.", "state")
		for _, each := range []drain.Capture{drain.CaptureInstalled, drain.CaptureMissing} {
			rules(oneIf(each == status.Capture), string(each))
		}
		collectRelay(out, s.Relay.Stats())
	}
}

func collectRelay(out chan<- prometheus.Metric, stats proxy.Stats) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	requests := family(out, counter, "requests_total", "Requests that were served, cut, or abandoned by their client.", "result")
	requests(float64(stats.Served), "served")
	requests(float64(stats.Cut), "cut")
	requests(float64(stats.Abandoned), "abandoned")
	family(out, counter, "streams_closed_total", "Streams that a drain has ended.")(float64(stats.StreamsClosed))
	family(out, counter, "streams_cut_total", "Streams that had no proper end.")(float64(stats.StreamsCut))
	family(out, counter, "connections_accepted_total", "Connections accepted on the traffic ports.")(float64(stats.Accepted))
	family(out, gauge, "connections", "Open client connections.")(float64(stats.Connections))
	family(out, gauge, "buffered_bytes", "Memory that holds unfinished heads, and data for slow peers.")(float64(stats.BufferedBytes))
	family(out, gauge, "overloaded", "1 while a capturing relay leaves new connections to the app, for lack of resources.")(oneIf(stats.Overloaded))
	family(out, counter, "overloads_total", "Times that a capturing relay has become overloaded.")(float64(stats.Overloads))
	problems := family(out, counter, "problems_total", "Faults that the relay met, which its log describes.", "problem")
	for name, count := range stats.Problems {
		problems(float64(count), name)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
