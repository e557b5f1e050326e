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

// New returns the defaults of run or sidecar. A flag is a field above, a line here and a row of docs/flags.md.
func New(sidecar bool) *Config {
	c := &Config{Sidecar: sidecar, ProbeHeader: http.Header{}}
	c.add("listen", "ADDRESS", "", "traffic port, or none (default :$PORT, else :8080)", c.setListen)
	c.add("upstream", "ADDRESS", "", "the app's address; a child gets its port as PORT (default 8081, on any local address)", intoPointer(&c.Upstream, addressOn("")))
	c.words("protocol", "auto", "auto, or tcp for protocols in which the server speaks first", &c.Protocol, "auto", "tcp")
	c.addList("route", "ROUTE", "a further port, as LISTEN=UPSTREAM[/tcp]; repeatable", c.addRoute)
	c.addList("capture", "PORT", "relay a port that has not moved, behind the rules of the capture command; repeatable", intoPorts(&c.Capture))
	c.addList("watch", "PORT", "drain a port that the app itself serves; alone it implies --listen none; repeatable", intoPorts(&c.Watch))
	c.add("admin", "ADDRESS", fmt.Sprint(":", DefaultAdminPort), "port for probes, hooks, status and metrics", into(&c.Admin, addressOn("")))
	if sidecar {
		c.add("hook-token", "TOKEN", "", "what hooks must send as "+TokenHeader+"; none lets any client drain the pod", into(&c.HookToken, parseToken)).Secret = true
		c.add("app-container", "NAME", "", "the app's container, so that it can be killed; needs shareProcessNamespace", into(&c.AppContainer, verbatim))
		c.toggle("app-unheld", "no other container calls a hook of ours, so stay until the app has gone", &c.AppUnheld)
	}

	c.add("grace", "DURATION", "", "the pod's terminationGracePeriodSeconds (assumed to be "+drain.DefaultGrace.String()+"; on Knative, 270s)", intoPointer(&c.Timing.Grace, Duration))
	c.add("min-wait", "DURATION", "", "shortest drain: how long routing may lag on an idle pod (default "+drain.DefaultMinWait.String()+")", intoPointer(&c.Timing.MinWait, Duration))
	c.add("max-wait", "DURATION", "", "longest drain (default: what the grace period allows)", intoPointer(&c.Timing.MaxWait, Duration))
	c.add("quiet", "DURATION", "auto", "silence that means traffic has stopped; auto follows the traffic, from 1s to 10s", into(&c.Timing.Quiet, parseQuiet))
	c.add("unready-delay", "DURATION", "0s", "keep reporting the app's own readiness this long into the drain", into(&c.Timing.UnreadyDelay, Duration))
	c.add("stream-grace", "DURATION", "", "end streams this long into the drain (default: leave them to the app)", intoPointer(&c.Timing.StreamGrace, Duration))
	c.add("stream-spread", "DURATION", "", "time over which streams are then ended (default 5s)", intoPointer(&c.Timing.StreamSpread, Duration))
	c.add("stop-timeout", "DURATION", "", "least time kept for the app's own clean-up (default "+drain.DefaultStopTimeout.String()+")", intoPointer(&c.Timing.StopTimeout, Duration))

	c.add("liveness", "PROBE", "", "/path on the upstream, or an http://, https://, tcp:// or grpc:// URL", into(&c.Liveness, verbatim)).Secret = true
	c.add("readiness", "PROBE", "", "likewise (default: a TCP connect to the upstream)", into(&c.Readiness, verbatim)).Secret = true
	c.add("probe-period", "DURATION", "1s", "time between probes of a serving app", into(&c.ProbePeriod, positiveDuration))
	c.add("liveness-period", "DURATION", "", "time between liveness probes (default: --probe-period)", into(&c.LivenessPeriod, positiveDuration))
	c.add("probe-timeout", "DURATION", "1s", "time that a probe may take", into(&c.ProbeTimeout, positiveDuration))
	c.addList("probe-header", "HEADER", "'Name: value' to send with HTTP probes; repeatable", c.addProbeHeader).Secret = true
	c.add("stall-timeout", "DURATION", "", "kill an app that shows no life for this long; 0 never does (default 60s, with --liveness)", intoPointer(&c.StallTimeout, Duration))
	c.toggle("watchdog", "act on a stall at any time, not only during termination", &c.Watchdog)
	c.add("stop-signal", "SIGNAL", "", "signal that stops the app (default: the one received)", into(&c.StopSignal, StopSignal))
	c.add("dump-signal", "SIGNAL", "", "signal sent first to a stalled app; QUIT makes Go and the JVM print their stacks", into(&c.DumpSignal, Signal))

	c.add("upstream-idle", "DURATION", defaultUpstreamIdle.String(), "close an idle HTTP/1 connection to the app after this long; 0 keeps it", into(&c.UpstreamIdle, Duration))
	c.words("source", SourceAuto, "where connections to the app come from: loopback, pod (its own address), or auto: loopback only for a client on loopback", &c.Source, SourceAuto, SourceLoopback, SourcePod)
	c.toggle("forwarded-for", "add the client's address to X-Forwarded-For", &c.ForwardedFor)
	c.toggle("proxy-protocol", "start each connection to the app with a PROXY header", &c.ProxyProtocol)
	c.add("envoy-admin", "URL", "", "drain the pod's own Envoy through its admin port, and relay nothing", c.setEnvoyAdmin).Secret = true
	c.toggle("envoy-health-header", "put x-envoy-immediate-health-check-fail on HTTP/1 responses while draining", &c.EnvoyHealthHeader)
	c.words("platform", "auto", "kubernetes, knative, or auto: knative if K_SERVICE and K_REVISION are set", &c.Platform, "auto", "kubernetes", "knative")
	c.add("notify", "URL", "", "gets one POST of the status when termination begins", into(&c.Notify, parseHTTPURL)).Secret = true
	c.words("log-format", "", "json or text (default: text on a terminal)", (*string)(&c.LogFormat), string(logging.JSON), string(logging.Text))
	c.add("termination-log", "FILE", "/dev/termination-log", "gets the report too, if it exists: the container's terminationMessagePath", into(&c.TerminationLog, verbatim))
	if !sidecar {
		c.toggle("keep-port", "leave the app's PORT as it is", &c.KeepPort)
		c.toggle("fallback-to-logs", "write no termination message when the app crashes, so that the kubelet takes its last log lines", &c.FallbackToLogs)
	}
	return c
}

func (c *Config) setListen(text string) error {
	if c.Listen, c.ListenNone = nil, text == None; c.ListenNone {
		return nil
	}
	return intoPointer(&c.Listen, addressOn(""))(text)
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
		address, err := ParseAddress(each, "")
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
