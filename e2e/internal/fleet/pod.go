// Package fleet replaces pods under load, on loopback, and accounts for every call.
//
// A pod is an app process, with or without shutdownproxy. Each call has an id, which the app writes to a
// ledger when it runs it. Clients have their retries off and find their pod through a [Router], which stands for
// a Service whose routing lags. [Load.Audit] then compares what the clients saw with the ledgers.
package fleet

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// Form is the way in which a pod uses shutdownproxy.
type Form string

// The forms. Bare is the app alone, for controls.
const (
	Bare    Form = "bare"
	Run     Form = "run"
	Sidecar Form = "sidecar"
)

// Endpoint is a pod's two ports. HTTP takes HTTP/1, cleartext HTTP/2 and WebSockets.
type Endpoint struct{ HTTP, GRPC string }

// Pod is an app and, unless it is bare, its shutdownproxy.
type Pod struct {
	// Name is in each of the app's answers.
	Name string
	Form Form
	Endpoint
	// Proxy is nil in a bare pod, and App under run.
	Proxy *local.Proxy
	App   *testproc.Process

	t       testing.TB
	ledger  string
	kubelet sync.WaitGroup
}

// StartPod returns once the pod is serving. The pod sets the config's Command and Upstream; a bare one uses only its Launcher and Network.
func StartPod(t testing.TB, form Form, config local.Config) *Pod {
	t.Helper()
	behind := Endpoint{HTTP: local.Address(t, config.Network), GRPC: local.Address(t, config.Network)}
	p := &Pod{Name: "pod-" + testport.Port(behind.HTTP), Form: form, Endpoint: behind, t: t, ledger: filepath.Join(t.TempDir(), "ledger")}
	// This runs after the processes have been killed, which ends any hook.
	t.Cleanup(p.kubelet.Wait)
	if command := appCommand(p.Name, p.ledger, behind); form == Run {
		config.Command = command
	} else {
		if config.Network != nil {
			command = slices.Concat(config.Network.Launcher(), command)
		}
		if form == Bare {
			command = slices.Concat(config.Launcher, command)
		}
		p.App = testproc.Start(t, exec.Command(command[0], command[1:]...))
		p.App.AwaitOutput(appReady)
	}
	if form == Bare {
		return p
	}
	second := []string{"--watch", testport.Port(behind.GRPC)}
	if config.Network != nil {
		second, config.Ports = nil, []string{testport.Port(behind.GRPC)}
	} else if !config.Watch {
		p.GRPC = testport.Address(t)
		second = []string{"--route", p.GRPC + "=" + behind.GRPC}
	}
	config.Upstream, config.Flags = behind.HTTP, slices.Concat(second, config.Flags)
	p.Proxy = local.Start(t, config)
	p.HTTP = p.Proxy.Listen
	p.Proxy.Await("its ports", func() bool { return testproc.Accepts(p.HTTP) && testproc.Accepts(p.GRPC) })
	if p.Proxy.AwaitPhase("serving"); config.Network != nil && !config.NoRules {
		p.Proxy.Await("its rules", func() bool { return p.Proxy.Status().Capture == "installed" })
	}
	return p
}

// Terminate does what the kubelet does to a deleted pod, and does not wait.
func (p *Pod) Terminate() {
	p.t.Helper()
	switch p.Form {
	case Bare:
		p.App.Signal(syscall.SIGTERM)
	case Run:
		p.Proxy.Signal(syscall.SIGTERM)
	case Sidecar:
		p.kubelet.Go(func() { p.stopContainer("/prestop/app", p.App) })
		p.kubelet.Go(func() { p.stopContainer("/prestop", p.Proxy.Process) })
	}
}

func (p *Pod) stopContainer(hook string, container *testproc.Process) {
	if err := CallHook(p.Proxy, hook); err != nil {
		p.t.Errorf("%s: a hook was not answered: %v", p.Name, err)
	}
	select {
	case <-container.Exited():
	default:
		_ = syscall.Kill(container.PID(), syscall.SIGTERM)
	}
}

// CallHook calls a preStop hook, and returns when it does.
func CallHook(proxy *local.Proxy, hook string) error {
	if status, body := testproc.Fetch(http.MethodGet, proxy.Admin, hook, "X-Shutdown-Token", local.HookToken); status != http.StatusOK {
		return fmt.Errorf("%s: %d %s", hook, status, body)
	}
	return nil
}

// Wait waits until the pod's processes have ended.
func (p *Pod) Wait() {
	p.t.Helper()
	if p.Proxy != nil {
		p.Proxy.Wait()
	}
	if p.App != nil {
		p.App.Wait()
	}
	p.kubelet.Wait()
}

// Executed returns the id of each call that the app has begun to run.
func (p *Pod) Executed() []string {
	p.t.Helper()
	text, err := os.ReadFile(p.ledger)
	require.NoError(p.t, err)
	return strings.Fields(string(text))
}
