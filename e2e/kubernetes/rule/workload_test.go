package rule_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
)

func TestMain(m *testing.M) { os.Exit(cluster.Main(m)) }

// workload fills in testdata/workload.yaml. The Service sends to its first container.
type workload struct {
	Kind       string
	Grace      int
	Containers []container
}

type container struct {
	Name, Image, Command, Probe, Hook string
	Port                              int
}

func newContainer(image string, command ...string) container {
	text, _ := json.Marshal(command) // Strings can be encoded.
	return container{Name: "app", Image: image, Command: string(text), Port: 8080, Probe: "httpGet: {path: /healthz, port: 8080}"}
}

// sampleApp exits at once on SIGTERM.
func sampleApp(t testing.TB) container { return newContainer(cluster.AppImage(t), "/app") }

func gracefulApp(t testing.TB, flags ...string) container {
	image := cluster.Image(t, "graceful", cluster.Program(t, "graceful", "e2e/kubernetes/rule/app"))
	return newContainer(image, append([]string{"/graceful"}, flags...)...)
}

func installed(t testing.TB, program string, args ...string) container {
	image, command := cluster.InstalledProgram(t, program)
	return newContainer(image, append(command, args...)...)
}

func nginxAndBackend(t testing.TB) workload {
	front, back := installed(t, "nginx", "-e", "stderr", "-c", "/conf/nginx.conf"), sampleApp(t)
	front.Name, front.Probe = "nginx", "httpGet: {path: /nginx, port: 8080}"
	back.Port, back.Probe = 3000, "httpGet: {path: /healthz, port: 3000}"
	return workload{Containers: []container{front, back}}
}

func redis(t testing.TB) workload {
	c := installed(t, "redis-server", "--save", "", "--protected-mode", "no")
	c.Port, c.Probe = 6379, "tcpSocket: {port: 6379}"
	return workload{Kind: "StatefulSet", Containers: []container{c}}
}

func (c container) alone() workload { return workload{Containers: []container{c}} }

func (c container) withHook(hook string) container {
	c.Hook = hook
	return c
}

func (w workload) withGrace(seconds int) workload {
	w.Grace = seconds
	return w
}

func (w workload) grace() time.Duration { return time.Duration(cmp.Or(w.Grace, 30)) * time.Second }

func (w workload) manifest(t testing.TB) string {
	var text strings.Builder
	w.Grace = int(w.grace().Seconds())
	require.NoError(t, template.Must(template.ParseFiles("testdata/workload.yaml")).Execute(&text, w))
	return text.String()
}

// A way is how a workload gets shutdownproxy, if it does.
type way string

const (
	asWritten    way = "as written"
	withLabel    way = "with the label"
	withoutAgent way = "with no agent"
	withInit     way = "inject --capture init"
	supervised   way = "inject --supervise"
)

// trial is one workload, run one way, in a namespace of its own. That enforces the restricted profile unless the way needs more.
type trial struct {
	*cluster.Namespace
	t        *testing.T
	way      way
	workload workload
	pod      cluster.Pod
	// address is the Service's.
	address string
}

func newTrial(t *testing.T, w way) *trial {
	r := &trial{Namespace: cluster.NewNamespace(t), t: t, way: w}
	switch w {
	case withLabel, withoutAgent:
		chart.Label(r.Namespace, "enabled")
	case withInit:
		r.Kubectl("label", "namespace", r.Name, "--overwrite", "pod-security.kubernetes.io/enforce=privileged")
	case asWritten, supervised:
	}
	return r
}

func (r *trial) start(w workload) *trial {
	manifest := w.manifest(r.t)
	if command := strings.Fields(string(r.way)); command[0] == "inject" {
		manifest = cluster.PipeThrough(r.t, manifest, append(command, "--image", cluster.ProductImage(r.t))...)
	}
	r.Apply(manifest)
	r.workload, r.pod = w, r.AwaitReady("web", 1)[0]
	r.address = net.JoinHostPort(r.Kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}"), "80")
	require.Equal(r.t, r.way != asWritten, r.pod.Container("shutdownproxy").Name != "", "whether it has the sidecar")
	r.assertProbesAreAsWritten()
	return r
}

// assertProbesAreAsWritten is part of point 3 of the rule.
func (r *trial) assertProbesAreAsWritten() {
	var fields []string
	for _, probe := range []string{"livenessProbe", "readinessProbe"} {
		for _, field := range []string{"httpGet", "tcpSocket", "periodSeconds", "timeoutSeconds", "failureThreshold"} {
			fields = append(fields, fmt.Sprintf("{%%[1]s.containers[*].%s.%s}", probe, field))
		}
	}
	path := "jsonpath=" + strings.Join(fields, " ")
	assert.Equal(r.t, r.Kubectl("get", cmp.Or(r.workload.Kind, "Deployment"), "web", "-o", fmt.Sprintf(path, ".spec.template.spec")),
		r.Kubectl("get", "pod", r.pod.Name(), "-o", fmt.Sprintf(path, ".spec")))
}

// warnings returns shutdownproxy's Warning Events, and the kubelet's about hooks.
func (r *trial) warnings() string {
	return r.Kubectl("get", "events", "--field-selector", "type=Warning,source=shutdownproxy", "-o", "jsonpath={.items[*].message}") +
		r.Kubectl("get", "events", "--field-selector", "reason=FailedPreStopHook", "-o", "jsonpath={.items[*].message}")
}
