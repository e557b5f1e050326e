package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
)

// Error is a reason why shutdownproxy will not start.
type Error struct {
	// Flags are those on which it depends, the one at fault first.
	Flags []string
	// Source is the flag or variable that Err is about, unless Err names it.
	Source string
	// Err may be a [*Collision], a [*drain.FitError] or [ErrNoToken].
	Err error
}

func (e *Error) Error() string { return strings.TrimPrefix(e.Source+": "+e.Err.Error(), ": ") }
func (e *Error) Unwrap() error { return e.Err }

// ErrNoToken is the fault of a sidecar whose hooks nothing guards.
var ErrNoToken = errors.New("any pod could call the preStop hooks; set --hook-token to a random string and send it from each hook " +
	"as the header " + TokenHeader + ", or set --hook-token none to leave them open")

// Socket is an address, and the flag that gives it.
type Socket struct {
	Flag string
	Address
}

// Collision is a second use of one of shutdownproxy's own ports.
type Collision struct {
	Own, Other Socket
	// Upstream means that Other is the app's.
	Upstream bool
}

func (c *Collision) Error() string {
	if c.Upstream {
		return fmt.Sprintf("--%s %v and --%s %v are the same port, so shutdownproxy would connect to itself; give the app a port of its own", c.Own.Flag, c.Own, c.Other.Flag, c.Other)
	}
	return fmt.Sprintf("--%s %v and --%s %v are the same port; give each its own", c.Other.Flag, c.Other, c.Own.Flag, c.Own)
}

// Plan is a Config with its defaults filled in.
type Plan struct {
	*Config
	Budget drain.Budget
	// Ports are the routes to relay, the main one first.
	Ports []Route
	// App is the main upstream, if there is one.
	App                           *Address
	LivenessProbe, ReadinessProbe *health.Probe
	StallAfter                    time.Duration

	faults []*Error
}

// Resolve returns every contradiction too. A plan that has any must not be run.
func (c *Config) Resolve(getenv func(string) string) (*Plan, []*Error) {
	p := &Plan{Config: c}
	c.Timing.Knative = c.Platform == "knative" || c.Platform == "auto" && getenv("K_SERVICE") != "" && getenv("K_REVISION") != ""
	p.planPorts(getenv("PORT"))
	p.checkCollisions()
	p.checkCapture()
	p.checkWatch()
	p.planProbes()
	p.planStalls()
	if p.Sidecar && p.HookToken == "" && !p.Timing.Knative {
		p.refuse(ErrNoToken, "hook-token")
	}
	p.planBudget()
	return p, p.faults
}

func (p *Plan) refuse(err error, flags ...string) {
	p.faults = append(p.faults, &Error{Flags: flags, Err: err})
}

func (p *Plan) planPorts(portVariable string) {
	p.App = p.Upstream
	switch {
	case p.EnvoyAdmin != "" && (p.Listen != nil || len(p.Routes) > 0):
		p.refuse(errors.New("--envoy-admin leaves the relaying to Envoy; remove --listen and --route"), "envoy-admin")
	case p.ListenNone && len(p.Routes) > 0:
		p.refuse(errors.New("--route adds a port to the relay, which --listen none turns off; give that port as --listen and --upstream"), "route")
	}
	if p.EnvoyAdmin != "" || p.ListenNone || len(p.Capture) > 0 || len(p.Watch) > 0 && p.Listen == nil && p.Upstream == nil && len(p.Routes) == 0 {
		return
	}
	listen := cmp.Or(p.Listen, &Address{Port: DefaultListenPort})
	if p.Listen == nil && portVariable != "" {
		var err error
		if *listen, err = ParseAddress(portVariable); err != nil {
			p.refuse(fmt.Errorf("PORT %q is not a port; correct it, or set --listen", portVariable), "listen")
		}
	}
	p.App = cmp.Or(p.Upstream, &Address{Port: DefaultUpstreamPort})
	p.Ports = append([]Route{{Listen: *listen, Upstream: *p.App, TCP: p.Protocol == "tcp"}}, p.Routes...)
	for i := range p.Ports {
		p.Ports[i].Upstream = p.pinIfShared(p.Ports[i].Upstream)
	}
	p.App = &p.Ports[0].Upstream
}

// pinIfShared fixes an app's host to loopback if shutdownproxy listens on the same port number, as with
// --listen POD_IP:8080 --upstream 8080. A search of the local addresses could otherwise find shutdownproxy itself.
func (p *Plan) pinIfShared(app Address) Address {
	if app.Host == "" && (app.Port == p.Admin.Port || slices.ContainsFunc(p.Ports, func(r Route) bool { return r.Listen.Port == app.Port })) {
		app.Host = Loopback
	}
	return app
}

// flagOf names the flag that gave a relayed port: main for the first one, and --route for the others.
func flagOf(port int, main string) string {
	if port == 0 {
		return main
	}
	return "route"
}

// own returns where this process listens on an address, looking at the admin port and the first n ports.
func (p *Plan) own(address Address, n int) (Socket, bool) {
	for i, port := range p.Ports[:n] {
		if port.Listen.Overlaps(address) {
			return Socket{flagOf(i, "listen"), port.Listen}, true
		}
	}
	return Socket{"admin", p.Admin}, p.Admin.Overlaps(address)
}

func (p *Plan) checkCollisions() {
	check := func(other Socket, n int, upstream bool) {
		if own, taken := p.own(other.Address, n); taken {
			p.refuse(&Collision{own, other, upstream}, other.Flag, own.Flag)
		}
	}
	for i, port := range p.Ports {
		check(Socket{flagOf(i, "listen"), port.Listen}, i, false)
		check(Socket{flagOf(i, "upstream"), port.Upstream}, len(p.Ports), true)
	}
}

func (p *Plan) checkWatch() {
	if len(p.Watch) > 0 && p.EnvoyAdmin != "" {
		p.refuse(errors.New("--envoy-admin reads the traffic from Envoy; remove --watch"), "watch", "envoy-admin")
	}
	for _, watched := range p.Watch {
		if watched == p.Admin.Port {
			p.refuse(fmt.Errorf("--watch %d is the admin port; give the app's port, or move --admin", watched), "watch", "admin")
		}
		for i, port := range p.Ports {
			if watched == port.Listen.Port || (Address{Port: watched}).Overlaps(port.Upstream) {
				p.refuse(fmt.Errorf("--watch %d is relayed too (%v to %v); remove it from --watch, or give --listen none", watched, port.Listen, port.Upstream),
					"watch", flagOf(i, "listen"), flagOf(i, "upstream"))
			}
		}
	}
}

func (p *Plan) planProbes() {
	settings := health.ProbeOptions{Header: p.ProbeHeader, FromPod: p.Source == SourcePod}
	readiness := p.Readiness
	if p.App != nil {
		settings.Upstream = p.App.String()
		readiness = cmp.Or(readiness, "tcp://"+settings.Upstream)
	} else if len(p.Capture) > 0 {
		settings.Upstream = Address{Port: p.Capture[0]}.String()
	}
	for _, port := range p.Ports {
		if p.ProxyProtocol {
			settings.ProxyHeaderFor = append(settings.ProxyHeaderFor, port.Upstream.String())
		}
	}
	p.LivenessProbe, p.ReadinessProbe = p.newProbe("liveness", p.Liveness, settings), p.newProbe("readiness", readiness, settings)
}

func (p *Plan) newProbe(flag, target string, settings health.ProbeOptions) *health.Probe {
	if target == "" {
		return nil
	}
	if app, u := hostless(target); u != nil {
		u.Host = p.pinIfShared(app).String()
		target = u.String()
	}
	probe, err := health.NewProbe(target, settings)
	switch {
	case err != nil && strings.HasPrefix(target, "/"):
		p.refuse(fmt.Errorf("--%s: %w", flag, err), flag, "upstream")
	case err != nil:
		p.refuse(fmt.Errorf("--%s: %w", flag, err), flag)
	// The upstream's own address has already been checked for collisions.
	case probe.Address() != settings.Upstream:
		address, _ := ParseAddress(probe.Address()) // at worst port 0, which is nobody's
		if own, taken := p.own(address, len(p.Ports)); taken {
			p.refuse(fmt.Errorf("--%s would probe shutdownproxy's own --%s %v; point it at the app's port", flag, own.Flag, own), flag, own.Flag)
		}
	}
	return probe
}

// hostless returns the address of a probe's URL that gives a port alone, and that URL; otherwise the URL is nil.
func hostless(target string) (Address, *url.URL) {
	if u, err := url.Parse(target); err == nil && strings.HasPrefix(u.Host, ":") {
		if app, err := ParseAddress(u.Host); err == nil {
			return app, u
		}
	}
	return Address{}, nil
}

func (p *Plan) planStalls() {
	if p.StallTimeout != nil {
		p.StallAfter = *p.StallTimeout
	} else if p.Liveness != "" {
		p.StallAfter = DefaultStallTimeout
	}
	switch {
	case !p.Watchdog:
	case p.Liveness == "":
		p.refuse(errors.New("--watchdog has nothing to judge the app by; set --liveness"), "watchdog", "liveness")
	case p.StallAfter == 0:
		p.refuse(errors.New("--watchdog acts on stalls, which --stall-timeout 0 turns off; remove one of them"), "watchdog", "stall-timeout")
	case p.Sidecar && p.AppContainer == "":
		p.refuse(errors.New("--watchdog in a sidecar has to find the app to kill it; set --app-container and the pod's shareProcessNamespace, as inject --supervise does"), "watchdog", "app-container")
	}
}

func (p *Plan) planBudget() {
	timing := p.Timing
	// Nothing is routed to a queue worker.
	if !p.Sidecar && p.ListenNone && p.EnvoyAdmin == "" && len(p.Capture)+len(p.Watch) == 0 && timing.MinWait == nil {
		timing.MinWait = new(time.Duration(0))
	}
	var err error
	if p.Budget, err = drain.NewBudget(timing); err != nil {
		p.refuse(err, "grace")
	}
}

// PresenceAddress is a port that is open for as long as the app is there, or "".
func (p *Plan) PresenceAddress() string {
	if p.App != nil {
		return p.App.String()
	}
	if app, u := hostless(cmp.Or(p.Readiness, p.Liveness)); u != nil {
		return p.pinIfShared(app).String()
	}
	if probe := cmp.Or(p.ReadinessProbe, p.LivenessProbe); probe != nil {
		return probe.Address()
	}
	return ""
}
