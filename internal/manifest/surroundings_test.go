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
		ingress("web", "", "web") + object("networking.k8s.io/v1", "IngressClass", "spec: {controller: ingress.k8s.aws/alb, parameters: {name: web}}") +
			object("elbv2.k8s.aws/v1beta1", "IngressClassParams", "spec: {targetType: ip}"): "70s",
		binding("ip"): "120s", binding("instance"): "",
	} {
		got, _ := inject(t, web(t)+more, options{})
		assert.Equal(t, wait, strings.TrimPrefix(regexp.MustCompile(`--min-wait=\w+`).FindString(got), "--min-wait="), more)
	}
}

func TestAShiftedAutoscalerIsNotedWithItsFigures(t *testing.T) {
	scaler := object("autoscaling/v2", "HorizontalPodAutoscaler",
		"spec: {scaleTargetRef: {kind: Deployment, name: web}, metrics: [{resource: {name: cpu, target: {averageUtilization: 70}}}]}")
	_, notes := inject(t, web(t)+scaler, options{})
	assert.Contains(t, notes, "lower the target from 70% to 64%")
	_, notes = inject(t, web(t)+edit(t, scaler, "resource:", "containerResource:"), options{})
	assert.Empty(t, notes)
}

func TestAWrapperChangesNothingElseForTheApp(t *testing.T) {
	for want, edits := range map[string][]string{
		"--stop-signal=SIGUSR2":   {appField, inApp("lifecycle: {stopSignal: SIGUSR2}")},
		"--stop-signal=SIGWINCH":  {"shop/web:1.4", "docker.io/library/httpd:2.4"},
		"--stop-signal=SIGUSR1":   {"shop/web:1.4", "haproxy@sha256:00"},
		"--fallback-to-logs=true": {appField, inApp("terminationMessagePolicy: FallbackToLogsOnError")},
		"--keep-port=true":        {"          env:\n", "          env:\n            - {name: PORT, value: '3000'}\n"},
	} {
		got, _ := inject(t, web(t, edits...), options{Form: injector.FormWrapper, Drain: injector.DrainRelay})
		assert.Contains(t, words(podOf(t, got).app().Get("command")), want)
		assert.Contains(t, got, "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: shutdownproxy")
	}
}

func TestAServicesAnnotationsGiveAWaitOnlyIfTheBalancerSendsToPods(t *testing.T) {
	const aws, neg = "service.beta.kubernetes.io/aws-load-balancer-", `cloud.google.com/neg: '{"ingress":true}'`
	for _, c := range []struct{ annotations, more, wait string }{
		{aws + "type: nlb", "", ""}, {aws + "type: external", "", ""}, {aws + "type: nlb-ip", "", "120s"},
		{neg, "", ""}, {neg + ", cloud.google.com/neg-status: '{}'", "", "60s"}, {`cloud.google.com/neg: '{"exposed_ports":{}}'`, "", "60s"},
		{neg, object("networking.k8s.io/v1", "Ingress", "spec: {defaultBackend: {service: {name: web}}}"), "60s"},
	} {
		got, _ := inject(t, web(t, "  name: web\n", "  name: web\n  annotations: {"+c.annotations+"}\n")+c.more, options{})
		assert.Equal(t, c.wait, strings.TrimPrefix(regexp.MustCompile(`--min-wait=\w+`).FindString(got), "--min-wait="), c)
	}
}

func TestAMeshsProxyIsMadeToOutlastTheDrainAndItsOwnListIsNotReplaced(t *testing.T) {
	const istio = `sidecar.istio.io/inject: "true"`
	got, notes := inject(t, web(t, podLabels, annotated(istio)), options{})
	assert.Contains(t, got, `sidecar.istio.io/nativeSidecar: "true"`)
	assert.NotContains(t, got, "excludeInboundPorts", "that would replace the list of the whole mesh")
	assert.Empty(t, notes)

	got, _ = inject(t, web(t, podLabels, annotated(istio+`, traffic.sidecar.istio.io/excludeInboundPorts: "15"`)), options{})
	assert.Contains(t, got, `excludeInboundPorts: "15,9740"`)

	got, notes = inject(t, edit(t, hooked(t, "sleep: {seconds: 5}"), podLabels, annotated(istio+`, sidecar.istio.io/nativeSidecar: "false"`)), options{})
	assert.Equal(t, pair("5s"), holds(t, got), "a hook through an ordinary proxy can fail, and the sleep cannot")
	assert.Contains(t, notes, "may stop before a drain has ended")

	got, _ = inject(t, web(t, podLabels, annotated(`sidecar.istio.io/inject: "false"`))+"---\n{kind: Namespace, metadata: {name: a, labels: {istio.io/rev: x}}}\n", options{})
	assert.Contains(t, podOf(t, got).args(), "--capture=8080")
}

func TestAPodThatAMeshHasHadFirstIsInjected(t *testing.T) {
	const proxy = "        - {name: linkerd-proxy, image: p, ports: [{containerPort: 4143}]}\n"
	got, _ := inject(t, web(t, podField, inPod("initContainers: [{name: linkerd-init, args: [--inbound-ports-to-ignore, '4190,4191']}]")+proxy), options{})
	assert.Contains(t, got, "'4190,4191,9740'")
	assert.Contains(t, podOf(t, got).args(), "--watch=8080")
	assert.Equal(t, pair("linkerd-proxy", "app"), holds(t, got))
}

func TestOnKnativeAProbeOfAnotherPortStaysThere(t *testing.T) {
	got, _ := inject(t, edit(t, fixture(t, "knative.yaml"), "port: 8080", "port: 7000"), options{})
	assert.Contains(t, got, "--readiness=http://:7000/ready")
	require.Equal(t, 7000, podOf(t, got).app().Get("readinessProbe", "httpGet", "port").IntOr(0))
}
