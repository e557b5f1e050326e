package protocol

import (
	"bytes"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/health/grpchealth"
	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h1"
)

// Probe is a health check that comes in on a traffic port. The relay's own type describes it.
type Probe struct {
	Path   string
	Passes func() bool
}

// checkers are how the User-Agents of health checkers start.
var checkers = [...]string{
	"kube-probe/", "Knative-", "Envoy/HC", "Consul Health Check", "grpc_health_probe",
	"Prometheus/", "vm_promscrape", "Alloy/", "GrafanaAgent/", "Blackbox Exporter/",
	"ELB-HealthChecker/", "Amazon-Route53-Health-Check-Service", "GoogleHC/", "GoogleStackdriverMonitoring-UptimeChecks",
	"Load Balancer Agent", "Edge Health Probe", "Microsoft-Azure-Application-LB/", "Azure Traffic Manager Endpoint Monitor",
	"Mozilla/5.0 (compatible; Cloudflare-Traffic-Manager/", "SLBHealthCheck", "clb-healthcheck",
}

// albCheckPath is what an AWS load balancer calls on a gRPC target, unless it is told otherwise.
const albCheckPath = "/AWS.ALB/healthcheck"

// classify says whether a request is a probe, and which configured one, if any.
// Probes go on after traffic has stopped, so they must not count as traffic.
func classify[Text string | []byte](probes []Probe, method, target, userAgent Text) (isProbe bool, configured *Probe) {
	isProbe = string(target) == grpchealth.CheckPath || string(target) == albCheckPath
	if string(method) != "GET" && string(method) != "HEAD" && !isProbe {
		return false, nil
	}
	for _, checker := range checkers {
		isProbe = isProbe || startsWith(userAgent, checker)
	}
	for i, probe := range probes {
		n := len(probe.Path)
		if startsWith(target, probe.Path) && (len(target) == n || target[n] == '?' && !strings.Contains(probe.Path, "?")) &&
			(isProbe || probe.Path != "/") {
			return true, &probes[i]
		}
	}
	return isProbe, nil
}

// looksLikeCheck says whether a request is like a health check that does not say so. HAProxy's is HTTP/1.0 with
// nothing about its sender, and an exec probe's is curl or wget calling a path that is named for health.
func looksLikeCheck(head *h1.Head, raw []byte) bool {
	if startsWith(head.UserAgent, "curl/") || startsWith(head.UserAgent, "Wget") {
		return string(head.Method) != "POST" && healthPath().Match(head.Target)
	}
	if !head.Closes {
		return false
	}
	line, fields, _ := bytes.Cut(raw, []byte("\r\n"))
	return bytes.HasSuffix(line, []byte(" HTTP/1.0")) && (string(fields) == "\r\n" || string(fields) == "content-length: 0\r\n\r\n")
}

var healthPath = lazy.Regexp(`[/_](health(z|y|check)?|read(y|yz|iness)|a?live(z|ness)?|ping|status|up)/?$`)

func startsWith[Text string | []byte](text Text, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}
