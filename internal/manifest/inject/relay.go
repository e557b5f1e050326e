package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	// firstOpenPort is the lowest that a process may listen on without privileges.
	firstOpenPort = 1024
	// mostRelays bounds the ports that move. Any others are watched.
	mostRelays = 32

	orMoveTheApp = "Or, if a variable sets the app's port, move the app: --app-port-env NAME. Without --drain relay, no port has to move."
)

// relay is a port that moves, so that shutdownproxy can be in front of it with no privilege.
type relay struct {
	// Port is the app's, as the pod was written. Either the relay or the app keeps that number.
	Port, Listen, Upstream int
	ServerFirst            bool
}

func (r relay) movesApp() bool { return r.Listen == r.Port }

// relayOf returns the relay of one of the app's ports. One that has none stays where it is.
func (pl plan) relayOf(port int) (relay, bool) {
	if i := slices.IndexFunc(pl.Relays, func(r relay) bool { return r.Port == port }); i >= 0 {
		return pl.Relays[i], true
	}
	return relay{Port: port, Upstream: port}, false
}

var (
	// In these protocols the client waits for a greeting, so detection would wait for ever.
	serverFirstPorts = []int{21, 22, 23, 25, 110, 143, 587, 3306, 4222, 5900}
	serverFirstWords = lazy.Regexp(`(^|-)(ftp|sftp|ssh|telnet|smtp|submission|pop3|imap|mysql|mariadb|nats|vnc)($|-)`)
)

// planRelays moves the app's traffic ports, and returns the rest. Old and new pods share
// the Service during a rollout, so each targetPort must go on reaching both.
func (p *planner) planRelays(covered []*port, used usedPorts) (rest []*port, err error) {
	traffic, rest := p.trafficPorts(covered)
	vacated, err := p.portToVacate(traffic)
	if err != nil {
		return nil, err
	}
	for _, port := range traffic {
		r := relay{port.number, port.number, port.number, slices.Contains(serverFirstPorts, port.number) || slices.ContainsFunc(port.words, serverFirstWords().MatchString)}
		if port.number == vacated {
			r.Upstream, err = used.take(config.DefaultAdminPort), p.checkAppCanMove(port.number)
			// The port that a variable sets is the app's main one.
			p.plan.Relays = slices.Insert(p.plan.Relays, 0, r)
		} else if err = p.checkNameCanMove(port.number); err != nil && vacated != 0 && len(p.options.Ports) == 0 {
			rest, err = append(rest, port), nil
		} else {
			r.Listen = used.take(config.DefaultAdminPort)
			p.plan.Relays, err = append(p.plan.Relays, r), cmp.Or(err, p.checkPolicies(r))
		}
		if err != nil {
			return nil, err
		}
	}
	p.plan.AppPortEnv = p.options.AppPortEnv
	for i, r := range p.plan.Relays {
		p.writeRoute(r, i == 0)
	}
	return rest, nil
}

// trafficPorts picks those that were asked for, or else the app's that Services use, or else all of the app's.
func (p *planner) trafficPorts(covered []*port) (traffic, rest []*port) {
	for _, port := range covered {
		isApps := port.owner.Value == nil || port.owner.Is(p.app)
		if len(traffic) < mostRelays && (len(p.options.Ports) > 0 || isApps && (port.targeted || len(p.servicePorts) == 0)) {
			traffic = append(traffic, port)
		} else {
			rest = append(rest, port)
		}
	}
	if number := p.app.Env(p.options.AppPortEnv).Get("value").IntOr(0); len(covered)+len(p.options.Ports) == 0 && isPort(number) {
		traffic = append(traffic, &port{number: number})
	}
	return traffic, rest
}

// portToVacate returns the port that --app-port-env moves the app away from; 0 without that flag or any port.
func (p *planner) portToVacate(traffic []*port) (int, error) {
	name := p.options.AppPortEnv
	if name == "" || p.w.Knative || len(traffic) == 0 {
		return 0, nil
	}
	numbers := mapped(traffic, func(port *port) int { return port.number })
	switch value := p.app.Env(name).Get("value"); {
	case slices.Contains(numbers, value.IntOr(0)):
		return value.IntOr(0), nil
	case value.Text() != "" && !strings.Contains(value.Text(), "$("):
		return 0, refuse(p.w.At(value), fmt.Sprintf("%s is %q, which is not the bare number of a port to relay %v", name, value.Text(), numbers),
			"Name the variable that holds just the port, or choose the port with --port.")
	case len(numbers) > 1 && len(p.options.Ports) == 0:
		return 0, refuse(p.w.At(p.app.Value), fmt.Sprintf("nothing shows which port %s sets; those to relay are %v", name, numbers),
			"Give that port as the first --port, and any others to relay after it.")
	case p.app.Env(name) == nil:
		p.note(p.app.Value, "%s does not declare %s; unless it reads that variable, it will collide with the relay on port %d", p.app, name, numbers[0])
	}
	return numbers[0], nil
}

func (p *planner) checkAppCanMove(number int) error {
	for _, port := range p.app.Get("ports").Items() {
		if !manifest.IsTCP(port) && port.Get("containerPort").IntOr(0) == number {
			return refuse(p.w.At(port), fmt.Sprintf("the app also takes %s on port %d, which would move with it and cannot be relayed", port.Get("protocol").Text(), number),
				"Let the Service find the TCP port by name, and leave out --app-port-env.")
		}
	}
	if hostNetwork := p.w.Spec.Get("hostNetwork"); hostNetwork.True() && number < firstOpenPort && !p.wraps() {
		return refuse(p.w.At(hostNetwork), fmt.Sprintf("an unprivileged sidecar cannot listen on the node's port %d", number), "Use --form wrapper, which has the app's own privileges.")
	}
	return nil
}

// checkNameCanMove refuses a port that clients find by its number.
func (p *planner) checkNameCanMove(number int) error {
	declared := p.app.Declared(number)
	name := declared.Get("name").Text()
	step := fmt.Sprintf("Set the Service's targetPort to %s, apply that, and inject again.", cmp.Or(name, "that name"))
	if name == "" {
		step = fmt.Sprintf("Give port %d of %s a name, and roll that out. %s", number, p.app, step)
	}
	i := slices.IndexFunc(p.servicePorts, func(target manifest.ServicePort) bool { return target.Number == number && !target.Named })
	switch hostNetwork := p.w.Spec.Get("hostNetwork"); {
	case p.w.Knative:
	case i >= 0:
		return refuse(p.servicePorts[i].Place(), fmt.Sprintf("this Service finds port %d of %s by number, and changing that would cut off the old pods in mid-rollout", number, p.w), step, orMoveTheApp)
	case hostNetwork.True():
		return refuse(p.w.At(hostNetwork), fmt.Sprintf("with hostNetwork, clients find port %d by number on the node", number), "Leave out --drain relay.", orMoveTheApp)
	case name == "":
		return refuse(p.w.At(declared, p.app.Value), fmt.Sprintf("port %d has no name, so clients can find it only by number", number), step, orMoveTheApp)
	}
	return nil
}

func (p *planner) checkPolicies(r relay) error {
	if at, found := p.w.PolicyAgainst(r.Port, r.Listen); found {
		return refuse(at, fmt.Sprintf("this policy names port %d of %s, and not the relay's port %d", r.Port, p.w, r.Listen),
			fmt.Sprintf("Name %d there too, and apply that first.", r.Listen), orMoveTheApp)
	}
	return nil
}

func (p *planner) writeRoute(r relay, main bool) {
	switch upstream := (config.Address{Port: r.Upstream}); {
	case main:
		p.flag("listen", config.Address{Port: r.Listen})
		if p.flag("upstream", upstream); r.ServerFirst {
			p.flag("protocol", "tcp")
		}
	case r.ServerFirst:
		p.flag("route", fmt.Sprintf("%d=%s/tcp", r.Listen, upstream))
	default:
		p.flag("route", fmt.Sprintf("%d=%s", r.Listen, upstream))
	}
}
