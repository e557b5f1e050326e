package rehearse

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	injectCommand = "shutdownproxy inject -f app.yaml --image IMAGE"
	// Capture puts the same relay in front of a port that has not moved, so it fits any app.
	captureCommand = injectCommand + " --capture init"
)

// best is the simplest form that lost nothing. If every form lost, it is the one that lost fewest.
func best(r *Result) Form {
	lossless := func(form Form) bool { return r.run(form).Lost == 0 }
	switch {
	// An app that ignores its signal serves until it is killed, which is no way to stop.
	case lossless(bare) && !r.run(bare).Killed:
		return bare
	// A watch is never weaker than a sleep. If it lost to clients that both leave connected, the sleep was lucky.
	case lossless(sleep) && (lossless(watch) || !lossless(relay) || !r.run(sleep).KeptSending):
		return sleep
	// A watch cannot move such clients, so they hold it to its limit and can lose a request then.
	case lossless(watch) && !r.run(watch).KeptSending:
		return watch
	}
	return slices.MinFunc([]Form{relay, watch, sleep, bare}, func(a, b Form) int { return r.run(a).Lost - r.run(b).Lost })
}

func (l Local) advise(r *Result) {
	r.Best, r.moment, r.milestone, r.milestoneAt = best(r), "deleted", "routing moves", l.Lag
	chosen, slept := r.run(r.Best), r.run(sleep)
	add := func(use, format string, values ...any) {
		r.Advice = append(r.Advice, Advice{fmt.Sprintf(format, values...), use})
	}
	if r.run(bare).Killed {
		r.Notes = append(r.Notes, fmt.Sprintf("The app did not stop on %s, and was killed after %v. If it stops on another signal, give --stop-signal.", l.signalName(), l.grace()))
	}
	switch {
	case chosen.Lost > 0:
		add("", "Every form lost something; %s lost fewest, %d. Its requests may outlast a grace period of %v, or fail for a cause of their own.", r.Best, chosen.Lost, l.grace())
		if r.Best == bare || r.Best == sleep {
			return
		}
		add(l.inject(r.Best), "To use the %s all the same:", r.Best)
	case r.Best == bare:
		add("", "This app lost nothing by itself, so it needs no hook while routing lags by at most %v.", l.Lag)
	case r.Best == sleep:
		add(l.sleepHook(), "A sleep is enough for this app, at this load and lag:")
	case r.Best == watch:
		add(l.inject(watch), "Use the watch. A sleep lost %d; the watch lost none, and stays out of the traffic's path:", slept.Lost)
	case slept.Lost == 0:
		add(l.inject(relay), "Use the relay. A sleep lost none, but by luck: it leaves clients connected until the app stops, and the watch lost %d that way:", r.run(watch).Lost)
	case r.run(watch).Lost == 0:
		add(l.inject(relay), "Use the relay. A sleep lost %d. The watch lost none, but it cannot tell clients to leave their connections, so it stayed for %.0fs:", slept.Lost, *r.run(watch).StayedSeconds)
	default:
		add(l.inject(relay), "Use the relay. A sleep lost %d and the watch %d; the relay lost none:", slept.Lost, r.run(watch).Lost)
	}
	switch {
	case r.Best == relay:
		r.Advice = append(r.Advice, l.wrapInRelay())
	case r.Best == watch && l.Port != 0:
		add(l.wrapper("--watch", strconv.Itoa(l.Port)), "Or wrap the app's command in its image:")
	case r.Best == watch:
		add(l.wrapper("--watch", "PORT"), "Or wrap the app's command in its image, with the app's port:")
	case chosen.KeptSending && r.run(relay).Lost == 0:
		add(l.inject(relay), "But clients were still using their old connections when the app stopped, so a request sent at that moment can be lost. The relay sends them away first:")
	}
}

func (l Local) sleepHook() string {
	hook := fmt.Sprintf("lifecycle: {preStop: {sleep: {seconds: %d}}}", l.wait()/time.Second)
	if l.grace() > drain.DefaultGrace {
		hook += fmt.Sprintf("  # and terminationGracePeriodSeconds: %d", l.grace()/time.Second)
	}
	return hook
}

// inject leaves out the grace period, which inject sets, and the stop signal, which the kubelet sends.
func (l Local) inject(form Form) string {
	command := captureCommand
	if form == watch {
		command = injectCommand + " --drain watch"
	}
	if flags := l.drainFlags(); len(flags) > 0 {
		command += " -- " + strings.Join(flags, " ")
	}
	return command
}

// wrapInRelay is for a cluster that allows no capture. There the relay and the app need a port each.
func (l Local) wrapInRelay() Advice {
	const lead = "That adds an init container with NET_ADMIN. Where that is not allowed, wrap the app's command in its image"
	switch {
	case l.Port != 0:
		listen := strconv.Itoa(config.DefaultListenPort)
		if l.Port == config.DefaultListenPort {
			listen = strconv.Itoa(config.DefaultUpstreamPort)
		}
		return Advice{lead + ", and make " + listen + " the Service's targetPort:", l.wrapper("--listen", listen, "--upstream", strconv.Itoa(l.Port))}
	case slices.ContainsFunc(l.Command, func(word string) bool { return strings.Contains(word, "{port}") }):
		return Advice{fmt.Sprintf("%s, with %d in place of {port}. Clients connect to %d:", lead, config.DefaultUpstreamPort, config.DefaultListenPort), l.wrapper()}
	default:
		return Advice{lead + ":", l.wrapper()}
	}
}

// wrapper does not repeat the app's command, whose arguments may be secret.
func (l Local) wrapper(source ...string) string {
	return strings.Join(slices.Concat([]string{"shutdownproxy run"}, source, l.runFlags(), []string{"-- COMMAND"}), " ")
}
