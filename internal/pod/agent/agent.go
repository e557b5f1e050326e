// Package agent builds a wrapper or a sidecar from a config, and runs it.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/admin"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/logging"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/metrics"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const (
	// How long a sidecar's requests wait for its app to come back. The kubelet's first restart is immediate.
	restartWait = 10 * time.Second
	// Requests allocate nothing, so collections are rare and can afford to keep the heap tight.
	// Setting it also keeps a GOGC that is meant for the app from applying here.
	gcPercent = 25
	// One processor is for the relay's loop and one for the rest. Each further one costs memory, and a node may have hundreds.
	mostProcessors = 2

	exitFailed, exitNotStarted = 1, 2
)

var relaySources = map[string]proxy.Source{config.SourceAuto: proxy.ByClient, config.SourceLoopback: proxy.FromLoopback, config.SourcePod: proxy.FromPod}

// agent is what a wrapper and a sidecar share: everything but the app.
type agent struct {
	*config.Plan
	version   string
	caught    <-chan os.Signal
	log       *zap.Logger
	adminPort net.Listener
	relay     *proxy.Relay
	captured  *captured
	traffic   interface {
		drain.Traffic
		Run(context.Context)
	}
	watches
	// wakeUps end the long wait of an idle lifecycle.
	wakeUps   chan struct{}
	monitor   *health.Monitor
	lifecycle *drain.Lifecycle
	metrics   *metrics.Metrics
	announcer *announcer
}

// app is a supervised program.
type app interface {
	drain.App
	Activity() (health.Activity, bool)
}

// Run runs a sidecar, or a wrapper of command, until its shutdown is over, and returns the exit code.
// It takes the ports first, so that every mistake shows before an app is started.
func Run(ctx context.Context, c *config.Config, command []string, version string) (int, error) {
	a, err := newAgent(c, version)
	switch {
	case err != nil:
		return exitNotStarted, err
	case c.Sidecar:
		return a.runSidecar(ctx)
	default:
		return a.runChild(ctx, command)
	}
}

func newAgent(c *config.Config, version string) (*agent, error) {
	unknown, err := c.ReadEnvironment(os.Environ())
	if err != nil {
		return nil, err
	}
	plan, faults := c.Resolve(os.Getenv)
	if len(faults) > 0 {
		return nil, faults[0]
	}
	debug.SetGCPercent(gcPercent)
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), mostProcessors))
	a := &agent{Plan: plan, version: version, caught: catchSignals(), log: newLogger(c.LogFormat), wakeUps: make(chan struct{}, 1)}
	if err := a.openTraffic(); err != nil {
		return nil, err
	}
	if a.adminPort, err = net.Listen("tcp", c.Admin.String()); err != nil {
		return nil, explainPort(fmt.Errorf("cannot listen on %v: %w", c.Admin, errors.Unwrap(err)), "--admin")
	}
	a.allTraffic = a.combineTraffic()
	if len(unknown) > 0 {
		a.log.Warn("ignoring variables that name no flag of this command", zap.Strings("variables", unknown))
	}
	return a, nil
}

func newLogger(format logging.Format) *zap.Logger {
	if format == "" && term.IsTerminal(syscall.Stderr) {
		format = logging.Text
	}
	return logging.New(os.Stderr, format)
}

func (a *agent) openTraffic() (err error) {
	if a.EnvoyAdmin != "" {
		a.traffic, err = envoy.New(a.EnvoyAdmin, a.Budget, a.Timing.UnreadyDelay, a.log)
		return err
	}
	if len(a.Ports)+len(a.Capture) == 0 {
		return nil
	}
	settings := proxy.Config{
		Capture: a.Capture, UpstreamIdle: a.UpstreamIdle, ForwardedFor: a.ForwardedFor, ProxyProtocol: a.ProxyProtocol, UnreadyDelay: a.Timing.UnreadyDelay, Quiet: a.Timing.Quiet,
		EnvoyHealthHeader: a.EnvoyHealthHeader, Source: relaySources[a.Source], Dialled: a.own.DialledAs, OnActivity: a.wake, Log: a.log,
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		settings.MemoryLimit, settings.AppSharesMemory = int(min(limit, math.MaxInt)), !a.Sidecar
	}
	// A wrapper shares its CPU limit with the app, so being throttled would not show that the relay is what is short.
	if a.Sidecar {
		settings.RestartWait, settings.Throttled = restartWait, timesThrottled
	}
	for _, port := range a.Ports {
		settings.Routes = append(settings.Routes, proxy.Route{Listen: port.Listen.String(), Upstream: port.Upstream.String(), TCP: port.TCP})
	}
	answer := func(probe *health.Probe, passes func() bool) {
		if probe != nil && probe.Path() != "" {
			address, _ := config.ParseAddress(probe.Address())
			settings.Probes = append(settings.Probes, proxy.Probe{Path: probe.Path(), Port: address.Port, Passes: passes})
		}
	}
	// Readiness comes first: a balancer that checks a path which is both must see it fail.
	answer(a.ReadinessProbe, func() bool { return a.monitor.Ready() })
	answer(a.LivenessProbe, func() bool { return a.monitor.Live() })
	switch a.relay, err = proxy.New(settings); {
	case err != nil && len(a.Capture) > 0:
		return fmt.Errorf("%w; --capture needs that port, so stop what is using it, or give --watch in place of --capture", err)
	case err != nil:
		return explainPort(err, "--listen or --route")
	case len(a.Capture) > 0:
		a.captured = &captured{Relay: a.relay, ports: a.Capture, log: a.log, started: time.Now()}
		a.traffic = a.captured
	default:
		a.traffic = a.relay
	}
	return nil
}

func explainPort(err error, flag string) error {
	fix := "give %s an address of this host"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		fix = "stop what is using that port, or change %s"
	case errors.Is(err, syscall.EACCES):
		fix = "give %s a port above 1023, or the container NET_BIND_SERVICE"
	}
	return fmt.Errorf("%w; %s", err, fmt.Sprintf(fix, flag))
}

// supervise builds the parts that need the app.
func (a *agent) supervise(app app) {
	a.monitor = health.NewMonitor(health.Config{
		Liveness: a.LivenessProbe, Readiness: a.ReadinessProbe, Period: a.ProbePeriod, LivenessPeriod: a.LivenessPeriod, Timeout: a.ProbeTimeout,
		UnreadyDelay: a.Timing.UnreadyDelay, StallTimeout: a.StallAfter, WarmUp: a.WatchdogDelay, Activity: app.Activity, Dialled: a.own.Dialled, OnFailure: a.wake, Log: a.log,
	})
	a.announcer = &announcer{log: a.log, notify: a.Notify, terminationLog: &terminationLog{path: a.TerminationLog}, fallbackToLogs: a.FallbackToLogs, budget: a.Budget}
	settings := drain.Config{
		Budget: a.Budget, Pod: podName(), Sidecar: a.Sidecar, AppUnheld: a.AppUnheld, SharedHook: a.EnvoyAdmin != "", Watchdog: a.Watchdog,
		Traffic: a.allTraffic, App: app, Health: a.monitor, IdlePoll: a.idlePoll(), Wake: a.wakeUps, PodStays: a.podStays(), Log: a.log,
		OnBegin: a.announcer.begin,
		OnReport: func(report drain.Report) {
			if !report.AfterDeadline {
				a.metrics.CountShutdown(report.Outcome)
			}
			a.announcer.report(report)
		},
	}
	a.lifecycle = drain.New(settings)
	a.metrics = metrics.New(metrics.Sources{
		Version: a.version, Budget: a.Budget, Status: a.status, Live: a.live, Ready: a.ready, Relay: a.relay,
	})
}

// podName prefers the downward API: the host name is the node's under hostNetwork, and is cut to 63 characters.
func podName() string {
	// The longest name of a Kubernetes object.
	const longest = 253
	host, _ := os.Hostname()
	name := cmp.Or(os.Getenv("POD_NAME"), os.Getenv("MY_POD_NAME"), host)
	return name[:min(len(name), longest)]
}

// serve runs everything, and the given tasks beside it, until the lifecycle has ended.
func (a *agent) serve(ctx context.Context, tasks ...func(context.Context)) (int, error) {
	a.logStart()
	routes := admin.Config{
		Live: a.live, Ready: a.ready, Stuck: a.stuck, Status: a.status, Metrics: a.metrics.Handler(), Log: a.log,
		Hooks: admin.Hooks{Token: a.HookToken, Count: a.metrics.CountHook, Holds: admin.NewHolds()},
	}
	if a.Sidecar {
		routes.Hooks.Terminate, routes.Hooks.ExpectSignal = a.lifecycle.Terminate, a.lifecycle.ExpectSignal
	}
	tasks = append(tasks, a.monitor.Run)

	// A failure begins a shutdown, which needs the other tasks, so only the lifecycle's end cancels them.
	ctx, cancel := context.WithCancel(ctx)
	var group errgroup.Group
	for _, task := range tasks {
		group.Go(func() error { task(ctx); return nil })
	}
	var relaying sync.WaitGroup
	if a.traffic != nil {
		relaying.Go(func() { a.traffic.Run(ctx) })
	}
	group.Go(func() error {
		err := admin.Serve(ctx, a.adminPort, routes)
		if err != nil {
			a.log.Error("the admin port has failed, and the probes depend on it; shutting down", zap.Error(err))
			a.lifecycle.Terminate(drain.TriggerSignal)
		}
		return err
	})
	a.lifecycle.Run(ctx)
	a.stopWatches()
	// Probes are still answered while a slow reader of the log is waited for.
	a.announcer.finish()
	routes.Hooks.Holds.Wait()
	cancel()
	// A relay that is stuck must not keep the process.
	awaitGroup(&relaying, exitTime)
	if err := group.Wait(); err != nil {
		return exitFailed, fmt.Errorf("the admin port failed: %w", err)
	}
	return 0, nil
}

func (a *agent) logStart() {
	a.log.Info("starting", zap.String("version", a.version), zap.Stringer("admin", a.Admin), zap.Bool("knative", a.Timing.Knative),
		zap.Duration("grace", a.Budget.Grace), zap.Bool("grace_assumed", a.Budget.GraceAssumed), zap.Duration("min_wait", a.Budget.MinWait),
		zap.Duration("drain_limit", a.Budget.DrainLimit), zap.Duration("stall_timeout", a.StallAfter))
	for _, port := range a.Ports {
		if port.TCP && a.ForwardedFor {
			a.log.Warn("--forwarded-for cannot be honoured on a TCP route; use --proxy-protocol", zap.Stringer("listen", port.Listen))
		}
	}
}
