package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

func (k *checker) checkHooks() {
	if k.Knative { // which sets every container's hook itself
		return
	}
	var hooked []manifest.Container
	for _, c := range k.Containers() {
		h, ok := c.PreStop()
		if !ok || h.Kind != "httpGet" || !h.IsHook() || k.isStranger(c, h) {
			continue
		}
		if k.wired.Wrapper {
			k.report("dangling", k.At(h.Value), fmt.Sprintf("the preStop of %s calls %s, which only a sidecar serves", c, h.Path()),
				"Delete the hook: a wrapper drains when it gets the stop signal.")
			continue
		}
		if c.Value != k.wired.Container.Value {
			hooked = append(hooked, c)
		}
		k.checkHookTarget(c, h)
		k.checkHookToken(c, h)
	}
	if !k.wired.Wrapper {
		k.checkAppIsHooked(hooked)
	}
}

// isStranger recognises a container's own route that happens to be called /prestop.
func (k *checker) isStranger(c manifest.Container, h manifest.Handler) bool {
	return h.Path() == manifest.OwnHookPath && c.Declared(h.Port) != nil && h.Port != k.wired.Admin && h.Header(manifest.TokenHeader) == nil &&
		(k.wired.Wrapper || c.Value != k.wired.Container.Value)
}

func (k *checker) checkHookTarget(c manifest.Container, h manifest.Handler) {
	want := manifest.AppHookPath
	if c.Value == k.wired.Container.Value {
		want = manifest.OwnHookPath
	}
	if h.Path() != want {
		k.report("hook-swapped", k.At(h.Get("path")), fmt.Sprintf("the preStop of %s calls %s, so shutdownproxy mistakes which container is stopping", c, h.Path()),
			fmt.Sprintf("Call %s here: %s is for the sidecar and %s for the app.", want, manifest.OwnHookPath, manifest.AppHookPath))
	}
	at, remedy := k.At(h.Get("port"), h.Value), fmt.Sprintf("Give the admin port by number: port: %d.", k.wired.Admin)
	switch {
	case h.Port == 0:
		k.report("hook-port", at, fmt.Sprintf("the preStop of %s uses the port name %q, which the kubelet looks up only in that container; the hook fails and nothing is held back", c, h.Get("port").Text()), remedy)
	case k.wired.Admin != 0 && h.Port != k.wired.Admin:
		k.report("hook-port", at, fmt.Sprintf("the preStop of %s calls port %d, and hooks are served only on the admin port", c, h.Port), remedy)
	case strings.EqualFold(h.Get("scheme").Text(), "HTTPS"):
		k.report("hook-port", k.At(h.Get("scheme")), fmt.Sprintf("the preStop of %s uses HTTPS, which the admin port does not speak", c), "Delete the scheme.")
	}
}

// checkHookToken never quotes a token, since its findings end up in CI logs.
func (k *checker) checkHookToken(c manifest.Container, h manifest.Handler) {
	token, sent := k.wired.Flags.Get("hook-token"), h.Header(manifest.TokenHeader)
	token.Text = strings.TrimSpace(token.Text)
	const effect = "; the hook is refused, and the kubelet carries on without a word"
	switch {
	case token.Known && token.Text == "", !k.wired.Flags.Has("hook-token"), token.Text == "none":
	case sent == nil:
		k.report("token", k.At(h.Value), fmt.Sprintf("the preStop of %s sends no %s header%s", c, manifest.TokenHeader, effect), "Add it to httpHeaders, with the value of --hook-token.")
	case strings.HasPrefix(sent.Text(), "$(") && sent.Text() != token.Text:
		k.report("token", k.At(sent), fmt.Sprintf("the preStop of %s sends a variable's name, since headers are not expanded%s", c, effect), "Write the token itself.")
	case token.Known && strings.TrimSpace(sent.Text()) != token.Text:
		k.report("token", k.At(sent), fmt.Sprintf("the preStop of %s sends a token other than --hook-token%s", c, effect),
			fmt.Sprintf("Copy the token from line %d.", k.flagAt("hook-token").Line))
	}
}

func (k *checker) checkAppIsHooked(hooked []manifest.Container) {
	neighbours := slices.DeleteFunc(k.wired.Neighbours(k.Workload), func(c manifest.Container) bool { return c.Native })
	isHooked := func(c manifest.Container) bool {
		// A command can call the hook too, with curl or wget.
		return strings.Contains(strings.Join(manifest.Texts(c.Get("lifecycle", "preStop", "exec", "command")), " "), manifest.AppHookPath) ||
			slices.ContainsFunc(hooked, func(other manifest.Container) bool { return other.Value == c.Value })
	}
	var needing []manifest.Container
	if app, known := k.wired.App(k.Workload); known {
		needing = append(needing, app)
	} else if len(neighbours) > 0 && !slices.ContainsFunc(neighbours, isHooked) {
		needing = append(needing, neighbours[0])
	}
	if k.wired.Flags.Has("envoy-admin") {
		needing = slices.DeleteFunc(neighbours, func(c manifest.Container) bool {
			return len(neighbours) > 2 && !strings.Contains(c.Name()+" "+c.Get("image").Text(), "envoy") &&
				!slices.ContainsFunc(needing, func(app manifest.Container) bool { return app.Value == c.Value })
		})
	}
	for _, c := range slices.DeleteFunc(needing, isHooked) {
		at, cause := k.At(c.Get("lifecycle", "preStop"), c.Value), fmt.Sprintf("%s has no preStop hook on %s, so it gets its stop signal before the drain is over", c, manifest.AppHookPath)
		remedy := fmt.Sprintf("Give it lifecycle.preStop.httpGet with path %s, port %d and the %s header.", manifest.AppHookPath, k.wired.Admin, manifest.TokenHeader)
		if c.PreStopSleep() > 0 {
			remedy = "Replace its sleep. " + remedy
		}
		k.report("hook-missing", at, cause, remedy)
	}
}

// planned returns the grace that shutdownproxy will plan for, and how to speak of it.
func (k *checker) planned() (grace time.Duration, said string, known bool) {
	timing := k.wired.Flags.Config.Timing
	if given := timing.Grace; given != nil {
		return *given, fmt.Sprintf("--grace is %g s", given.Seconds()), k.wired.Flags.Get("grace").Known
	}
	assumed, _ := drain.NewBudget(drain.Settings{Knative: timing.Knative}) // the defaults always fit
	return assumed.Grace, fmt.Sprintf("without --grace the plan assumes %g s", assumed.Grace.Seconds()), k.wired.Flags.Absent("grace")
}

func (k *checker) checkGrace() {
	planned, said, known := k.planned()
	if !known {
		return
	}
	// A sleep delays the signal that starts a wrapper's clock. A sidecar's starts with the app's hook.
	var sleep time.Duration
	if k.wired.Wrapper {
		sleep = k.wired.Container.PreStopSleep()
	}
	pod := time.Duration(k.Grace()) * time.Second
	source, remedy := fmt.Sprintf("the pod's %s is %d", manifest.GraceKey, k.Grace()), fmt.Sprintf("Set --grace=%gs, or change the pod's to match.", (pod-sleep).Seconds())
	if k.Knative {
		source = fmt.Sprintf("timeoutSeconds %d less queue-proxy's %d s leaves %d", k.KnativeTimeout(), manifest.QueueProxyWait, k.Grace())
		remedy = fmt.Sprintf("Keep timeoutSeconds %d above --grace.", manifest.QueueProxyWait)
	}
	// Another hook may take any time, and a lower --grace is how to allow for it.
	otherHook := k.wired.Wrapper && k.wired.Container.PreStopActs()
	switch {
	case planned > pod:
		k.report("grace", k.flagAt("grace"), fmt.Sprintf("%s but %s, so the kubelet can kill the pod in mid-drain", said, source), remedy)
	case planned > pod-sleep:
		k.report("leftover-sleep", k.At(k.wired.Container.Get("lifecycle", "preStop")),
			fmt.Sprintf("this sleep takes %g s of the pod's %d before shutdownproxy is told to stop, but %s", sleep.Seconds(), k.Grace(), said),
			"Delete the sleep, since the drain takes its place; or lower --grace by as much.")
	case planned < pod-sleep && !otherHook:
		k.report("grace", k.flagAt("grace"), fmt.Sprintf("%s but %s, so the drain is cut shorter than it need be", said, source), remedy)
	}
	if !k.wired.Wrapper && k.wired.Container.PreStopSleep() > 0 {
		k.report("leftover-sleep", k.At(k.wired.Container.Get("lifecycle", "preStop")), "this sleep keeps the sidecar from learning that it is to stop, and holds up the pod",
			"Replace it with an httpGet hook on "+manifest.OwnHookPath+".")
	}
	app, _ := k.wired.App(k.Workload)
	switch own := app.Get(manifest.LivenessKey, manifest.GraceKey); {
	case !own.Exists():
	case k.Knative:
		k.report("probe-grace", k.At(own), "Knative's CRD drops or rejects a probe's "+manifest.GraceKey, "Delete it, and use --stall-timeout to restart a deadlocked app quickly.")
	case time.Duration(own.IntOr(0))*time.Second-sleep < min(planned, pod-sleep):
		k.report("probe-grace", k.At(own), fmt.Sprintf("a restart by this probe allows %s s but %s, so the kubelet can kill the app in mid-drain", own.Text(), said),
			"Delete it, and use --stall-timeout to restart a deadlocked app quickly.")
	}
}

func (k *checker) checkBalancer() {
	if found, seen := k.SlowestBalancer(); seen && k.wired.Flags.Absent("min-wait") {
		wait := manifest.BalancerWaits[found.Name]
		k.report("balancer-wait", k.flagAt("min-wait"),
			fmt.Sprintf("a cloud balancer (%s, %s:%d) can go on sending for %d s after a pod's deletion, far beyond the default wait",
				found.Name, found.Evidence.File, found.Evidence.Line, wait),
			fmt.Sprintf("Set --min-wait=%ds and raise both grace periods by as much, as inject --balancer %s does.", wait, found.Name))
	}
}
