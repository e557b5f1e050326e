// Package config is the one definition of the flags of run and sidecar: it parses them, refuses
// what contradicts itself, resolves the defaults, and writes them back as arguments.
package config

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/logging"
)

// Defaults, and the word that turns --listen or --hook-token off.
const (
	DefaultListenPort   = 8080
	DefaultUpstreamPort = 8081
	DefaultAdminPort    = 9740
	// What a default pod allows a deadlocked app: three failed probes, 10 s apart, and 30 s of grace.
	DefaultStallTimeout = 60 * time.Second
	// Below the keep-alive timeout of every common server; gunicorn's, at 2 s, is the shortest.
	defaultUpstreamIdle = time.Second
	None                = "none"
)

// The values of --source.
const (
	SourceAuto     = "auto"
	SourceLoopback = "loopback"
	SourcePod      = "pod"
)

// Config is the flags of run or sidecar. A nil or empty field was not given.
type Config struct {
	Sidecar bool

	Listen, Upstream *Address
	ListenNone       bool
	Protocol         string
	Routes           []Route
	Capture, Watch   []int
	Admin            Address
	Source           string
	UpstreamIdle     time.Duration

	ForwardedFor, ProxyProtocol, EnvoyHealthHeader bool

	Liveness, Readiness       string
	ProbePeriod, ProbeTimeout time.Duration
	LivenessPeriod            time.Duration
	ProbeHeader               http.Header

	Timing                 drain.Settings
	StallTimeout           *time.Duration
	Watchdog               bool
	WatchdogDelay          time.Duration
	StopSignal, DumpSignal syscall.Signal

	HookToken, AppContainer  string
	AppUnheld                bool
	Platform, EnvoyAdmin     string
	Notify                   *url.URL
	LogFormat                logging.Format
	TerminationLog           string
	KeepPort, FallbackToLogs bool

	// Flags set the fields above. They are in the order of --help.
	Flags []*Flag
	args  []string
}

// New returns the defaults of run or sidecar. A flag is a field above and a line here; `make generate` then puts it in the manual.
func New(sidecar bool) *Config {
	c := &Config{Sidecar: sidecar, ProbeHeader: http.Header{}}
	c.add("listen", "ADDRESS", "", "the port that clients call, or none to relay nothing (default :$PORT, else :8080)", c.setListen)
	c.add("upstream", "ADDRESS", "", "where the app listens; run gives it this port as PORT (default 8081)", intoPointer(&c.Upstream, ParseAddress))
	c.words("protocol", "auto", "give tcp if the server speaks first, as MySQL does", &c.Protocol, "auto", "tcp")
	c.addList("route", "ROUTE", "a further port to relay, as LISTEN=UPSTREAM[/tcp]; repeatable", c.addRoute)
	c.addList("capture", "PORT", "relay a port that has not moved, or watch it if the capture rules are missing; repeatable", intoPorts(&c.Capture))
	c.addList("watch", "PORT", "drain a port of the app without relaying it; repeatable", intoPorts(&c.Watch))
	c.add("admin", "ADDRESS", fmt.Sprint(":", DefaultAdminPort), "the port for probes, hooks, status and metrics", into(&c.Admin, ParseAddress))
	if sidecar {
		c.add("hook-token", "TOKEN", "", "what hooks must send as "+TokenHeader+"; none lets any client drain the pod", into(&c.HookToken, parseToken)).Secret = true
		c.add("app-container", "NAME", "", "the app's container, so that it can be killed; needs shareProcessNamespace", into(&c.AppContainer, verbatim))
		c.toggle("app-unheld", "stay until the app has gone, because no container has a hook that holds it", &c.AppUnheld)
	}

	c.add("grace", "DURATION", "", "the pod's terminationGracePeriodSeconds (assumed to be "+drain.DefaultGrace.String()+"; on Knative, 270s)", intoPointer(&c.Timing.Grace, Duration))
	c.add("min-wait", "DURATION", "", "the shortest drain, which should cover the time that routing lags (default "+drain.DefaultMinWait.String()+")", intoPointer(&c.Timing.MinWait, Duration))
	c.add("max-wait", "DURATION", "", "the longest drain (default: what the grace period allows)", intoPointer(&c.Timing.MaxWait, Duration))
	c.add("quiet", "DURATION", "auto", "how long a silence means that traffic has stopped; auto chooses from 1s to 10s", into(&c.Timing.Quiet, parseQuiet))
	c.add("unready-delay", "DURATION", "0s", "stay ready for this long into the drain", into(&c.Timing.UnreadyDelay, Duration))
	c.add("stream-grace", "DURATION", "", "end streams this long into the drain (default: leave them to the app)", intoPointer(&c.Timing.StreamGrace, Duration))
	c.add("stream-spread", "DURATION", "", "the time over which --stream-grace ends them (default 5s)", intoPointer(&c.Timing.StreamSpread, Duration))
	c.add("stop-timeout", "DURATION", "", "the least time that the app has after its stop signal (default "+drain.DefaultStopTimeout.String()+")", intoPointer(&c.Timing.StopTimeout, Duration))

	c.add("liveness", "PROBE", "", "how to probe the app's liveness: a path, or an http, https, tcp or grpc URL", into(&c.Liveness, verbatim)).Secret = true
	c.add("readiness", "PROBE", "", "how to probe its readiness (default: a TCP connection to --upstream)", into(&c.Readiness, verbatim)).Secret = true
	c.add("probe-period", "DURATION", "1s", "the time between probes", into(&c.ProbePeriod, positiveDuration))
	c.add("liveness-period", "DURATION", "", "the time between liveness probes (default: --probe-period)", into(&c.LivenessPeriod, positiveDuration))
	c.add("probe-timeout", "DURATION", "1s", "the time that a probe may take", into(&c.ProbeTimeout, positiveDuration))
	c.addList("probe-header", "HEADER", "a header for probes, as 'Name: value'; repeatable", c.addProbeHeader).Secret = true
	c.add("stall-timeout", "DURATION", "", "kill an app that shows no sign of life for this long (default 60s with --liveness; 0 turns it off)", intoPointer(&c.StallTimeout, Duration))
	c.toggle("watchdog", "kill a stalled app at any time, and not only during termination", &c.Watchdog)
	c.add("watchdog-delay", "DURATION", "0s", "ignore failures for this long after an app first passes liveness, while it warms up", into(&c.WatchdogDelay, Duration))
	c.add("stop-signal", "SIGNAL", "", "the signal that stops the app (default: the one received)", into(&c.StopSignal, StopSignal))
	c.add("dump-signal", "SIGNAL", "", "a signal that makes a stalled app print its stacks, such as QUIT", into(&c.DumpSignal, Signal))

	c.add("upstream-idle", "DURATION", defaultUpstreamIdle.String(), "close an idle HTTP/1 connection to the app after this long; 0 keeps it", into(&c.UpstreamIdle, Duration))
	c.words("source", SourceAuto, "the address that the app sees behind a moved port: loopback, pod, or auto for loopback only if the client is there", &c.Source, SourceAuto, SourceLoopback, SourcePod)
	c.toggle("forwarded-for", "add the client's address to X-Forwarded-For", &c.ForwardedFor)
	c.toggle("proxy-protocol", "start each connection to the app with a PROXY header", &c.ProxyProtocol)
	c.add("envoy-admin", "URL", "", "drain the pod's own Envoy through its admin port, and relay nothing", c.setEnvoyAdmin).Secret = true
	c.toggle("envoy-health-header", "put x-envoy-immediate-health-check-fail on HTTP/1 responses while draining", &c.EnvoyHealthHeader)
	c.words("platform", "auto", "kubernetes or knative; auto tells them apart by Knative's variables", &c.Platform, "auto", "kubernetes", "knative")
	c.add("notify", "URL", "", "a URL that gets one POST when termination begins", into(&c.Notify, parseHTTPURL)).Secret = true
	c.words("log-format", "", "json or text (default: text on a terminal)", (*string)(&c.LogFormat), string(logging.JSON), string(logging.Text))
	c.add("termination-log", "FILE", "/dev/termination-log", "the container's terminationMessagePath, which gets the report too", into(&c.TerminationLog, verbatim))
	if !sidecar {
		c.toggle("keep-port", "leave the app's PORT as it is", &c.KeepPort)
		c.toggle("fallback-to-logs", "write no termination message when the app crashes, so that the kubelet shows its log", &c.FallbackToLogs)
	}
	return c
}

func (c *Config) setListen(text string) error {
	if c.Listen, c.ListenNone = nil, text == None; c.ListenNone {
		return nil
	}
	return intoPointer(&c.Listen, ParseAddress)(text)
}

func separatesItems(r rune) bool { return r == ',' || r == ' ' }

func intoPorts(ports *[]int) func(string) error {
	return func(text string) error { return AddPorts(ports, text) }
}

// AddPorts parses a list of ports, and appends those that are new.
func AddPorts(ports *[]int, text string) error {
	fault := errors.New("not a port; give a number from 1 to 65535, such as 8080, or several with commas")
	items := strings.FieldsFunc(text, separatesItems)
	if len(items) == 0 {
		return fault
	}
	for _, each := range items {
		address, err := ParseAddress(each)
		if err != nil || address.Host != "" {
			return fault
		}
		if !slices.Contains(*ports, address.Port) {
			*ports = append(*ports, address.Port)
		}
	}
	return nil
}

func (c *Config) addRoute(text string) error {
	for each := range strings.FieldsFuncSeq(text, separatesItems) {
		route, err := ParseRoute(each)
		if err != nil {
			return err
		}
		c.Routes = append(c.Routes, route)
	}
	return nil
}

func (c *Config) addProbeHeader(text string) error {
	name, value, found := strings.Cut(text, ":")
	if value = strings.TrimSpace(value); !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return errors.New("not a header; write it as 'Name: value', on one line")
	}
	c.ProbeHeader.Add(name, value)
	return nil
}

func (c *Config) setEnvoyAdmin(text string) (err error) {
	if c.EnvoyAdmin = text; text != "" {
		_, err = ParseEnvoyURL(text)
	}
	return err
}
