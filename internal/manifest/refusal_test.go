package manifest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

var relayOnly = options{Drain: injector.DrainRelay}

const policy = `---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
  ingress:
    - ports: [{port: 8080}]
`

func TestAnUnsafeInjectionIsRefusedWithItsLineAndSteps(t *testing.T) {
	knative := fixture(t, "knative.yaml")
	for name, c := range map[string]struct {
		text     string
		options  options
		at, want string
	}{
		"a numeric targetPort":   {web(t, "targetPort: http", "targetPort: 8080"), options{}, "targetPort", "Set the Service's targetPort to http"},
		"a quoted one":           {web(t, "targetPort: http", `targetPort: "8080"`), options{}, "targetPort", "--app-port-env"},
		"an implied one":         {web(t, "- port: 80\n      targetPort: http", "- port: 8080"), options{}, "- port: 8080", "by number"},
		"one beside a named one": {web(t, "targetPort: http", "targetPort: http\n    - {port: 81, targetPort: 8080}"), options{}, "port: 81", "by number"},
		"a port without a name":  {web(t, "kind: Service", "kind: Other", "- name: http\n             ", "-"), options{}, "containerPort", "Give port 8080 of container app a name"},
		"the host's network":     {web(t, podField, inPod("hostNetwork: true")), options{}, "hostNetwork", "--app-port-env"},
		"the host's low port": {
			web(t, podField, inPod("hostNetwork: true"), "containerPort: 8080", "containerPort: 80"), options{AppPortEnv: "PORT"}, "hostNetwork", "--form wrapper",
		},
		"UDP on the same port": {
			web(t, "          env:\n", "            - {containerPort: 8080, protocol: UDP}\n          env:\n"), options{AppPortEnv: "PORT"}, "UDP", "cannot be relayed",
		},
		"a policy by number":     {web(t) + policy, options{}, "ports: [{port: 8080}]", "Name 9741 there too"},
		"an address, not a port": {web(t, "name: MOTD", "name: ADDR"), options{AppPortEnv: "ADDR"}, "value: |", "not the bare number"},
		"which port to move":     {web(t, "targetPort: http", "targetPort: 8080\n    - {port: 81}"), options{AppPortEnv: "PORT"}, "- name: app", "first --port"},
		"an unknown --port":      {web(t), options{Ports: []string{"grpc"}}, "ports:\n            -", "no TCP port grpc"},
		"a preStop":              {web(t, appField, inApp("lifecycle: {preStop: {exec: {command: [/flush]}}}")), options{}, "lifecycle", "may do more than sleep"},
		"no entrypoint":          {web(t, "command:", "args:"), options{Form: injector.FormWrapper}, "- name: app", "docker inspect"},
		"no such container":      {web(t), options{Container: "main"}, "containers:", "there is no container main"},
		"a taken name":           {web(t, podField, inPod("volumes: [{name: shutdownproxy}]")), options{}, "volumes", "is taken"},
		"Windows":                {web(t, podField, inPod("os: {name: windows}")), options{}, "os:", "Windows"},
		"an unknown user":        {web(t, podField, inPod("securityContext: {runAsNonRoot: true}")), options{Supervise: true}, "- name: app", "runAsUser"},
		"a wait past the limit":  {web(t), options{Flags: []string{"--min-wait=20", "--max-wait=10"}}, "apiVersion: apps", "--min-wait 20s does not fit"},
		"a blind watchdog":       {web(t, "livenessProbe", "startupProbe"), options{Flags: []string{"--watchdog"}}, "apiVersion: apps", "set --liveness"},
		"a Job's sidecar":        {web(t, podField, inPod("restartPolicy: Never")), options{Form: injector.FormSidecar}, "restartPolicy", "--form native"},
		"a Knative sidecar":      {knative, options{Form: injector.FormSidecar}, "apiVersion", "only a wrapper can drain"},
		"a short Knative timeout": {
			edit(t, knative, "timeoutSeconds: 120", "timeoutSeconds: 30"), options{}, "timeoutSeconds", "Raise timeoutSeconds",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.Drain = injector.DrainRelay
			_, _, err := tryInject(c.text, c.options)
			var refusal *injector.Refusal
			require.ErrorAs(t, err, &refusal)
			assert.Contains(t, refusal.Error(), c.want)
			assert.Equal(t, lineOf(t, c.text, c.at), refusal.Line)
		})
	}
}

func TestBadOptionsNameTheFlag(t *testing.T) {
	for want, o := range map[string]options{
		"--image \"a b\" has a space":    {Image: "a b"},
		"--drain \"both\"":               {Drain: "both"},
		"--capture \"8080\"":             {Capture: "8080"},
		"--form \"pod\" is not":          {Form: "pod"},
		"--balancer \"elb\"":             {Balancer: "elb"},
		"--app-port-env \"PORT=1\"":      {AppPortEnv: "PORT=1"},
		"--hook-token cannot travel":     {HookToken: "a\r\nb: c"},
		"--binary \"proxy\"":             {Binary: "proxy"},
		"there is no flag --min-wiat":    {Flags: []string{"--min-wiat=1s"}},
		"--quiet: not a duration":        {Flags: []string{"--quiet", "soon"}},
		"inject writes --grace itself":   {Flags: []string{"--grace", "5"}},
		"entrypoint with --command":      {Flags: []string{"node", "server.js"}},
		"give a bare port":               {Flags: []string{"--admin=127.0.0.1:1"}},
		"the input has [Deployment/web]": {Only: []string{"api"}},
	} {
		_, _, err := tryInject(web(t), o)
		assert.ErrorContains(t, err, want)
	}
}

func TestAMalformedManifestIsAnErrorAtItsLine(t *testing.T) {
	for want, text := range map[string]string{
		"in.yaml:29: Deployment/web: command must be a list":                         web(t, "[/web, --verbose]", "/web"),
		"in.yaml:32: Deployment/web: containerPort must be a whole number":           web(t, "containerPort: 8080", "containerPort: http"),
		"in.yaml:26: Deployment/web: terminationGracePeriodSeconds must be a whole":  web(t, podField, inPod("terminationGracePeriodSeconds: 30s")),
		"in.yaml:26: Deployment/web: containers must be a list of maps":              web(t, podField, podField+"        - app\n"),
		"in.yaml:1: Pod/a\\u001b[2J: containers is empty":                            `{kind: Pod, metadata: {name: "a\e[2J"}, spec: {containers: []}}`,
		"in.yaml:2: this object has an apiVersion but no kind":                       web(t, "kind: Service\n", ""),
		`in.yaml:3: kind "service." is not one that Kubernetes knows; write Service`: web(t, "kind: Service", "kind: service."),
		`in.yaml:13: kind "Ｄeployment" is not one`:                                   web(t, "kind: Deployment", "kind: Ｄeployment"),
		"in.yaml: no Kubernetes object found":                                        "---\n# nothing\n---\n",
	} {
		_, _, err := tryInject(text, options{})
		assert.ErrorContains(t, err, want)
	}
}
