package manifest_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// assertOnlyAdds fails if anything that routes, or any container's ports, variables, command or probe handlers, differ.
func assertOnlyAdds(t *testing.T, before, after string) {
	t.Helper()
	_, was, err := load(before)
	require.NoError(t, err)
	_, is, err := load(after)
	require.NoError(t, err)
	for i, w := range was.Workloads {
		for j, c := range w.RegularContainers() {
			now := is.Workloads[i].RegularContainers()[j].Clone()
			for _, key := range []string{manifest.LivenessKey, manifest.StartupKey} {
				if now.Get(key).Exists() && !c.Get(key, manifest.GraceKey).Exists() {
					assert.Equal(t, w.Grace(), now.Get(key, manifest.GraceKey).IntOr(is.Workloads[i].Grace()), "a restart is no slower")
					now.Get(key).Delete(manifest.GraceKey)
				}
			}
			assert.JSONEq(t, asJSON(c.Clone().Set("lifecycle", yamldoc.Null())), asJSON(now.Set("lifecycle", yamldoc.Null())))
		}
		for j, service := range w.Services {
			assert.True(t, service.Equal(is.Workloads[i].Services[j].Value))
		}
	}
}

func TestTheDefaultChangesNoPortProbeOrService(t *testing.T) {
	for _, text := range []string{
		web(t), fixture(t, "kinds.yaml"), fixture(t, "two-containers.yaml"), web(t, "targetPort: http", "targetPort: 8080") + policy,
		web(t, "livenessProbe:\n", "livenessProbe:\n            terminationGracePeriodSeconds: 5\n            timeoutSeconds: 9\n", appField, inApp("startupProbe: {exec: {command: [up]}}")),
	} {
		for _, o := range []options{{}, {Capture: injector.CaptureInit}, {Drain: injector.DrainWatch}} {
			got, _ := inject(t, text, o)
			assertOnlyAdds(t, text, got)
			assert.NotRegexp(t, "--(liveness|readiness|upstream)", got)
		}
	}
}

func TestEveryPortIsCapturedUnlessItIsKnownToBeOpaque(t *testing.T) {
	port := func(fields string) string { return " | ports: [{" + fields + "}]" }
	for text, want := range map[string]string{
		crowded("{port: 80, targetPort: 7000}, {port: 53, protocol: UDP}", "a"+servesHTTP, "b"+port("containerPort: 3000")): "--capture=7000,8080,3000",
		crowded("{port: 8080}, {port: 8000}", "a"+port("name: webhook, containerPort: 8080"), "b"+quits):                    "--capture=8000 --watch=8080",
		crowded("{port: 7000, appProtocol: https}", "a"):                                                                    "--watch=7000",
		crowded("{port: 7000}", "a | readinessProbe: {httpGet: {port: 7000, scheme: HTTPS}}"):                               "--watch=7000",
		crowded("{port: 5432}, {port: 9092}", "a"):                                                                          "--watch=5432,9092",
		crowded("{name: https, port: 443, targetPort: http}", "a"+servesHTTP):                                               "--capture=8080",
		crowded("{port: 7000}", "a"+port("containerPort: 9761")):                                                            "--watch=7000,9761",
		web(t, "shop/web:1.4", "docker.io/bitnami/redis:8", "path: /healthz", "scheme: HTTPS", "- name: http", "- name: db", "targetPort: http", "targetPort: db", "port: http", "port: db"): "--watch=8080",
		web(t, podField, inPod("hostNetwork: true")): "--watch=8080",
		web(t, podField, inPod("initContainers: [{name: firewall, image: f, securityContext: {capabilities: {add: [NET_ADMIN]}}}]")): "--watch=8080",
		web(t, podLabels, annotated("linkerd.io/inject: enabled")):                                                                   "--watch=8080",
		web(t) + "---\n{kind: Namespace, metadata: {name: a, labels: {istio.io/dataplane-mode: ambient}}}\n":                         "--watch=8080",
	} {
		got, _ := inject(t, text, options{})
		assert.Equal(t, want, strings.Join(regexp.MustCompile(`--(capture|watch)=\d+(,\d+)*`).FindAllString(got, -1), " "), text)
	}
}

func TestPortsBeyondWhatCanBeCapturedAreWatched(t *testing.T) {
	got, _ := inject(t, manyPorts(34), options{})
	assert.Regexp(t, `--capture=10000(,\d+){31}\b`, got)
	assert.Contains(t, podOf(t, got).args(), "--watch=10032,10033")
}

func TestCaptureInitInstallsTheRulesWhereTheNamespaceAllowsIt(t *testing.T) {
	got, _ := inject(t, web(t), options{Capture: injector.CaptureInit})
	first := podOf(t, got).Get("initContainers").Items()[0]
	assert.Equal(t, pair("capture", "--init", "--port=8080"), words(first.Get("args")))
	assert.JSONEq(t, `{"drop": ["ALL"], "add": ["NET_ADMIN"]}`, asJSON(first.Get("securityContext", "capabilities")))
	assert.Equal(t, 1, strings.Count(got, "NET_ADMIN"))

	got, notes := inject(t, web(t)+"---\n{kind: Namespace, metadata: {name: a, labels: {pod-security.kubernetes.io/enforce: baseline}}}\n", options{Capture: injector.CaptureInit})
	assert.NotContains(t, got, "NET_ADMIN")
	assert.Contains(t, notes, "baseline profile forbids")

	got, _ = inject(t, web(t, podField, inPod("hostNetwork: true")), options{Capture: injector.CaptureInit})
	assert.NotContains(t, got, "NET_ADMIN", "the rules would be the node's")
}

func TestTimeIsAddedAndNeverMoved(t *testing.T) {
	const nlb = "  name: web\n  annotations: {service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip}\n"
	for name, c := range map[string]struct {
		edits   []string
		options options
		want    string
	}{
		"a long grace":       {edits: pair(podField, inPod("terminationGracePeriodSeconds: 660")), want: "--stop-timeout=660s --grace=690s"},
		"no grace":           {edits: pair(podField, inPod("terminationGracePeriodSeconds: 0")), want: "--grace=30s"},
		"a named balancer":   {options: options{Balancer: "alb"}, want: "--min-wait=70s --grace=125s"},
		"one that is seen":   {edits: pair("  name: web\n", nlb), want: "--min-wait=120s --grace=175s"},
		"balancer overruled": {edits: pair("  name: web\n", nlb), options: options{Balancer: "none"}, want: "--min-wait=5s --grace=60s"},
		"the user's wait":    {options: options{Balancer: "alb", Flags: pair("--min-wait", "40")}, want: "--grace=95s"},
		"the user's limit":   {options: options{Flags: pair("--max-wait=10m")}, want: "--grace=631s"},
	} {
		got, _ := inject(t, web(t, c.edits...), c.options)
		assert.Contains(t, strings.Join(podOf(t, got).args(), " "), c.want, name)
	}
}

func TestAWorkloadThatCannotSurgeWaitsOneSecondLonger(t *testing.T) {
	const claim, deployment = "volumes: [{name: v, persistentVolumeClaim: {claimName: v}}]", "kind: Deployment"
	for name, c := range map[string]struct {
		edits []string
		brief bool
	}{
		"StatefulSet":                  {pair(deployment, "kind: StatefulSet"), true},
		"DaemonSet":                    {pair(deployment, "kind: DaemonSet"), true},
		"a DaemonSet that surges":      {pair(deployment, "kind: DaemonSet", "replicas: 2", "updateStrategy: {rollingUpdate: {maxSurge: 1}}"), false},
		"Recreate":                     {pair("replicas: 2", "strategy: {type: Recreate}"), true},
		"no surge":                     {pair("replicas: 2", "strategy: {rollingUpdate: {maxSurge: 0}}"), false},
		"no surge, and a volume":       {pair("replicas: 2", "strategy: {rollingUpdate: {maxSurge: 0%}}", podField, inPod(claim)), true},
		"no surge, and a node each":    {pair("replicas: 2", "strategy: {rollingUpdate: {maxSurge: 0}}", podField, inPod("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}")), true},
		"one replica, and a volume":    {pair("replicas: 2", "replicas: 1", podField, inPod(claim)), true},
		"replicas that share a volume": {pair(podField, inPod(claim)), false},
		"one replica on the host":      {pair("replicas: 2", "replicas: 1", podField, inPod("hostNetwork: true")), false},
		"the same, stopped first":      {pair("replicas: 2", "strategy: {rollingUpdate: {maxUnavailable: 1}}", podField, inPod("hostNetwork: true")), true},
	} {
		text := edit(t, hooked(t, "sleep: {seconds: 4}"), c.edits...)
		got, _ := inject(t, text, options{})
		assert.Equal(t, c.brief, strings.Contains(strings.Join(podOf(t, got).args(), " "), "--min-wait=5s --max-wait=5s --stop-timeout=0s --grace=31s"), name)
		got, _ = inject(t, text, options{Flags: pair("--min-wait=9s")})
		assert.NotContains(t, got, "--max-wait", "a wait that is asked for is given")
	}
}

func TestSuperviseKillsAfterWhatTheProbeAllowsWhateverTheGrace(t *testing.T) {
	got, notes := inject(t, web(t, podField, inPod("terminationGracePeriodSeconds: 300"), podField, inPod("securityContext: {runAsUser: 1000, runAsGroup: 2000}")), options{Supervise: true})
	p := podOf(t, got)
	assert.Subset(t, p.args(), []string{"--watchdog=true", "--stall-timeout=30s", "--app-container=app", "--liveness=http://:8080/healthz", "--capture=8080"})
	assert.True(t, p.Get("shareProcessNamespace").True())
	assert.Contains(t, asJSON(p.proxy().Get("securityContext")), `"runAsUser":1000,"runAsGroup":2000`)
	assert.Empty(t, notes)

	got, notes = inject(t, web(t), options{Supervise: true})
	assert.Equal(t, pair("KILL"), words(podOf(t, got).proxy().Get("securityContext", "capabilities", "add")))
	assert.Contains(t, notes, "runs the sidecar as root")
}

func TestSuperviseLeavesAnAppAloneForAsLongAsTheKubeletWouldAtItsStart(t *testing.T) {
	for want, edits := range map[string][]string{
		"300s": {"livenessProbe:", "livenessProbe:\n            initialDelaySeconds: 300"},
		"125s": {appField, inApp("startupProbe: {exec: {command: [/ready]}, initialDelaySeconds: 5, failureThreshold: 12}")},
	} {
		got, _ := inject(t, web(t, edits...), options{Supervise: true})
		assert.Contains(t, podOf(t, got).args(), "--watchdog-delay="+want)
	}
}

func TestSuperviseIsRefusedWhereAHookMayCountOnPID1(t *testing.T) {
	_, _, err := tryInject(hooked(t, "exec: {command: [sh, -c, 'sleep 5; kill 1']}"), options{Supervise: true})
	assert.ErrorContains(t, err, "PID 1")
}

func TestSuperviseTakesTheOnlyContainerWithALivenessProbeForTheApp(t *testing.T) {
	got, _ := inject(t, "{kind: Pod, spec: {containers: [{name: a, image: a}, {name: b, image: b, livenessProbe: {tcpSocket: {port: 80}}}]}}\n", options{Supervise: true})
	assert.Contains(t, got, "--app-container=b")
}

func TestAWorkloadIsLeftIfALimitRangeWouldRefuseItsSidecar(t *testing.T) {
	for item, want := range map[string]string{
		"type: Container, min: {cpu: 10m, memory: 32Mi}":                   "capture",
		"type: Container, min: {cpu: 50m}":                                 "skip",
		"type: Container, max: {cpu: 1}, maxLimitRequestRatio: {cpu: 10}":  "skip",
		"type: Container, max: {cpu: 1}, maxLimitRequestRatio: {cpu: 100}": "capture",
		"type: Pod, max: {memory: 80Mi}":                                   "skip",
		"type: PersistentVolumeClaim, min: {storage: 1Gi}":                 "capture",
	} {
		assert.Equal(t, pair(want), plan(t, web(t)+object("v1", "LimitRange", "spec: {limits: [{"+item+"}]}"), injector.Request{}), item)
	}
}

func TestASleepBehindANativeSidecarIsStillTheLeastWait(t *testing.T) {
	front := inPod("initContainers: [{name: front, image: f, restartPolicy: Always, ports: [{name: front, containerPort: 80}]}]")
	got, _ := inject(t, edit(t, hooked(t, "sleep: {seconds: 20}"), "targetPort: http", "targetPort: front", podField, front), options{})
	assert.Subset(t, podOf(t, got).args(), pair("--min-wait=20s", "--grace=55s"))
}

func TestAJobsSleepDoesNotDelayItsCompletion(t *testing.T) {
	got, _ := inject(t, object("batch/v1", "Job", "spec: {template: {spec: {containers: [{name: a, image: a, lifecycle: {preStop: {sleep: {seconds: 20}}}}]}}}"), options{})
	assert.Contains(t, podOf(t, got).args(), "--min-wait=0s")
	assert.Contains(t, got, "sleep=20s", "a deletion still waits for it")
}

func TestAnAppsOwnHookIsNotTakenForOursByItsPath(t *testing.T) {
	for _, handler := range []string{"httpGet: {path: /prestop, port: 9000}", "exec: {command: [/opt/prestop/app.sh]}"} {
		got, _ := inject(t, edit(t, hooked(t, handler), "# The end.", "        - {name: b, image: b}"), options{})
		assert.Contains(t, podOf(t, got).args(), "--app-unheld=true")
	}
}

func TestCheckFindsAProbeThatWasAddedAfterTheInjection(t *testing.T) {
	got, _ := inject(t, web(t, "livenessProbe:", "x-liveness:"), options{})
	findings := check(t, edit(t, got, "x-liveness:", "livenessProbe:"))
	require.Len(t, findings, 1)
	assert.Equal(t, "probe-grace", findings[0].Rule)
}

func TestAFileThatEndsInsideALiteralIsToldToEndItsLine(t *testing.T) {
	_, _, err := tryInject("kind: Pod\nspec:\n  containers:\n  - name: a\n    image: a\n    args:\n    - |\n      run", options{})
	assert.ErrorContains(t, err, "in.yaml:8: nothing can be added after this line")
}

func TestSuperviseProbesAsTheKubeletDoesOrNotAtAll(t *testing.T) {
	const path = "path: /healthz\n"
	for handler, want := range map[string][]string{
		"path: healthz?a=$(B)\n              scheme: HTTPS\n              httpHeaders: [{name: host, value: a.example}]\n": {"--liveness=https://:8080/healthz?a=$$(B)", "--probe-header=Host: a.example"},
		path + "              protocol: HTTP1\n": {"--liveness=http://:8080/healthz"},
		path + "              protocol: HTTP2\n": nil,
	} {
		got, notes := inject(t, web(t, path, handler), options{Supervise: true})
		assert.Subset(t, podOf(t, got).args(), want)
		assert.Equal(t, want == nil, !strings.Contains(got, "--liveness") && strings.Contains(notes, "cannot find a deadlock"))
	}
}

func TestThePodIsStillAdmitted(t *testing.T) {
	sidecar := func(line string) *yamldoc.Value {
		got, _ := inject(t, web(t, podField, inPod(line)), options{})
		return podOf(t, got).proxy()
	}
	assert.JSONEq(t, `{"requests": {"cpu": "0m", "memory": "0Mi"}, "limits": {"cpu": "100m", "memory": "64Mi"}}`,
		asJSON(sidecar("resources: {limits: {cpu: 100m, memory: 64Mi}}").Get("resources")), "nothing is left for a LimitRange to add to the pod's own resources")
	assert.Nil(t, sidecar("securityContext: {}").Get("securityContext", "seccompProfile"))
	assert.NotNil(t, sidecar("securityContext: {seccompProfile: {type: RuntimeDefault}}").Get("securityContext", "seccompProfile"))
	assert.Equal(t, 65532, sidecar("securityContext: {runAsUser: 0}").Get("securityContext", "runAsUser").IntOr(0))
}

func TestAPodThatMayRunOnWindowsIsLeft(t *testing.T) {
	const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, %s}]}]}}}"
	for line, want := range map[string]string{
		"os: {name: windows}": "skip", "nodeSelector: {beta.kubernetes.io/os: windows}": "skip", "nodeSelector: {kubernetes.io/os: linux}": "capture",
		"nodeSelector: {node.kubernetes.io/windows-build: '10.0'}": "skip", "securityContext: {windowsOptions: {hostProcess: true}}": "skip",
		fmt.Sprintf(affinity, "operator: In, values: [linux, windows]"): "skip",
		fmt.Sprintf(affinity, "operator: NotIn, values: [linux]"):       "skip",
		fmt.Sprintf(affinity, "operator: NotIn, values: [windows]"):     "capture",
	} {
		assert.Equal(t, pair(want), plan(t, web(t, podField, inPod(line)), injector.Request{}), line)
	}
}

func TestAnotherProgramsArgumentsAreNotTakenForOurs(t *testing.T) {
	for _, args := range []string{"run, --grace, 10s", "run, --watch, '80', server.js", "sidecar, --admin, ':9000'", "run, start, --, --grace=30"} {
		got, _ := inject(t, web(t, "command: [/web, --verbose]", "args: ["+args+"]"), options{})
		assert.Contains(t, podOf(t, got).args(), "--capture=8080", args)
	}
}
