package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const reinject = "Run shutdownproxy inject --remove, and then inject again."

func hasHook(c manifest.Container) bool { return c.PreStopWorks() || c.PreStopSleep() > 0 }

var hookURL = lazy.Regexp(`:\S+(` + config.AppHookPath + `|` + config.HoldPath + `)`)

// checkSomeDrain is for a pod without shutdownproxy.
func (k *checker) checkSomeDrain() {
	if len(k.servicePorts) == 0 {
		return
	}
	if !slices.ContainsFunc(k.Containers(), hasHook) {
		k.report("no-drain", k.At(k.servicePorts[0].Owner.Value, k.Spec.Get("containers")),
			fmt.Sprintf("%s sends traffic here, and nothing keeps a stopping pod serving until that traffic has moved", k.servicePorts[0].Service),
			"Run shutdownproxy inject on it, or at least give each container a preStop sleep.")
		return
	}
	for _, c := range slices.DeleteFunc(k.RegularContainers(), hasHook) {
		const remedy = "Run shutdownproxy inject, or give it a preStop sleep as long as the others'."
		if slices.ContainsFunc(k.servicePorts, func(port manifest.ServicePort) bool { return port.Owner.Is(c) }) {
			k.report("no-drain", k.At(c.Value), fmt.Sprintf("%s serves a Service and has no preStop hook, so it stops while traffic still comes", c), remedy)
		} else {
			k.notes = append(k.notes, Finding{k.At(c.Value), "no-drain", fmt.Sprintf("%s stops at once, while the others go on serving; any request that needs it fails", c), remedy})
		}
	}
}

// callsSidecar reports whether the container's hook waits for the drain. A command can call it too, with curl or wget.
func (k *checker) callsSidecar(c manifest.Container) bool {
	h, _ := c.PreStop()
	command := strings.Join(manifest.Texts(c.Get("lifecycle", "preStop", "exec", "command")), " ")
	return h.IsHook() && !k.isStranger(c, h) || hookURL().MatchString(command)
}

// checkAllAreHeld finds the containers that stop during the drain, while the others go on serving without them.
func (k *checker) checkAllAreHeld() {
	// Knative sets every container's hook itself, and the kubelet stops native sidecars last.
	if k.Knative {
		return
	}
	program := k.program
	others := slices.DeleteFunc(k.RegularContainers(), program.Container.Is)
	someAreHeld := program.Wrapper || slices.ContainsFunc(others, k.callsSidecar)
	if !someAreHeld && (program.Flags.Config.AppUnheld || program.Flags.Has("app-unheld") && !program.Flags.Get("app-unheld").Known) {
		return
	}
	for _, c := range slices.DeleteFunc(others, k.callsSidecar) {
		outlastsDrain := someAreHeld && c.PreStopSleep() > 0 && c.PreStopSleep() >= program.DrainLimit
		// A wrapper is the form for hooks that have to stay.
		if outlastsDrain || program.Wrapper && c.PreStopWorks() {
			continue
		}
		cause := fmt.Sprintf("%s has no preStop hook that waits for the drain, so it gets its stop signal before the drain is over", c)
		if someAreHeld {
			cause += "; the pod is only partly held, and any request that needs this container fails"
		}
		k.report("hook-missing", k.At(c.Get("lifecycle", "preStop"), c.Value), cause, k.howToHold(c))
	}
	callsHold := func(c manifest.Container) bool { _, held, _ := c.Hold(); return held }
	if !program.Wrapper && !hasHook(program.Container) && slices.ContainsFunc(k.RegularContainers(), callsHold) {
		k.report("hook-missing", k.At(program.Container.Value), "the sidecar has no preStop hook of its own, so every stop is taken for a restart and nothing is held",
			fmt.Sprintf("Give it lifecycle.preStop.httpGet with path %s, port %d and the %s header.", config.HookPath, program.Admin, config.TokenHeader))
	}
}

func (k *checker) howToHold(c manifest.Container) string {
	switch {
	case k.Record().Exists():
		return reinject
	case k.program.Wrapper:
		return fmt.Sprintf("Make it a native sidecar, or give it a preStop sleep of %g s.", k.program.DrainLimit.Seconds())
	}
	return fmt.Sprintf("Give it lifecycle.preStop.httpGet with path %s, port %d and the %s header, in place of any sleep.",
		config.Hold{Container: c.Name()}.Target(), k.program.Admin, config.TokenHeader)
}
