// Package local runs the real shutdownproxy binary on this machine's loopback. It needs Linux.
//
//	upstream := testport.Address(t)
//	proxy := local.Start(t, local.Config{Upstream: upstream, Command: []string{"./app", "-listen", upstream}})
//	proxy.AwaitPhase("serving")
//	// Send requests to proxy.Listen.
//	proxy.Signal(syscall.SIGTERM)
//	report := proxy.Report()
package local

import (
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// HookToken is the token of a sidecar's hooks.
const HookToken = "e2e-token"

// Config says how to start shutdownproxy.
type Config struct {
	// Command is the app, for `run`. Without one the form is `sidecar`, with HookToken.
	Command []string
	// Upstream is the app's address; a free one by default. A child also gets its port as PORT.
	Upstream string
	// Watch has the app's port watched, and nothing relayed.
	Watch bool
	// Network, if set, is where shutdownproxy runs, with no capability, and captures Upstream's port and the further Ports.
	// Upstream is then an address in that network. The rules are installed first, unless NoRules is set.
	Network *testnet.Peer
	Ports   []string
	NoRules bool
	// Flags come after those that set the ports, so they can override them.
	Flags []string
	// Dir is the working directory, and Env is added to the environment.
	Dir string
	Env []string
	// Launcher is a command that shutdownproxy is started under, such as unshare.
	Launcher []string
}

// Proxy is a running shutdownproxy.
type Proxy struct {
	*testproc.Process
	// Listen, Upstream and Admin are on loopback, or in the config's Network.
	Listen, Upstream, Admin string
}

// Start starts shutdownproxy on free ports, and does not wait for it.
func Start(t testing.TB, config Config) *Proxy {
	t.Helper()
	p := &Proxy{Listen: testport.Address(t), Upstream: cmp.Or(config.Upstream, testport.Address(t)), Admin: testport.Address(t)}
	form, rest := "run", append([]string{"--"}, config.Command...)
	if len(config.Command) == 0 {
		form, rest = "sidecar", []string{"--hook-token", HookToken}
	}
	ports := []string{"--listen", p.Listen, "--upstream", p.Upstream}
	if config.Watch {
		p.Listen, ports = p.Upstream, []string{"--watch", testport.Port(p.Upstream)}
		config.Env = append(slices.Clone(config.Env), "PORT="+testport.Port(p.Upstream))
	}
	if config.Network != nil {
		captured := strings.Join(append([]string{testport.Port(p.Upstream)}, config.Ports...), ",")
		if !config.NoRules {
			output, err := config.Network.Command(product.Binary(t), "capture", "--port", captured).CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		p.Listen, p.Admin, ports = p.Upstream, Address(t, config.Network), []string{"--capture", captured}
		config.Launcher = slices.Concat(config.Launcher, config.Network.Launcher(), WithoutCapabilities)
	}
	words := slices.Concat(config.Launcher, []string{
		product.Binary(t), form, "--admin", p.Admin,
		// The suite may itself be running in a pod, whose termination log is not ours to write.
		"--termination-log", os.DevNull,
	}, ports, config.Flags, rest)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = config.Dir, append(os.Environ(), config.Env...)
	p.Process = testproc.Start(t, cmd)
	return p
}

// WithoutCapabilities is the start of a command that is to have none.
var WithoutCapabilities = []string{"setpriv", "--bounding-set", "-all", "--inh-caps", "-all", "--no-new-privs"}

// Address returns a free address in a network, or on loopback if that is nil.
func Address(t testing.TB, network *testnet.Peer) string {
	if network == nil {
		return testport.Address(t)
	}
	return network.Far[0].String() + ":" + testport.Port(testport.Address(t))
}

// Metric reads one sample, named without its prefix and with its labels.
func (p *Proxy) Metric(name string) float64 {
	p.T.Helper()
	_, text := p.Get("/metrics")
	_, rest, found := strings.Cut(text, "\nshutdownproxy_"+name+" ")
	require.True(p.T, found, "no %s in: %.200s", name, text)
	number, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(number, 64)
	require.NoError(p.T, err)
	return value
}

// Get fetches a route of the admin port. The status is 0 if there was no answer.
func (p *Proxy) Get(route string) (status int, body string) {
	return testproc.Fetch(http.MethodGet, p.Admin, route)
}

// Status is the answer of /status.
type Status struct {
	Phase      string `json:"phase"`
	InFlight   int    `json:"in_flight"`
	Streams    int    `json:"streams"`
	WaitingFor string `json:"waiting_for"`
	Capture    string `json:"capture"`
}

// Status is empty while the admin port does not answer.
func (p *Proxy) Status() (status Status) {
	p.T.Helper()
	if code, body := p.Get("/status"); code == http.StatusOK {
		require.NoError(p.T, json.Unmarshal([]byte(body), &status))
	}
	return status
}

// AwaitPhase waits until a phase has been reached or passed.
func (p *Proxy) AwaitPhase(phase string) {
	p.T.Helper()
	phases := []string{"starting", "serving", "draining", "stopping", "stopped"}
	wanted := slices.Index(phases, phase)
	require.GreaterOrEqual(p.T, wanted, 0, "%q is not a phase", phase)
	p.Await("the phase "+phase, func() bool {
		return slices.Index(phases, p.Status().Phase) >= wanted || p.HasExited() && p.Record(phase) != nil
	})
}

// Record returns shutdownproxy's first log record with this message, or nil.
func (p *Proxy) Record(message string) json.RawMessage {
	for line := range strings.Lines(p.Output()) {
		var record struct{ Logger, Msg string }
		if json.Unmarshal([]byte(line), &record) == nil && record.Logger == "shutdownproxy" && record.Msg == message {
			return json.RawMessage(line)
		}
	}
	return nil
}

// Report is the shutdown report, as a reader of the log sees it.
type Report struct {
	Outcome            string   `json:"outcome"`
	Trigger            string   `json:"trigger"`
	RequestsServed     int      `json:"requests_served"`
	RequestsCut        int      `json:"requests_cut"`
	RequestsTotal      int      `json:"requests_total"`
	StreamsClosed      int      `json:"streams_closed"`
	LastArrivalSeconds *float64 `json:"last_arrival_seconds"`
	DrainSeconds       float64  `json:"drain_seconds"`
	StopSeconds        float64  `json:"stop_seconds"`
	ExitCode           *int     `json:"exit_code"`
	Stall              *struct {
		Rule     string  `json:"rule"`
		Seconds  float64 `json:"seconds"`
		Evidence string  `json:"evidence"`
	} `json:"stall"`
	Advice            string `json:"advice"`
	Observed          string `json:"observed"`
	BypassConnections int    `json:"bypass_connections"`
	PersistentClients int    `json:"persistent_clients"`
	Capture           string `json:"capture"`
	Overloads         int    `json:"overloads"`
}

// Report waits for the shutdown report.
func (p *Proxy) Report() (report Report) {
	p.T.Helper()
	const message = "shutdown report"
	p.Await("its report", func() bool { return p.Record(message) != nil })
	require.NoError(p.T, json.Unmarshal(p.Record(message), &report))
	return report
}
