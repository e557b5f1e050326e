// Package envoy_test runs the pod of examples/envoy as processes on loopback: the real shutdownproxy, the sample
// app, and the stand-in for Envoy with the example's bootstrap. The test plays the kubelet.
package envoy_test

import (
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

var (
	buildStandIn = sync.OnceValues(func() (string, error) { return product.Build("envoy-stand-in", "internal/pod/envoy/standin/serve") })
	buildApp     = sync.OnceValues(func() (string, error) { return product.Build("app", "examples/app") })
)

func TestMain(m *testing.M) {
	// The parallel tests mostly wait. The flag still overrides this.
	_ = flag.Set("test.parallel", "8")
	m.Run()
}

type record = map[string]any

// process is a container's process, whose log is lines of JSON.
type process struct{ *testproc.Process }

func start(t *testing.T, cmd *exec.Cmd) *process { return &process{testproc.Start(t, cmd)} }

// stop returns the exit code.
func (p *process) stop() int {
	select {
	case <-p.Exited():
	default:
		_ = syscall.Kill(p.PID(), syscall.SIGTERM) // It may be exiting by itself.
	}
	return p.Wait()
}

// await returns the first record whose field contains the text.
func (p *process) await(field, text string) (found record) {
	p.Await(field+" "+text, func() bool {
		for line := range strings.Lines(p.Output()) {
			found = nil
			_ = json.Unmarshal([]byte(line), &found) // Other lines match nothing.
			if value, ok := found[field].(string); ok && strings.Contains(value, text) {
				return true
			}
		}
		return false
	})
	return found
}

// container is the part of the example's containers that the test acts on.
type container struct {
	Name      string
	Args      []string
	Lifecycle struct {
		PreStop struct {
			HTTPGet struct {
				Path        string
				HTTPHeaders []struct{ Name, Value string }
			}
		}
	}
}

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(product.Root(t), "examples", "envoy", name))
	require.NoError(t, err)
	return string(text)
}

type pod struct {
	t                   *testing.T
	containers          map[string]container
	app, envoy, sidecar *process
	// These are URLs.
	ingress, envoyAdmin, admin string
}

// startPod starts the app and Envoy, whose bootstrap gets the extra lines.
func startPod(t *testing.T, bootstrap string, envoyArgs ...string) *pod {
	t.Helper()
	t.Parallel()
	p := &pod{t: t, containers: map[string]container{}}
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}
	_, manifest, _ := strings.Cut(example(t, "web.yaml"), "\n---\n")
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &deployment))
	for _, c := range deployment.Spec.Template.Spec.Containers {
		p.containers[c.Name] = c
	}

	app, err := buildApp()
	require.NoError(t, err)
	cmd := exec.Command(app)
	cmd.Env = []string{"HOST=127.0.0.1", "PORT=0"}
	p.app = start(t, cmd)

	standIn, err := buildStandIn()
	require.NoError(t, err)
	args := p.containers["envoy"].Args
	drainTime := args[slices.Index(args, "--drain-time-s"):][:2]
	cmd = exec.Command(standIn, slices.Concat([]string{"-app", p.app.await("msg", "app listening")["address"].(string)}, drainTime, envoyArgs)...)
	cmd.Stdin = strings.NewReader(example(t, "envoy.yaml") + bootstrap)
	p.envoy = start(t, cmd)
	addresses := p.envoy.await("admin", "")
	p.ingress, p.envoyAdmin = "http://"+addresses["ingress"].(string), "http://"+addresses["admin"].(string)
	return p
}

// startSidecar runs shutdownproxy with the example's arguments. Later ones take their place.
func (p *pod) startSidecar(args ...string) {
	p.t.Helper()
	binary := product.Binary(p.t)
	admin := testport.Address(p.t)
	p.admin = "http://" + admin
	cmd := exec.Command(binary, slices.Concat(p.containers["shutdownproxy"].Args,
		[]string{"--admin=" + admin, "--termination-log=" + os.DevNull, "--envoy-admin=" + p.envoyAdmin}, args)...)
	cmd.Env = []string{}
	p.sidecar = start(p.t, cmd)
	awaitStatus(p.t, p.admin+"/readyz", http.StatusOK)
}

// hook calls a container's preStop hook, as the example has it.
func (p *pod) hook(name string) {
	action := p.containers[name].Lifecycle.PreStop.HTTPGet
	request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodGet, p.admin+action.Path, nil)
	for _, header := range action.HTTPHeaders {
		request.Header.Set(header.Name, header.Value)
	}
	status, _ := exchange(&http.Transport{DisableKeepAlives: true}, request)
	assert.Equal(p.t, http.StatusOK, status, "the hook of %s", name)
}

// delete stops each container by itself, as the kubelet does: its hook, then SIGTERM.
func (p *pod) delete() {
	var stopping sync.WaitGroup
	for name, process := range map[string]*process{"app": p.app, "envoy": p.envoy, "shutdownproxy": p.sidecar} {
		if process == nil {
			continue
		}
		stopping.Go(func() {
			if p.sidecar != nil {
				p.hook(name)
			}
			process.stop()
		})
	}
	stopping.Wait()
}

// exchange returns the status, or 0 for a failure, and whether the server closed the connection.
func exchange(transport *http.Transport, request *http.Request) (status int, closed bool) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, true
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0, true
	}
	return response.StatusCode, response.Close
}

func send(t *testing.T, method, url string) int {
	request, _ := http.NewRequestWithContext(t.Context(), method, url, nil)
	status, _ := exchange(&http.Transport{DisableKeepAlives: true}, request)
	return status
}

func awaitStatus(t *testing.T, url string, status int) {
	t.Helper()
	require.Eventually(t, func() bool { return send(t, http.MethodGet, url) == status }, testproc.Timeout, 20*time.Millisecond, "%d from %s", status, url)
}
