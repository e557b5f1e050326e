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
	for name, count := range map[string]int{"deployment.yaml": 1, "deployment.json": 1, "kinds.yaml": 5, "anchors.yaml": 2} {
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

func TestANamedPortMovesToTheRelayAndNoServiceChanges(t *testing.T) {
	for _, form := range forms {
		got, _ := inject(t, web(t, appField, inApp("startupProbe: {tcpSocket: {port: http}}")), options{Form: form})
		app := podOf(t, got).app()
		assert.True(t, documents(t, got)[0].Equal(documents(t, web(t))[0]))
		assert.JSONEq(t, `{"name": "http", "containerPort": 9741}`, asJSON(app.Get("ports").Items()[0]))
		assert.Contains(t, got, "--listen=:9741")
		assert.Contains(t, got, "--upstream=:8080")
		assert.Equal(t, "8080", app.Get(strings.Fields("startupProbe tcpSocket port")...).Text(), "it must still see the app itself")
	}
}

func TestANumericPortStaysAndTheAppMoves(t *testing.T) {
	for name, env := range map[string]string{
		"unset":          "",
		"set":            "            - {name: SERVER_PORT, value: \"8080\"}\n",
		"set elsewhere":  "            - name: SERVER_PORT\n              valueFrom: {configMapKeyRef: {name: web, key: port}}\n",
		"set twice over": "            - {name: SERVER_PORT, value: \"1\"}\n            - {name: SERVER_PORT, value: \"8080\"}\n",
	} {
		t.Run(name, func(t *testing.T) {
			before := web(t, "targetPort: http", "targetPort: 8080", "          env:\n", "          env:\n"+env)
			got, _, err := tryInject(before, options{AppPortEnv: "SERVER_PORT"})
			require.NoError(t, err)
			p := podOf(t, got)
			assert.Contains(t, got, "targetPort: 8080")
			assert.Contains(t, got, "containerPort: 8080")
			assert.Contains(t, asJSON(p.app().Get("env")), `{"name":"SERVER_PORT","value":"9741"}`)
			assert.Subset(t, p.args(), []string{"--listen=:8080", "--upstream=:9741", "--liveness=/healthz", "--readiness=tcp://:9741"})
			assert.Empty(t, check(t, got))
			assert.JSONEq(t, asJSON(podOf(t, before).Value), asJSON(podOf(t, remove(t, got)).Value))
		})
	}
}

func TestFlagsFollowTheManifest(t *testing.T) {
	const (
		twoPorts   = "            - {name: admin, containerPort: 9000}\n          env:\n"
		twoTargets = "targetPort: http\n    - {port: 9000, targetPort: admin}"
		nlb        = "  name: web\n  annotations: {service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip}\n"
	)
	for name, c := range map[string]struct {
		edits   []string
		options options
		want    []string // flags, or else text of the result
		note    string
	}{
		"a longer grace is kept for the app, and for the stall rule": {
			edits: []string{podField, inPod("terminationGracePeriodSeconds: 120")},
			want:  []string{"--stop-timeout=120s", "--grace=150s", "--stall-timeout=150s", "terminationGracePeriodSeconds: 150"},
		},
		"no grace": {edits: []string{podField, inPod("terminationGracePeriodSeconds: 0")}, want: []string{"--grace=30s"}},
		"a probe's own grace": {
			edits: []string{"livenessProbe:\n", "livenessProbe:\n            terminationGracePeriodSeconds: 5\n"},
			want:  []string{"            terminationGracePeriodSeconds: 60"}, note: "raised from 5 s",
		},
		"alb":                {options: options{Balancer: "alb"}, want: []string{"--min-wait=70s", "--grace=125s"}},
		"gke":                {options: options{Balancer: "gke"}, want: []string{"--min-wait=60s", "--grace=115s"}, note: "BackendConfig"},
		"nlb by annotation":  {edits: []string{"  name: web\n", nlb}, want: []string{"--min-wait=120s", "--grace=175s"}, note: "taken as --balancer nlb"},
		"balancer overruled": {edits: []string{"  name: web\n", nlb}, options: options{Balancer: "none"}, want: []string{"--min-wait=5s", "--grace=60s"}},
		"the user's wait":    {options: options{Balancer: "alb", Flags: []string{"--min-wait", "40"}}, want: []string{"--min-wait", "40", "--grace=95s"}},
		"the user's limit":   {options: options{Flags: []string{"--max-wait=10m"}}, want: []string{"--grace=631s"}},
		"the user's admin":   {options: options{Flags: []string{"--admin=7000"}}, want: []string{"port: 7000", "--listen=:9740"}},
		"taken ports": {
			edits: []string{"containerPort: 8080", "containerPort: 9740", "port: 8080", "port: 9741"},
			want:  []string{"--admin=:9742", "--listen=:9743", "--readiness=tcp://:9741"},
		},
		"a port that no Service uses": {edits: []string{"          env:\n", twoPorts}, want: []string{"containerPort: 9000"}},
		"two ports":                   {edits: []string{"          env:\n", twoPorts, "targetPort: http", twoTargets}, want: []string{"--route=9742=:9000"}},
		"a second port by number": {
			edits:   []string{"targetPort: http", "targetPort: 8080\n    - {port: 9000}", "          env:\n", "          env:\n            - {name: PORT, value: '8080'}\n"},
			options: options{AppPortEnv: "PORT"}, want: []string{"--listen=:8080", "value: '9741'"}, note: "port 9000 of Deployment/web is not relayed",
		},
		"a server that speaks first": {edits: []string{"- port: 80\n", "- port: 80\n      appProtocol: mysql\n"}, want: []string{"--protocol=tcp"}},
		"no relay":                   {options: options{Ports: []string{"none"}}, want: []string{"--listen=none", "--liveness=http://:8080/healthz", "containerPort: 8080"}},
		"a headless Service":         {edits: []string{"spec:\n", "spec:\n  clusterIP: None\n"}, note: "clients of the headless Service/web"},
		"another namespace's Service": {
			edits: []string{"  name: web\n", "  name: web\n  namespace: a\n", "  name: web\nspec:\n  replicas", "  name: web\n  namespace: b\nspec:\n  replicas", "targetPort: http", "targetPort: 8080"},
			note:  "no Service in the input selects these pods",
		},
		"a privileged port": {
			edits:   []string{"targetPort: http", "targetPort: 80", "containerPort: 8080", "containerPort: 80"},
			options: options{AppPortEnv: "PORT"}, want: []string{"--listen=:80", "name: net.ipv4.ip_unprivileged_port_start"},
		},
		"HTTPS, headers and a timeout": {
			edits: []string{"path: /healthz\n", "path: healthz?a=$(B)\n              scheme: HTTPS\n              httpHeaders: [{name: host, value: a.example}]\n", "periodSeconds: 5", "timeoutSeconds: 4"},
			want:  []string{"--liveness=https://:8080/healthz?a=$$(B)", "--probe-header=Host: a.example", "--probe-timeout=4s", "scheme: HTTP\n"},
		},
		"gRPC": {
			edits: []string{"tcpSocket:", "grpc:\n              service: shop.Orders"},
			want:  []string{"--readiness=grpc://:8080/shop.Orders", "service: readiness"},
		},
		"supervision": {
			edits:   []string{podField, inPod("securityContext: {runAsUser: 1000, runAsGroup: 2000}")},
			options: options{Supervise: true}, want: []string{"--app-container=app", "shareProcessNamespace: true", "   runAsUser: 1000", "   runAsGroup: 2000"},
		},
		"the pod's address as the source": {want: []string{"--source=pod"}},
		"liveness outlasts the sidecar's restarts": {
			edits: []string{"livenessProbe:\n", "livenessProbe:\n            periodSeconds: 3\n"}, want: []string{"failureThreshold: 15\n"},
		},
		"a pod of root's": {edits: []string{podField, inPod("securityContext: {runAsUser: 0}")}, want: []string{"runAsUser: 65532"}},
	} {
		t.Run(name, func(t *testing.T) {
			got, notes := inject(t, web(t, c.edits...), c.options)
			for _, want := range c.want {
				if strings.HasPrefix(want, "--") {
					assert.Contains(t, podOf(t, got).args(), want)
				} else {
					assert.Contains(t, got, want)
				}
			}
			assert.Contains(t, notes, c.note)
		})
	}
}

func TestReadinessAlwaysDependsOnTheRelayReachingTheApp(t *testing.T) {
	const probe, viaAdmin = "            tcpSocket:\n              port: 8080\n", `{"path": "/readyz", "port": 9740}`
	got, _ := inject(t, web(t, "          readinessProbe:\n"+probe+"            periodSeconds: 5\n", ""), options{})
	assert.JSONEq(t, viaAdmin, asJSON(podOf(t, got).app().Get("readinessProbe", "httpGet")))

	got, _ = inject(t, web(t, probe, "            exec: {command: [ready]}\n"), options{})
	assert.JSONEq(t, `{"exec": {"command": ["ready"]}, "periodSeconds": 5}`, asJSON(podOf(t, got).app().Get("readinessProbe")))
	assert.JSONEq(t, viaAdmin, asJSON(podOf(t, got).proxy().Get("readinessProbe", "httpGet")))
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
	assert.Equal(t, "/.shutdownproxy/shutdownproxy run --listen=:9741 --upstream=:8080 --source=pod --liveness=/healthz "+
		"--readiness=tcp://:8080 --probe-period=5s --liveness-period=10s --stop-timeout=20s --min-wait=10s --grace=55s --keep-port=true -- /web --verbose", strings.Join(words(p.app().Get("command")), " "))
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
		"command": ["/shutdownproxy", "run", "--listen=:9741", "--upstream=:8080", "--liveness=/healthz", "--readiness=/ready", "--probe-period=10s", "--stall-timeout=30s", "--grace=90s", "--fallback-to-logs=true", "--", "/web"],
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

func TestTheAppIsToldFromOtherContainers(t *testing.T) {
	const logger = podField + "        - {name: logs, image: logs}\n"
	noPorts := []string{"kind: Service", "kind: Other", "          ports:", "          x-ports:", "port: http\n          readinessProbe", "port: 1\n          readinessProbe"}
	for name, c := range map[string]struct {
		edits   []string
		options options
	}{
		"by the Service": {edits: []string{podField, podField + "        - {name: logs, image: logs, ports: [{containerPort: 1}]}\n"}},
		"by its ports":   {edits: []string{podField, logger, "kind: Service", "kind: Other"}},
		"by annotation":  {edits: append([]string{podField, logger, "      labels:", "      annotations: {kubectl.kubernetes.io/default-container: app}\n      labels:"}, noPorts...)},
		"by flag":        {edits: append([]string{podField, logger}, noPorts...), options: options{Container: "app"}},
	} {
		t.Run(name, func(t *testing.T) {
			got, _ := inject(t, web(t, c.edits...), c.options)
			containers := podOf(t, got).Get("containers").Items()
			assert.Nil(t, containers[0].Get("lifecycle"))
			assert.NotNil(t, containers[1].Get("lifecycle"))
		})
	}
	_, _, err := tryInject(web(t, append([]string{podField, logger}, noPorts...)...), options{})
	assert.ErrorContains(t, err, "--container, one of: logs, app")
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
		"wired by hand":        fixture(t, "check/sidecar.yaml"),
		"Shop/one controls it": web(t, "  name: web\nspec:\n  replicas", "  ownerReferences: [{kind: Shop, name: one, controller: true}]\nspec:\n  replicas"),
	} {
		got, notes, err := tryInject(text, options{})
		require.NoError(t, err)
		assert.Equal(t, text, got)
		assert.Contains(t, notes, note)
	}
}
