package manifest_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

func TestEachBalancerThatSendsToPodsGivesItsWait(t *testing.T) {
	ingress := func(class, annotations, backend string) string {
		return fmt.Sprintf("---\n{kind: Ingress, metadata: {annotations: {%s}}, spec: {ingressClassName: %s, defaultBackend: {service: {name: %s}}}}\n", annotations, class, backend)
	}
	gateway := func(class string) string {
		return object("gateway.networking.k8s.io/v1", "Gateway", "spec: {gatewayClassName: "+class+"}") +
			object("gateway.networking.k8s.io/v1", "HTTPRoute", "spec: {parentRefs: [{name: web}], rules: [{backendRefs: [{name: web}]}]}")
	}
	binding := func(targets string) string {
		return object("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "spec: {serviceRef: {name: web}, targetType: "+targets+"}")
	}
	const byIP, action = "alb.ingress.kubernetes.io/target-type: ip", `, alb.ingress.kubernetes.io/actions.split: '{"ForwardConfig": {"TargetGroups": [{"ServiceName": "web"}]}}'`
	for more, wait := range map[string]string{
		ingress("alb", byIP, "web"): "70s", ingress("alb", byIP+action, "split"): "70s", ingress("alb", byIP+action, "other"): "", ingress("alb", "", "web"): "",
		ingress("azure-application-gateway", "", "web"): "90s", ingress("gce", "", "web"): "60s", ingress("nginx", "", "web"): "",
		gateway("gke-l7-global-external-managed"): "60s", gateway("azure-alb-external"): "90s", gateway("envoy"): "",
		object("networking.gke.io/v1", "HealthCheckPolicy", "spec: {targetRef: {kind: Service, name: web}}"): "60s",
		binding("ip"): "120s", binding("instance"): "",
	} {
		got, _ := inject(t, web(t)+more, options{})
		assert.Equal(t, wait, strings.TrimPrefix(regexp.MustCompile(`--min-wait=\w+`).FindString(got), "--min-wait="), more)
	}
}

func TestAMeshIsToldOfTheAdminPortAndTheDrain(t *testing.T) {
	got, _ := inject(t, web(t, podLabels, annotated(`sidecar.istio.io/inject: "true", traffic.sidecar.istio.io/excludeInboundPorts: "15"`)), options{})
	assert.Contains(t, got, `excludeInboundPorts: "15,9740"`)
	assert.Contains(t, got, "terminationDrainDuration: 30s")

	// As a webhook finds a pod that the mesh has had first.
	got, notes := inject(t, web(t, podField, inPod("initContainers: [{name: linkerd-init, args: [--inbound-ports-to-ignore, '4190,4191']}]")+"        - {name: linkerd-proxy, image: p}\n"), options{})
	assert.Contains(t, got, "'4190,4191,9740'")
	assert.Contains(t, notes, "proxy-wait-before-exit-seconds to 30")

	got, _ = inject(t, web(t, podLabels, annotated(`sidecar.istio.io/inject: "false"`))+"---\n{kind: Namespace, metadata: {name: a, labels: {istio.io/rev: x}}}\n", options{})
	assert.Contains(t, podOf(t, got).args(), "--listen=:9741")
}

func TestAShiftedAutoscalerIsNotedWithItsFigures(t *testing.T) {
	scaler := object("autoscaling/v2", "HorizontalPodAutoscaler",
		"spec: {scaleTargetRef: {kind: Deployment, name: web}, metrics: [{resource: {name: cpu, target: {averageUtilization: 70}}}]}")
	_, notes := inject(t, web(t)+scaler, options{})
	assert.Contains(t, notes, "adds 10m to the 100m of cpu that Deployment/web requests, so the target of 70% now means up to 77% of that; set it to 64%")
	_, notes = inject(t, web(t)+edit(t, scaler, "resource:", "containerResource:"), options{})
	assert.Empty(t, notes)
}

func TestAPodsOwnResourcesAreNotExceeded(t *testing.T) {
	got, _ := inject(t, web(t, podField, inPod("resources: {limits: {cpu: 100m, memory: 64Mi}}")), options{})
	assert.Nil(t, podOf(t, got).proxy().Get("resources"))
}

func TestAWrapperChangesNothingElseForTheApp(t *testing.T) {
	for want, edits := range map[string][]string{
		"--stop-signal=SIGUSR2":   {appField, inApp("lifecycle: {stopSignal: SIGUSR2}")},
		"--stop-signal=SIGWINCH":  {"shop/web:1.4", "docker.io/library/httpd:2.4"},
		"--stop-signal=SIGUSR1":   {"shop/web:1.4", "haproxy@sha256:00"},
		"--fallback-to-logs=true": {appField, inApp("terminationMessagePolicy: FallbackToLogsOnError")},
		"--keep-port=true":        {"          env:\n", "          env:\n            - {name: PORT, value: '3000'}\n"},
	} {
		got, _ := inject(t, web(t, edits...), options{Form: injector.FormWrapper})
		assert.Contains(t, words(podOf(t, got).app().Get("command")), want)
		assert.Contains(t, got, "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: shutdownproxy")
	}
}

func TestAProbeThatShutdownproxyCannotMakeStaysWithTheApp(t *testing.T) {
	got, _ := inject(t, web(t, "path: /healthz\n", "path: /healthz\n              protocol: HTTP2\n", "tcpSocket:", "grpc:\n              mode: TLS"), options{})
	p := podOf(t, got)
	assert.JSONEq(t, `{"httpGet": {"path": "/healthz", "protocol": "HTTP2", "port": 8080}}`, asJSON(p.app().Get("livenessProbe")))
	assert.JSONEq(t, `{"mode": "TLS", "port": 8080}`, asJSON(p.app().Get("readinessProbe", "grpc")))
	assert.NotRegexp(t, "--liveness|--readiness", p.args())
	assert.Equal(t, "/readyz", p.proxy().Get("readinessProbe", "httpGet", "path").Text())

	got, _ = inject(t, edit(t, fixture(t, "knative.yaml"), "port: 8080", "port: 7000"), options{})
	assert.Contains(t, got, "--readiness=http://:7000/ready")
	require.Equal(t, 7000, podOf(t, got).app().Get("readinessProbe", "httpGet", "port").IntOr(0))
}

func TestAVariableThatTheAppDoesNotDeclareIsNoted(t *testing.T) {
	_, notes := inject(t, web(t), options{AppPortEnv: "PORT"})
	assert.Contains(t, notes, "does not declare PORT")
}

// BenchmarkAFleet is linear if its time for an app is the same at each size.
func BenchmarkAFleet(b *testing.B) {
	app := web(b) + policy + "---\n{kind: Ingress, spec: {ingressClassName: gce, defaultBackend: {service: {name: web}}}}\n---\n"
	app = strings.ReplaceAll(app, "{matchExpressions: [{key: app, operator: In, values: [web]}]}", "{matchLabels: {app: web}}")
	for _, apps := range []int{250, 2000} {
		var text strings.Builder
		for i := range apps {
			text.WriteString(strings.ReplaceAll(app, "web", fmt.Sprint("web", i)))
		}
		b.Run(fmt.Sprint(apps), func(b *testing.B) {
			for b.Loop() {
				_, _, err := tryInject(text.String(), options{})
				require.NoError(b, err)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*apps), "µs/app")
		})
	}
}
