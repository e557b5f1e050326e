package manifest_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	checker "github.com/shutdownproxy/shutdownproxy/internal/manifest/check"
	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

// A mistake is an edit of a sound manifest, and a further edit that makes it sound again.
type mistake struct {
	rule      string
	base      string
	edit, fix []string
	at, cause string
}

const (
	plain   = "deployment.yaml"
	sidecar = "check/sidecar.yaml"
	wrapper = "check/wrapper.yaml"
	knative = "check/knative.yaml"

	appHook    = "httpGet: {path: /prestop/app, port: 9740, httpHeaders: [{name: X-Shutdown-Token, value: s3cret}]}"
	ownHook    = "httpGet: {port: admin, path: /prestop, httpHeaders: [{name: x-shutdown-token, value: s3cret}]}"
	image      = "image: web:1"
	nextField  = "\n          "
	aFlag      = "--liveness=/healthz"
	nextFlag   = aFlag + "\n            - "
	annotation = "name: web\n  annotations:\n    "
	albIngress = "---\n{kind: Ingress, metadata: {annotations: {alb.ingress.kubernetes.io/target-type: ip}}, spec: {ingressClassName: alb, rules: [{http: {paths: [{backend: {service: {name: web}}}]}}]}}\n---"
)

func pair(texts ...string) []string { return texts }

var mistakes = []mistake{
	{"no-drain", plain, nil, pair(appField, inApp("lifecycle: {preStop: {sleep: {seconds: 5}}}")), "- name: app", "Service/web sends traffic here"},
	{"no-drain", plain, pair(appField, inApp("lifecycle: {preStop: {sleep: {seconds: 0}}}")), pair("seconds: 0", "seconds: 5"), "- name: app", "nothing keeps"},
	{"no-drain", plain, nil, pair("selector: {app: web}", "selector: {app: web, tier: other}"), "- name: app", "nothing keeps"},

	{"bad-flag", sidecar, pair(aFlag, nextFlag+"--min-wiat=1s"), pair("wiat", "wait"), "wiat", "there is no flag --min-wiat"},
	{"bad-flag", sidecar, pair(aFlag, nextFlag+"--quiet 1s"), pair("--quiet ", "--quiet\n            - "), "--quiet", "one argument"},
	{"bad-flag", sidecar, pair("env: []", "env: [{name: SHUTDOWNPROXY_MIN_WAIT, value: soon}]"), pair("MIN_WAIT", "SERVICE_HOST"), "soon", "not a duration"},
	{"bad-flag", wrapper, pair(", /web]", "]"), pair(image, image+nextField+"args: [/web]"), "command:", "no command to start"},

	{"service-bypass", sidecar, pair("targetPort: 8080", "targetPort: 8081"), pair("targetPort: 8081", "targetPort: http"), "targetPort", "past the relay on port 8080"},
	{"service-bypass", sidecar, pair(", targetPort: 8080", ""), pair(aFlag, nextFlag+"--route=80=81"), "{port: 80}", "leads to a port that"},
	{"service-bypass", wrapper, pair("containerPort: 8080", "containerPort: 8081"), pair("run,", "run, --listen, '8081', --upstream=3000,"), "targetPort", "own port 8081"},
	{"service-bypass", wrapper, pair("targetPort: http", "targetPort: web"), pair("name: http", "name: web"), "targetPort", "which are [8080]"},
	{"service-bypass", knative, pair("run,", "run, --listen=8080,"), pair("8000", "8080"), "ports:", "Knative sends requests to port 8000"},

	{"hook-missing", sidecar, pair("preStop:\n              "+appHook, "postStart: {}"), pair("postStart: {}", "preStop: {"+appHook+"}"), "- name: app", "has no preStop hook"},
	{"hook-missing", sidecar, pair(appHook, "exec: {command: [sleep, '5']}"), pair("sleep, '5'", "curl, 'localhost:9740/prestop/app'"), "preStop", "before the drain is over"},
	{
		"hook-missing", sidecar, pair(aFlag, "--envoy-admin=http://127.0.0.1:9901", "      initContainers", "        - {name: envoy}\n      initContainers"),
		pair("{name: envoy}", "{name: envoy, lifecycle: {preStop: {"+appHook+"}}}"), "name: envoy", "container envoy",
	},
	{"hook-swapped", sidecar, pair("/prestop/app,", "/prestop ,"), pair("/prestop ,", "/prestop/app,"), "/prestop ,", "container app calls /prestop"},
	{"hook-swapped", sidecar, pair("/prestop, ", "/prestop/app , "), pair("/app ,", ","), "/app ,", "container drain calls /prestop/app"},
	{"hook-port", sidecar, pair("app, port: 9740", "app, port: admin"), pair("app, port: admin", "app, port: '9740'"), "port: admin", `port name "admin"`},
	{"hook-port", sidecar, pair("app, port: 9740", "app, port: 8080"), pair("app, port: 8080", "app, port: 9740"), "app, port", "only on the admin port"},
	{"hook-port", sidecar, pair("/prestop/app,", "/prestop/app, scheme: HTTPS,"), pair("HTTPS", "HTTP"), "scheme", "uses HTTPS"},

	{"token", sidecar, pair("value: s3cret", "value: stale"), pair("--hook-token=s3cret", "--hook-token=none"), "stale", "a token other than --hook-token"},
	{"token", sidecar, pair("X-Shutdown-Token", "X-Token"), pair("X-Token", "X-SHUTDOWN-TOKEN"), "X-Token", "sends no X-Shutdown-Token"},
	{
		"token", sidecar, pair("- --hook-token=s3cret", ""),
		pair("env: []", "env: [{name: SHUTDOWNPROXY_HOOK_TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]"), "- sidecar", "set --hook-token",
	},
	{
		"token", sidecar, pair("--hook-token=s3cret", "--hook-token=$(T)", "env: []", "env: [{name: T, value: s3cret}]", "Token, value: s3cret", "Token, value: $(T)"),
		pair("value: $(T)", "value: s3cret"), "value: $(T)", "headers are not expanded",
	},

	{"grace", sidecar, pair("--grace=45s", "--grace=1m"), pair("Seconds: 45", "Seconds: 60"), "--grace", "--grace is 60 s but the pod's terminationGracePeriodSeconds is 45"},
	{"grace", sidecar, pair("- --grace=45s", ""), pair("env: []", "env: [{name: SHUTDOWNPROXY_GRACE, value: '45'}]"), "- sidecar", "the plan assumes 30 s"},
	{"grace", sidecar, pair("- --grace=45s", ""), pair("env: []", "envFrom: [{configMapRef: {name: flags}}]"), "- sidecar", "cut shorter"},
	{"grace", wrapper, pair(`"30"`, `"20"`), pair(image, image+nextField+"lifecycle: {preStop: {exec: {command: [/deregister]}}}"), "--grace", "cut shorter"},
	{"grace", knative, pair("timeoutSeconds: 300", "timeoutSeconds: 60"), pair("run,", "run, --grace=30s,"), "command", "timeoutSeconds 60 less queue-proxy's 30 s leaves 30"},
	{"probe-grace", knative, pair("livenessProbe:", "livenessProbe:"+nextField+"  terminationGracePeriodSeconds: 10"), pair("terminationGracePeriod", "period"), "Seconds: 10", "CRD"},
	{"leftover-sleep", wrapper, pair(image, image+nextField+"lifecycle: {preStop: {sleep: {seconds: 5}}}"), pair(`"30"`, `"25"`), "lifecycle", "takes 5 s of the pod's 30"},
	{"leftover-sleep", wrapper, pair(image, image+nextField+"lifecycle: {preStop: {exec: {command: [sh, -c, '/bin/sleep 8; true']}}}"), pair(`"30"`, `22s`), "lifecycle", "takes 8 s"},
	{"leftover-sleep", sidecar, pair("\n              "+ownHook, " {sleep: {seconds: 5}}"), pair("sleep: {seconds: 5}", ownHook), "sleep:", "keeps the sidecar"},
	{"budget", sidecar, pair(aFlag, nextFlag+"--min-wait=40s"), pair(aFlag, nextFlag+"--stop-timeout=4"), "--min-wait", "does not fit in the drain limit of 39s"},

	{"port-collision", wrapper, pair("run,", "run, --upstream=localhost:8080,"), pair("localhost", "other.example"), "command", "would connect to itself"},
	{"port-collision", sidecar, pair(aFlag, nextFlag+"--route=9740=9000"), pair("9740=", "9741="), "--route", "are the same port"},
	{"port-collision", sidecar, pair(image, image+nextField+"ports: [{containerPort: 8080}]"), pair("[{containerPort: 8080}]", "[{containerPort: 8081}]"), "ports: [{c", "container app uses port 8080"},
	{"port-collision", sidecar, pair(`value: "8081"`, `value: "8080"`), pair(`value: "8080"`, `value: "8081"`), "name: PORT", "also a traffic port"},
	{"reserved-port", knative, pair("run,", "run, --admin=9090,"), pair("9090", "9092"), "command", "the admin port is 9090"},
	{"reserved-port", knative, pair("run,", "run, --upstream=8012,"), pair("8012", "8014"), "command", "the app's port is 8012"},

	{"startup-probe", sidecar, pair("/ping", "/readyz "), pair("/readyz ", "/status"), "/readyz ", "passes only once the app is up"},
	{"startup-probe", sidecar, pair("/ping", "/livez "), pair(aFlag, "--quiet=auto"), "/livez ", "the app starts only after"},
	{"startup-probe", sidecar, pair("httpGet: {path: /ping, port: 9740}", "tcpSocket: {port: http}"), pair("{port: http}", "{port: admin}"), "tcpSocket", "once the app is up"},

	{"startup-probe", sidecar, pair("labels: {app: web}", "labels: {app: web, sidecar.istio.io/inject: 'true'}"), pair("'true'", "'false'"), "/ping", "Istio sends this probe"},
	{"service-bypass", wrapper, pair("run,", "run, --watch=8081,"), pair("8081", "8080"), "targetPort", "which are [8081]"},

	{"app-container", sidecar, pair("shareProcessNamespace: true", "shareProcessNamespace: false"), pair("false", "yes"), "--app-container", "cannot see the app's processes"},
	{"app-container", sidecar, pair("container=app", "container=main"), pair("- name: app", "- name: main"), "--app-container", "not another container"},
	{"app-container", sidecar, pair(image, image+nextField+"securityContext: {runAsUser: 7}"), pair("runAsUser: 1000", "runAsUser: 7"), "--app-container", "runs as user 7"},
	{"app-container", sidecar, pair("runAsUser: 1000", ""), pair(image, image+nextField+"securityContext: {runAsUser: 65532}"), "--app-container", "states no runAsUser"},

	{
		"job-sidecar", sidecar, pair("apps/v1\nkind: Deployment", "batch/v1\nkind: Job", "      initContainers:\n", "", "restartPolicy: Always", "tty: false"),
		pair("        - name: drain", "      initContainers:\n        - name: drain", "tty: false", "restartPolicy: Always"), "name: drain", "never completes",
	},

	{"balancer-wait", sidecar, pair("name: web", annotation+"service.beta.kubernetes.io/aws-load-balancer-type: nlb-ip"), pair(aFlag, nextFlag+"--min-wait=30"), "- sidecar", "nlb, in.yaml:6"},
	{"balancer-wait", sidecar, pair("name: web", annotation+"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip"), pair("type: ip", "type: instance"), "- sidecar", "120 s"},
	{"balancer-wait", wrapper, pair("name: web", annotation+`cloud.google.com/neg: '{"exposed_ports": true}'`), pair("exposed_ports", "ingress"), "command", "gke"},
	{"balancer-wait", wrapper, pair("---", albIngress), pair("service: {name: web}", "service: {name: other}"), "command", "alb"},

	{"dangling", wrapper, pair(`/shutdownproxy, run, --grace, "30", --, `, "", "kind: Service", "kind: Other"), pair("port: 9740", "port: http"), "9740", "does not run shutdownproxy"},
	{
		"dangling", plain, pair(appField, inApp("lifecycle: {preStop: {httpGet: {path: /prestop/app, port: 7000}}}")),
		pair("/prestop/app", "/shutdown"), "lifecycle", "the preStop of container app calls shutdownproxy's port 7000",
	},
	{"dangling", wrapper, pair(image, image+nextField+"lifecycle: {preStop: {"+appHook+"}}"), pair(appHook, ""), "lifecycle", "only a sidecar serves"},
	{"dangling", wrapper, pair("run,", "run, --admin=7000,"), pair("port: 9740", "port: 7000"), "9740", "--admin is 7000"},
	{"dangling", wrapper, pair("/readyz", "/healthz"), pair("port: 9740", "port: http"), "/healthz", "not one of its probe routes"},
	{"dangling", sidecar, pair("/readyz, port: 9740", "/readyz, port: admin"), pair("/readyz, port: admin", "/readyz, port: 9740"), "port: admin", "only its own container's names"},
}

func TestEachMistakeIsFoundAtItsLineAndPassesOnceFixed(t *testing.T) {
	for _, m := range mistakes {
		t.Run(m.rule+": "+m.cause, func(t *testing.T) {
			broken := edit(t, fixture(t, m.base), m.edit...)
			findings := check(t, broken)
			require.Len(t, findings, 1)
			assert.Equal(t, m.rule, findings[0].Rule)
			assert.Contains(t, findings[0].Cause, m.cause)
			assert.Equal(t, lineOf(t, broken, m.at), findings[0].Line)
			assert.NotEmpty(t, findings[0].Remedy)
			assert.NotRegexp(t, "s3cret|stale", findings[0].String())

			assert.Empty(t, check(t, edit(t, broken, m.fix...)))
		})
	}
}

// advice has, for each rule that is no mistake, a manifest, an edit that draws it, and a further one that ends it.
var advice = map[string][]string{
	"sleep": {plain, appField, inApp("lifecycle: {preStop: {sleep: {seconds: 5}}}"), "sleep: {seconds: 5}", "exec: {command: [/deregister]}"},
}

func TestAdviceIsNoMistake(t *testing.T) {
	for rule, c := range advice {
		text := edit(t, fixture(t, c[0]), c[1:3]...)
		_, set, err := load(text)
		require.NoError(t, err)
		result := checker.Run(set)
		assert.Empty(t, result.Findings)
		require.Len(t, result.Notes, 1)
		assert.Equal(t, rule, result.Notes[0].Rule)

		_, set, err = load(edit(t, text, c[3:]...))
		require.NoError(t, err)
		assert.Empty(t, checker.Run(set).Notes)
	}
}

func TestCheckSaysHowEachWorkloadIsProtected(t *testing.T) {
	injected := func(o options) string { got, _ := inject(t, web(t), o); return got }
	for want, text := range map[string]string{
		"none": web(t), "sleep": hooked(t, "sleep: {seconds: 5}"), "hook": hooked(t, "exec: {command: [/deregister]}"),
		"controller": web(t) + enabledNamespace,
		"capture":    injected(options{}), "relay": injected(relayOnly), "watch": injected(options{Drain: injector.DrainWatch}), "wait": injected(options{Ports: []string{"none"}}),
		"envoy": edit(t, fixture(t, sidecar), aFlag, "--envoy-admin=http://127.0.0.1:9901"),
	} {
		_, set, err := load(text)
		require.NoError(t, err)
		assert.Equal(t, []checker.Protection{{Object: "Deployment/web", By: want}}, checker.Run(set).Protection)
	}
}

const enabledNamespace = "---\n{kind: Namespace, metadata: {name: shop, labels: {shutdownproxy/inject: enabled}}}\n"

func TestAWorkloadThatTheControllerWillInjectIsNoMistake(t *testing.T) {
	assert.Empty(t, check(t, web(t)+enabledNamespace))
	assert.Len(t, check(t, web(t, podLabels, annotated("shutdownproxy/inject: 'false'"))+enabledNamespace), 1)
	assert.Len(t, check(t, web(t, "  name: web\nspec:\n  replicas", "  name: web\n  namespace: other\nspec:\n  replicas")+enabledNamespace), 1)
}

func TestEveryRuleIsTested(t *testing.T) {
	for _, rule := range checker.Rules {
		assert.True(t, advice[rule] != nil || slices.ContainsFunc(mistakes, func(m mistake) bool { return m.rule == rule }), "%s has no test", rule)
	}
}

func TestShutdownproxyIsRecognisedHoweverItIsStarted(t *testing.T) {
	const command = `command: [/shutdownproxy, run, --grace, "30", --, /web]`
	for _, start := range []string{
		`command: [/shutdownproxy]` + nextField + `args: [run, --, /web]`,
		`command: [tini, --, /usr/bin/shutdownproxy, run, /web]`,
		`args: [run, --grace=30, --, /web]`,
		`command: [sh, -c, "exec shutdownproxy run --grace $G -- /web"]`,
		`env: [{name: SHUTDOWNPROXY_GRACE, value: "30"}]`,
	} {
		assert.Empty(t, check(t, edit(t, fixture(t, wrapper), command, start)), start)
	}
	assert.Empty(t, check(t, edit(t, fixture(t, wrapper), command, "", "8080}", "8080}, {name: shutdown-admin, containerPort: 9740}")))
	assert.NotEmpty(t, check(t, edit(t, fixture(t, wrapper), command, "args: [run, start, --, --grace=30]")), "that is npm's run")
}

func TestCheckPassesEveryExample(t *testing.T) {
	workloads := 0
	require.NoError(t, filepath.WalkDir("../../examples", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".yaml") {
			return err
		}
		content, err := os.ReadFile(path)
		// Envoy's own configuration and Kustomize's are not manifests.
		if err != nil || !regexp.MustCompile(`(?m)^kind:`).Match(content) {
			return err
		}
		_, set, err := load(string(content))
		require.NoError(t, err, path)
		if filepath.Base(path) == "web.yaml" && filepath.Base(filepath.Dir(path)) == "kubernetes" {
			// This one is there to be injected.
			injected, _ := inject(t, string(content), options{})
			assert.Empty(t, check(t, injected))
			return nil
		}
		assert.Empty(t, checker.Run(set).Findings, path)
		workloads += len(set.Workloads)
		return nil
	}))
	assert.GreaterOrEqual(t, workloads, 9)
}
