package manifest_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

var forms = []injector.Form{injector.FormNative, injector.FormSidecar, injector.FormWrapper}

func TestTheDefaultIsANativeSidecarWrittenInTheFilesOwnStyle(t *testing.T) {
	got, notes := inject(t, web(t), options{HookToken: "secret"})
	assert.Equal(t, fixture(t, "deployment-injected.yaml"), got)
	assert.Empty(t, notes)
}

func TestEveryKindAndLayoutIsInjectedAndRestoredByteForByte(t *testing.T) {
	saved := map[string]func(string) string{
		"as it is":      func(s string) string { return s },
		"CRLF":          func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":           func(s string) string { return "\ufeff" + s },
		"no last break": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"quoted numbers": func(s string) string {
			return regexp.MustCompile(`([pP]ort|Seconds): (\d+)`).ReplaceAllString(s, `$1: "$2"`)
		},
	}
	for name, count := range map[string]int{"deployment.yaml": 1, "deployment.json": 1, "kinds.yaml": 5, "anchors.yaml": 2, "two-containers.yaml": 1} {
		for how, save := range saved {
			for _, form := range forms {
				if name == "kinds.yaml" && form == injector.FormSidecar { // its Jobs refuse that
					continue
				}
				t.Run(name+", "+how+", "+string(form), func(t *testing.T) {
					o := options{Form: form, HookToken: "secret"}
					got, _ := inject(t, save(fixture(t, name)), o)
					clean, _ := inject(t, fixture(t, name), o)
					assert.Equal(t, count, strings.Count(meaning(t, got), `"shutdownproxy/restore"`))
					assert.Equal(t, unquoteNumbers(meaning(t, clean)), unquoteNumbers(meaning(t, got)))
				})
			}
		}
	}
}

func meaning(t *testing.T, text string) (all string) {
	for _, document := range documents(t, text) {
		all += asJSON(document) + "\n"
	}
	return all
}

func unquoteNumbers(json string) string {
	return regexp.MustCompile(`\\?"(\d+)\\?"`).ReplaceAllString(json, "$1")
}

func TestOtherUsersOfAnAnchorDoNotChange(t *testing.T) {
	for _, name := range []string{"anchors.yaml", "anchors-in-brackets.yaml"} {
		for _, form := range forms {
			for changed, only := range []string{"web", "deployment/admin"} {
				before := fixture(t, name)
				after, _, err := tryInject(before, options{Form: form, Only: []string{only}})
				require.NoError(t, err)
				old, items := documents(t, before)[0].Get("items").Items(), documents(t, after)[0].Get("items").Items()
				for i := range old {
					assert.Equal(t, i != changed, old[i].Equal(items[i]), "%s, %s, %s: item %d", name, form, only, i)
				}
				assert.JSONEq(t, meaning(t, before), meaning(t, remove(t, after)))
			}
		}
	}
}

func TestTheSidecarKeepsThePodsQoSClass(t *testing.T) {
	for resources, want := range map[string]string{
		"claims: []":                    `null`,
		"limits: {memory: 1Gi}":         `{"requests": {"memory": "32Mi"}, "limits": {"memory": "128Mi"}}`,
		"limits: {cpu: 1, memory: 1Gi}": `{"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "100m", "memory": "128Mi"}}`,
		"{requests: {cpu: 250m, memory: 1024Mi}, limits: {cpu: .25, memory: 1Gi}}": `{"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"cpu": "50m", "memory": "128Mi"}}`,
		"{requests: {cpu: 2e0, memory: 1000M}, limits: {cpu: 2, memory: 1Gi}}":     `{"requests": {"cpu": "200m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}`,
		"requests: {cpu: 0}":                     `null`,
		"requests: {cpu: 100m, memory: 64Mi} # ": `{"requests": {"cpu": "10m", "memory": "32Mi"}}`,
	} {
		got, _ := inject(t, web(t, "requests: {cpu: 100m, memory: 64Mi}", resources), options{})
		assert.JSONEq(t, want, asJSON(podOf(t, got).proxy().Get("resources")), resources)
	}
	got, _ := inject(t, web(t), options{Drain: injector.DrainWatch})
	assert.JSONEq(t, `{"requests": {"cpu": "5m", "memory": "16Mi"}}`, asJSON(podOf(t, got).proxy().Get("resources")), "a watch asks for less")
}

func TestAWrapperKeepsTheCommandAndReplacesASleep(t *testing.T) {
	got, notes := inject(t, web(t, appField, inApp("lifecycle: {preStop: {exec: {command: [sh, -c, sleep 10]}}}")), options{Form: injector.FormWrapper})
	p := podOf(t, got)
	assert.Equal(t, "/.shutdownproxy/shutdownproxy run --capture=8080 --stop-timeout=20s --min-wait=10s --grace=55s --liveness=http://:8080/healthz "+
		"--readiness=tcp://:8080 --probe-period=5s --liveness-period=10s --stall-timeout=60s -- /web --verbose", strings.Join(words(p.app().Get("command")), " "))
	assert.Equal(t, []string{"copy", "/.shutdownproxy/shutdownproxy"}, p.args())
	assert.Equal(t, 55, p.Get("terminationGracePeriodSeconds").IntOr(0))
	assert.False(t, p.app().Get("lifecycle", "preStop").Exists())
	assert.Contains(t, notes, "STOPSIGNAL")
}

func TestAWrapperTakesTheEntrypointAndBinaryFromFlags(t *testing.T) {
	got, _ := inject(t, web(t, "          command: [/web, --verbose]\n", ""), options{Binary: "/bin/shutdownproxy", Command: []string{"node", "a b.js"}})
	command := words(podOf(t, got).app().Get("command"))
	assert.Equal(t, []string{"/bin/shutdownproxy", "run"}, command[:2])
	assert.Equal(t, []string{"--", "node", "a b.js"}, command[len(command)-3:])
	assert.Nil(t, podOf(t, got).Get("initContainers"))
}

func TestKnativeGetsAWrapperAndNoFieldThatItForbids(t *testing.T) {
	got, notes := inject(t, fixture(t, "knative.yaml"), options{Binary: "/shutdownproxy"})
	assert.JSONEq(t, `{"timeoutSeconds": 120, "containers": [{
		"image": "shop/web:1.4",
		"command": ["/shutdownproxy", "run", "--listen=:9741", "--upstream=:8080", "--grace=90s", "--liveness=/healthz", "--readiness=/ready", "--probe-period=10s", "--liveness-period=10s", "--stall-timeout=30s", "--fallback-to-logs=true", "--", "/web"],
		"args": ["--port=8080"],
		"ports": [{"containerPort": 9741}],
		"readinessProbe": {"httpGet": {"path": "/ready", "port": 9741}},
		"livenessProbe": {"httpGet": {"path": "/healthz"}}}]}`, asJSON(podOf(t, got).Value))
	assert.Contains(t, notes, "--stall-timeout")

	got, notes = inject(t, edit(t, fixture(t, "knative.yaml"), "          args", "          ports: [{name: h2c, containerPort: 8080}]\n          args"), options{})
	assert.Contains(t, got, "ports: [{name: h2c, containerPort: 9741}]")
	assert.Contains(t, notes, "kubernetes.podspec-init-containers")
}

func TestAKnativeAppThatRequestsNoCPUIsWarned(t *testing.T) {
	for resources, warned := range map[string]bool{"{}": true, "{requests: {cpu: 100m}}": false, "{limits: {cpu: 1}}": false} {
		_, notes := inject(t, edit(t, fixture(t, "knative.yaml"), "          args", "          resources: "+resources+"\n          args"), options{})
		assert.Equal(t, warned, strings.Contains(notes, "requests no CPU"), resources)
	}
}

func TestOnKnativeTheStallTimeoutIsWhatTheLivenessProbeTolerates(t *testing.T) {
	for settings, want := range map[string]string{
		"periodSeconds: 5, failureThreshold: 4":  "20s",
		"periodSeconds: 5, timeoutSeconds: 15":   "45s",
		"periodSeconds: 30, failureThreshold: 5": "150s",
		"periodSeconds: 1, failureThreshold: 1":  "10s",
	} {
		text := edit(t, fixture(t, "knative.yaml"), "\n            httpGet: {path: /healthz}", " {httpGet: {path: /healthz}, "+settings+"}")
		got, _ := inject(t, text, options{Binary: "/shutdownproxy"})
		assert.Contains(t, got, "--stall-timeout="+want, settings)
	}
}

func TestEachWorkloadGetsItsOwnRandomToken(t *testing.T) {
	got, _ := inject(t, fixture(t, "kinds.yaml"), options{})
	tokens := map[string]bool{}
	for _, match := range regexp.MustCompile(`--hook-token=(\w{26})`).FindAllStringSubmatch(got, -1) {
		tokens[match[1]] = true
		assert.Equal(t, 3, strings.Count(got, match[1]), "once in the flag and once in each hook")
	}
	assert.Len(t, tokens, 5)
}

func TestValuesFromFlagsStayText(t *testing.T) {
	for _, token := range []string{"123", "true", "null", "a: b #c", "*x", `"'\`, "$(HOME)$$", "{a}"} {
		for _, text := range []string{web(t), fixture(t, "deployment.json")} {
			got, _ := inject(t, text, options{Image: "1e3", HookToken: token})
			p := podOf(t, got)
			assert.Equal(t, `"1e3"`, asJSON(p.proxy().Get("image")))
			assert.Equal(t, token, p.app().Get("lifecycle", "preStop", "httpGet", "httpHeaders").Items()[0].Get("value").Text())
			assert.Contains(t, p.args(), "--hook-token="+strings.ReplaceAll(token, "$", "$$"))
		}
	}
}

func TestInjectingAgainUpgradesTheImageAndKeepsEdits(t *testing.T) {
	tuned := edit(t, fixture(t, "deployment-injected.yaml"), "cpu: 10m", "cpu: 200m", "- sidecar\n", "- sidecar\n            - --quiet=2s\n")
	got, _, err := tryInject(tuned, options{Image: "proxy:2"})
	require.NoError(t, err)
	assert.Equal(t, edit(t, tuned, "proxy:1", "proxy:2"), got)
}

func TestInjectingWithOtherOptionsStartsFromTheOriginal(t *testing.T) {
	for _, o := range []options{{Balancer: "alb"}, {Form: injector.FormWrapper}, {HookToken: "rotated"}} {
		got, notes, err := tryInject(fixture(t, "deployment-injected.yaml"), o)
		require.NoError(t, err)
		if o.HookToken == "" {
			o.HookToken = "secret"
		}
		direct, _ := inject(t, web(t), o)
		assert.True(t, podOf(t, direct).Equal(podOf(t, got).Value), got)
		assert.Contains(t, notes, "injected afresh")
		assert.Equal(t, web(t), remove(t, got))
	}
}

func TestWorkloadsThatAreNotOursToChangeAreLeft(t *testing.T) {
	for note, text := range map[string]string{
		"taken for a patch":    "{apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {containers: [{name: app, args: [-v]}]}}}}",
		"added by hand":        fixture(t, "check/sidecar.yaml"),
		"Shop/one controls it": web(t, "  name: web\nspec:\n  replicas", "  ownerReferences: [{kind: Shop, name: one, controller: true}]\nspec:\n  replicas"),
	} {
		got, notes, err := tryInject(text, options{})
		require.NoError(t, err)
		assert.Equal(t, text, got)
		assert.Contains(t, notes, note)
	}
}

func TestAWrapperDrainsAfterAHookThatDoesWork(t *testing.T) {
	got, notes := inject(t, hooked(t, "exec: {command: [sh, -c, 'sleep 5; flush']}"), options{Form: injector.FormWrapper})
	assert.Contains(t, got, "sleep 5; flush")
	assert.Contains(t, notes, "must not stop the app")
	assert.Empty(t, check(t, edit(t, got, "--grace=55s", "--grace=50s")), "check accepts the lower --grace that the note advises")
}
