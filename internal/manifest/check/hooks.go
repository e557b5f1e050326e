package check

import (
	"fmt"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func (k *checker) checkHooks() {
	for _, c := range k.Containers() {
		h, ok := c.PreStop()
		// Knative sets every container's hook itself.
		if !ok || k.Knative || h.Kind != "httpGet" || !h.IsHook() || k.isStranger(c, h) {
			continue
		}
		if k.program.Wrapper {
			k.report("dangling", k.At(h.Value), fmt.Sprintf("the preStop of %s calls %s, which only a sidecar serves", c, h.Path()),
				"Delete the hook: a wrapper drains when it gets the stop signal.")
			continue
		}
		k.checkHookTarget(c, h)
		k.checkHookToken(c, h)
	}
}

// isStranger recognises a container's own route that happens to be called /prestop.
func (k *checker) isStranger(c manifest.Container, h manifest.Handler) bool {
	return h.Path() == config.HookPath && (c.Declared(h.Port) != nil || k.program.Flags.Config.AppUnheld) && h.Port != k.program.Admin && h.Header(config.TokenHeader) == nil &&
		(k.program.Wrapper || c.Value != k.program.Container.Value)
}

func (k *checker) checkHookTarget(c manifest.Container, h manifest.Handler) {
	if _, _, err := c.Hold(); err != nil {
		k.report("bad-flag", k.At(h.Get("path")), fmt.Sprintf("part of the preStop of %s is ignored: %v", c, err), "Correct the query.")
	}
	if c.Is(k.program.Container) != (h.Path() == config.HookPath) {
		k.report("hook-swapped", k.At(h.Get("path")), fmt.Sprintf("the preStop of %s calls %s, so shutdownproxy mistakes which container is stopping", c, h.Path()),
			fmt.Sprintf("%s is for the sidecar alone, and %s or %s for the other containers.", config.HookPath, config.HoldPath, config.AppHookPath))
	}
	at, remedy := k.At(h.Get("port"), h.Value), fmt.Sprintf("Give the admin port by number: port: %d.", k.program.Admin)
	switch {
	case h.Port == 0:
		k.report("hook-port", at, fmt.Sprintf("the preStop of %s uses the port name %q, which the kubelet looks up only in that container; the hook fails and nothing is held back", c, h.Get("port").Text()), remedy)
	case k.program.Admin != 0 && h.Port != k.program.Admin:
		k.report("hook-port", at, fmt.Sprintf("the preStop of %s calls port %d, and hooks are served only on the admin port", c, h.Port), remedy)
	case strings.EqualFold(h.Get("scheme").Text(), "HTTPS"):
		k.report("hook-port", k.At(h.Get("scheme")), fmt.Sprintf("the preStop of %s uses HTTPS, which the admin port does not speak", c), "Delete the scheme.")
	}
}

// checkHookToken never quotes a token, since its findings end up in CI logs.
func (k *checker) checkHookToken(c manifest.Container, h manifest.Handler) {
	token, sent := k.program.Flags.Get("hook-token"), h.Header(config.TokenHeader)
	token.Text = strings.TrimSpace(token.Text)
	const effect = "; the hook is refused, and the kubelet carries on without a word"
	switch {
	case token.Known && token.Text == "", !k.program.Flags.Has("hook-token"), token.Text == "none":
	case sent == nil:
		k.report("token", k.At(h.Value), fmt.Sprintf("the preStop of %s sends no %s header%s", c, config.TokenHeader, effect), "Add it to httpHeaders, with the value of --hook-token.")
	case strings.HasPrefix(sent.Text(), "$(") && sent.Text() != token.Text:
		k.report("token", k.At(sent), fmt.Sprintf("the preStop of %s sends a variable's name, since headers are not expanded%s", c, effect), "Write the token itself.")
	case token.Known && strings.TrimSpace(sent.Text()) != token.Text:
		k.report("token", k.At(sent), fmt.Sprintf("the preStop of %s sends a token other than --hook-token%s", c, effect),
			fmt.Sprintf("Copy the token from line %d.", k.flagAt("hook-token").Line))
	}
}

// planned returns the grace that shutdownproxy will plan for, and how to speak of it.
func (k *checker) planned() (grace time.Duration, said string, known bool) {
	timing := k.program.Flags.Config.Timing
	if given := timing.Grace; given != nil {
		return *given, fmt.Sprintf("--grace is %g s", given.Seconds()), k.program.Flags.Get("grace").Known
	}
	assumed, _ := drain.NewBudget(drain.Settings{Knative: timing.Knative}) // the defaults always fit
	return assumed.Grace, fmt.Sprintf("without --grace the plan assumes %g s", assumed.Grace.Seconds()), k.program.Flags.Absent("grace")
}

func (k *checker) checkGrace() {
	planned, said, known := k.planned()
	if !known {
		return
	}
	// A sleep delays the signal that starts a wrapper's clock. A sidecar's starts with the app's hook.
	var sleep time.Duration
	if k.program.Wrapper {
		sleep = k.program.Container.PreStopSleep()
	}
	pod := time.Duration(k.Grace()) * time.Second
	source, remedy := fmt.Sprintf("the pod's %s is %d", manifest.GraceKey, k.Grace()), fmt.Sprintf("Set --grace=%gs, or change the pod's to match.", (pod-sleep).Seconds())
	if k.Knative {
		source = fmt.Sprintf("timeoutSeconds %d less queue-proxy's %d s leaves %d", k.KnativeTimeout(), manifest.QueueProxyWait, k.Grace())
		remedy = fmt.Sprintf("Keep timeoutSeconds %d above --grace.", manifest.QueueProxyWait)
	}
	// Another hook may take any time, and a lower --grace is how to allow for it.
	otherHook := k.program.Wrapper && k.program.Container.PreStopWorks()
	switch {
	case planned > pod:
		k.report("grace", k.flagAt("grace"), fmt.Sprintf("%s but %s, so the kubelet can kill the pod in mid-drain", said, source), remedy)
	case planned > pod-sleep:
		k.report("leftover-sleep", k.At(k.program.Container.Get("lifecycle", "preStop")),
			fmt.Sprintf("this sleep takes %g s of the pod's %d before shutdownproxy is told to stop, but %s", sleep.Seconds(), k.Grace(), said),
			"Delete the sleep, since the drain takes its place; or lower --grace by as much.")
	case planned < pod-sleep && !otherHook:
		k.report("grace", k.flagAt("grace"), fmt.Sprintf("%s but %s, so the drain is cut shorter than it need be", said, source), remedy)
	}
	if !k.program.Wrapper && k.program.Container.PreStopSleep() > 0 {
		k.report("leftover-sleep", k.At(k.program.Container.Get("lifecycle", "preStop")), "this sleep keeps the sidecar from learning that it is to stop, and holds up the pod",
			"Replace it with an httpGet hook on "+config.HookPath+".")
	}
	record, _ := manifest.ParseRecord(k.Record().Text())
	for _, c := range k.Containers() {
		if probe := c.Get(manifest.LivenessKey); k.Knative && probe.Get(manifest.GraceKey).Exists() {
			k.report("probe-grace", k.At(probe.Get(manifest.GraceKey)), "Knative's CRD drops or rejects a probe's "+manifest.GraceKey, "Delete it, and use --stall-timeout to restart a deadlocked app quickly.")
		} else if record.LengthenedGrace() && probe.Len() > 0 && !probe.Get(manifest.GraceKey).Exists() {
			k.report("probe-grace", k.At(probe), "this probe was added after the injection, so a restart waits for the pod's longer grace period", reinject)
		}
	}
}

func (k *checker) checkBalancer() {
	if found, seen := k.SlowestBalancer(); seen && k.program.Flags.Absent("min-wait") {
		wait := manifest.BalancerWaits[found.Name]
		k.report("balancer-wait", k.flagAt("min-wait"),
			fmt.Sprintf("a cloud balancer (%s, %s:%d) can go on sending for %d s after a pod's deletion, far beyond the default wait",
				found.Name, found.Evidence.File, found.Evidence.Line, wait),
			fmt.Sprintf("Set --min-wait=%ds and raise both grace periods by as much, as inject --balancer %s does.", wait, found.Name))
	}
}
