// Package check finds mistakes in how workloads shut down.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// Rules name the kinds of mistake, which docs/manifests.md explains. They are in check's output and flags, so they are fixed.
var Rules = []string{
	"no-drain", "bad-flag", "service-bypass", "probe-bypass", "hook-missing", "hook-swapped", "hook-port", "token", "grace", "probe-grace",
	"leftover-sleep", "budget", "port-collision", "reserved-port", "startup-probe", "app-container", "job-sidecar", "balancer-wait", "dangling",
	// These are advice.
	"sleep", "loopback",
}

// Finding is one mistake, or one piece of advice.
type Finding struct {
	manifest.Place
	Rule   string `json:"rule"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (f Finding) String() string {
	return fmt.Sprintf("%s: %s [%s]\n    %s", f.Place, manifest.Printable(f.Cause), f.Rule, manifest.Printable(f.Remedy))
}

// Run returns the mistakes and the advice in order of file and line. A value that the
// manifests do not show, such as a Secret's, is given the benefit of the doubt.
func Run(s *manifest.Set) Result {
	result := Result{Workloads: len(s.Workloads), Findings: []Finding{}, Notes: []Finding{}, Protection: []Protection{}}
	for _, w := range s.Workloads {
		k := &checker{Workload: w, wired: manifest.FindWiring(w)}
		result.Protection = append(result.Protection, Protection{w.String(), k.protection()})
		// Such a pod is Knative's rendering of a Service, with other rules.
		if w.Labels().Get("serving.knative.dev/revision").Exists() && !w.Knative {
			continue
		}
		checks := []func(){k.checkDangling, k.checkSomeDrain, k.adviseOnSleep}
		if k.wired != nil {
			checks = []func(){
				k.checkFlags, k.checkServices, k.checkProbes, k.checkHooks, k.checkServersAreHeld, k.checkGrace, k.checkBalancer,
				k.checkPorts, k.checkStartupProbe, k.checkAppContainer, k.checkCompletion, k.checkWatch, k.adviseOnLoopback,
			}
		}
		for _, check := range checks {
			check()
		}
		result.Findings, result.Notes = append(result.Findings, k.findings...), append(result.Notes, k.notes...)
	}
	for _, list := range [][]Finding{result.Findings, result.Notes} {
		slices.SortStableFunc(list, func(a, b Finding) int { return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	}
	return result
}

// checker is the work on one workload.
type checker struct {
	*manifest.Workload
	wired           *manifest.Wiring
	findings, notes []Finding
}

func (k *checker) report(rule string, at manifest.Place, cause, remedy string) {
	k.findings = append(k.findings, Finding{at, rule, cause, remedy})
}

// flagAt is where a flag is set, or else shutdownproxy's container.
func (k *checker) flagAt(name string) manifest.Place {
	return k.At(k.wired.Flags.Get(name).At, k.wired.Command, k.wired.Container.Value)
}

func (k *checker) checkSomeDrain() {
	ports := k.ServicePorts()
	hooked := slices.ContainsFunc(k.Containers(), func(c manifest.Container) bool { return c.Get("lifecycle", "preStop").Len() > 0 })
	if len(ports) > 0 && !hooked {
		k.report("no-drain", k.At(ports[0].Owner.Value, k.Spec.Get("containers")),
			fmt.Sprintf("%s sends traffic here, and nothing keeps a stopping pod serving until that traffic has moved", ports[0].Service),
			"Run shutdownproxy inject on it, or at least give the app a preStop sleep.")
	} else {
		k.checkServersAreHeld()
	}
}

// checkServersAreHeld finds traffic whose container stops at once, while the pod's protection is on another.
func (k *checker) checkServersAreHeld() {
	rule := "no-drain"
	if k.wired != nil {
		rule = "hook-missing"
	}
	held := func(c manifest.Container) bool {
		return c.Get("lifecycle", "preStop").Len() > 0 || k.wired != nil && c.Value == k.wired.Container.Value
	}
	for _, possible := range k.Servers() {
		at := k.At(possible[0].Value)
		if !slices.ContainsFunc(possible, held) && !slices.ContainsFunc(k.findings, func(f Finding) bool { return f.Rule == rule && f.Place == at }) {
			k.report(rule, at, fmt.Sprintf("%s serves a Service and has no preStop hook, so it stops while traffic still comes", possible[0]),
				"Run shutdownproxy inject, after inject --remove if the pod is wired; or give it a preStop sleep as long as the longest drain.")
		}
	}
}

// checkDangling looks for what a shutdownproxy that was taken out by hand leaves behind.
func (k *checker) checkDangling() {
	var gone []int
	if !slices.ContainsFunc(k.Containers(), func(c manifest.Container) bool { return c.Declared(config.DefaultAdminPort) != nil }) {
		gone = append(gone, config.DefaultAdminPort)
	}
	if k.Record().Exists() {
		k.report("dangling", k.At(k.Record()), "shutdownproxy was injected and has been taken out by hand, so the ports and probes that were changed for it lead nowhere",
			"Run shutdownproxy inject --remove, which restores them.")
		r, _ := manifest.ParseRecord(k.Record().Text()) // a damaged one has no ports to add
		gone = append(gone, r.Ports[:min(1, len(r.Ports))]...)
	}
	for _, c := range k.Containers() {
		if hook, ok := c.PreStop(); ok && (hook.Path() == manifest.AppHookPath || hook.Header(manifest.TokenHeader) != nil) {
			gone = append(gone, hook.Port)
		}
	}
	for _, c := range k.Containers() {
		for field, h := range c.Handlers {
			if slices.Contains(gone, h.Port) || h.Port == 0 && h.Get("port").Text() == manifest.AdminPortName {
				k.report("dangling", k.At(h.Get("port"), h.Value),
					fmt.Sprintf("the %s of %s calls shutdownproxy's port %s, but the pod does not run shutdownproxy", field, c, h.Get("port").Text()),
					"Point it at the app or delete it. If the image itself starts shutdownproxy, declare its admin port under the name "+manifest.AdminPortName+".")
			}
		}
	}
}

func (k *checker) checkFlags() {
	const willNotStart = "shutdownproxy will not start: "
	flags, help := k.wired.Flags, "Correct it; shutdownproxy "+cmp.Or(k.wired.Command.Text(), "run")+" --help lists the flags."
	for _, fault := range flags.Faults {
		k.report("bad-flag", k.At(fault.At), willNotStart+fault.Text, help)
	}
	for _, fault := range k.wired.Faults {
		if fit, ok := errors.AsType[*drain.FitError](fault); ok {
			k.report("budget", k.flagAt(strings.TrimPrefix(fit.Flag, "--")), willNotStart+fit.Error(), fmt.Sprintf("Find %v more for %s.", fit.Needs-fit.Has, fit.Flag))
		} else if collision, ok := errors.AsType[*config.Collision](fault); ok {
			k.reportCollision(collision)
		} else if errors.Is(fault, config.ErrNoToken) {
			k.report("token", k.flagAt("hook-token"), "there is no --hook-token, so the sidecar will not start",
				"Add --hook-token with a random value, and send the same in each hook's "+manifest.TokenHeader+" header.")
		} else {
			k.report("bad-flag", k.flagAt(fault.Flags[0]), willNotStart+fault.Error(), help)
		}
	}
	switch {
	case k.wired.Command == nil:
	case k.wired.Wrapper && len(flags.Rest) == 0:
		k.report("bad-flag", k.At(k.wired.Command), "run is given no command to start",
			"Put the app's command after --. Setting command hides the image's own ENTRYPOINT and CMD.")
	case !k.wired.Wrapper && len(flags.Rest) > 0:
		k.report("bad-flag", k.At(flags.Rest[0]), "sidecar takes only flags, and this is not one", help)
	}
}

func (k *checker) checkStartupProbe() {
	wired := k.wired
	h, ok := wired.Container.Handler(manifest.StartupKey)
	if !ok || !wired.Container.Native || wired.Wrapper {
		return
	}
	_, onApp := wired.RelayOf(h.Port)
	asks := func(role manifest.ProbeRole) bool {
		probed := wired.Flags.Has(role.Name) || role.Key == manifest.ReadinessKey && len(wired.Routes) > 0
		service := cmp.Or(h.Get("service").Text(), "readiness")
		return probed && h.Port == wired.Admin && (h.Kind == "httpGet" && h.Path() == role.Path || h.Kind == "grpc" && service == role.Name)
	}
	if onApp || wired.ListensOn(h.Port) && h.Port != wired.Admin || slices.ContainsFunc(manifest.ProbeRoles, asks) {
		k.report("startup-probe", k.At(h.Value), "the app starts only after this probe has passed, and it passes only once the app is up",
			fmt.Sprintf("Probe /ping on port %d.", wired.Admin))
	} else if k.istioStartsLater() {
		k.report("startup-probe", k.At(h.Value), "Istio sends this probe through istio-proxy which, unless it is a native sidecar, starts only after the probe has passed",
			"Delete the probe; or inject --remove and inject again.")
	}
}

func (k *checker) istioStartsLater() bool {
	mesh, meshed := k.Mesh()
	proxy, _ := k.Container("istio-proxy")
	return meshed && mesh.Name == manifest.Istio && !proxy.Native && !k.PodAnnotation("sidecar.istio.io/nativeSidecar").True() &&
		k.PodAnnotation("sidecar.istio.io/rewriteAppHTTPProbers").Text() != "false"
}

func (k *checker) checkAppContainer() {
	name := k.wired.Flags.Get("app-container")
	if k.wired.Wrapper || !name.Known || name.Text == "" {
		return
	}
	at := k.flagAt("app-container")
	app, exists := k.Container(name.Text)
	if !exists && k.Knative && name.Text == "user-container" { // Knative's name for a container without one
		app, exists = k.Container("")
	}
	if !exists || app.Value == k.wired.Container.Value {
		k.report("app-container", at, fmt.Sprintf("--app-container names %s, which is not another container of this pod", name.Text), "Give the name of the app's container.")
		return
	}
	if !k.Spec.Get("shareProcessNamespace").True() && !k.Spec.Get("hostPID").True() {
		k.report("app-container", at, "the sidecar cannot see the app's processes, so it can never kill a stalled app", "Set shareProcessNamespace: true on the pod.")
	}
	own, stated := k.SecurityNumber(k.wired.Container, "runAsUser")
	if !stated {
		own = manifest.ImageUser
	}
	capabilities := k.wired.Container.Get("securityContext", "capabilities")
	keepsKill := slices.Contains(manifest.Texts(capabilities.Get("add")), "KILL") ||
		!slices.ContainsFunc(manifest.Texts(capabilities.Get("drop")), func(name string) bool { return name == "ALL" || name == "KILL" })
	const remedy = "Set the same runAsUser and runAsGroup for both, in the pod's securityContext."
	switch user, stated := k.SecurityNumber(app, "runAsUser"); {
	case own == 0 && keepsKill:
	case !stated:
		k.report("app-container", at, fmt.Sprintf("the sidecar runs as user %d and may signal only that user, but %s states no runAsUser", own, app), remedy)
	case user != own:
		k.report("app-container", at, fmt.Sprintf("the sidecar runs as user %d and cannot signal %s, which runs as user %d", own, app, user), remedy)
	}
}

func (k *checker) checkCompletion() {
	if k.RunsToCompletion() && !k.wired.Wrapper && !k.wired.Container.Native {
		k.report("job-sidecar", k.At(k.wired.Container.Value), "an ordinary sidecar keeps running after the app has finished, so the pod never completes",
			"Move it to initContainers with restartPolicy: Always, or wrap the app with shutdownproxy run.")
	}
}
