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
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Rules name the kinds of mistake. They are in check's output and flags, so they are fixed.
var Rules = []string{
	"no-drain", "bad-flag", "service-bypass", "hook-missing", "hook-swapped", "hook-port", "token", "grace", "probe-grace",
	"leftover-sleep", "budget", "port-collision", "reserved-port", "startup-probe", "app-container", "job-sidecar", "balancer-wait", "dangling",
	// This one is advice.
	"sleep",
}

// retiredRules find nothing now, but scripts may still ignore them.
var retiredRules = []string{"probe-bypass", "loopback"}

// Finding is one mistake, or one piece of advice.
type Finding struct {
	manifest.Place
	Rule   string `json:"rule"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (f Finding) String() string {
	return fmt.Sprintf("%s: %s [%s]\n    %s", f.Place, printable.Line(f.Cause), f.Rule, printable.Line(f.Remedy))
}

// Run returns the mistakes and the advice in order of file and line. A value that the
// manifests do not show, such as a Secret's, is given the benefit of the doubt.
func Run(s *manifest.Set) Result {
	result := Result{Workloads: len(s.Workloads), Findings: []Finding{}, Notes: []Finding{}, Protection: []Protection{}}
	for _, w := range s.Workloads {
		k := &checker{Workload: w, program: manifest.FindProgram(w), servicePorts: w.ServicePorts()}
		result.Protection = append(result.Protection, Protection{w.String(), k.protection()})
		// Such a pod is Knative's rendering of a Service, with other rules.
		if w.Labels().Get("serving.knative.dev/revision").Exists() && !w.Knative {
			continue
		}
		checks := []func(){k.checkDangling}
		if k.program != nil {
			checks = []func(){
				k.checkFlags, k.checkServices, k.checkProbes, k.checkHooks, k.checkAllAreHeld, k.checkGrace, k.checkBalancer,
				k.checkPorts, k.checkStartupProbe, k.checkAppContainer, k.checkCompletion,
			}
		} else if !k.controllerInjects() {
			checks = append(checks, k.checkSomeDrain, k.adviseOnSleep)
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
	program         *manifest.Program
	servicePorts    []manifest.ServicePort
	findings, notes []Finding
}

func (k *checker) report(rule string, at manifest.Place, cause, remedy string) {
	k.findings = append(k.findings, Finding{at, rule, cause, remedy})
}

// flagAt is where a flag is set, or else shutdownproxy's container.
func (k *checker) flagAt(name string) manifest.Place {
	return k.At(k.program.Flags.Get(name).At, k.program.Command, k.program.Container.Value)
}

// checkDangling looks for what a shutdownproxy that was taken out by hand leaves behind.
func (k *checker) checkDangling() {
	var gone []int
	if !k.anyDeclares(config.DefaultAdminPort) {
		gone = append(gone, config.DefaultAdminPort)
	}
	if k.Record().Exists() {
		k.report("dangling", k.At(k.Record()), "shutdownproxy was injected and has been taken out by hand, so the ports and probes that were changed for it lead nowhere",
			"Run shutdownproxy inject --remove, which restores them.")
		r, _ := manifest.ParseRecord(k.Record().Text()) // a damaged one has no ports to add
		gone = append(gone, r.Ports[:min(1, len(r.Ports))]...)
	}
	for _, c := range k.Containers() {
		if hook, ok := c.PreStop(); ok && (hook.IsHook() && hook.Path() != config.HookPath || hook.Header(config.TokenHeader) != nil) {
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
	flags, help := k.program.Flags, "Correct it; shutdownproxy "+cmp.Or(k.program.Command.Text(), "run")+" --help lists the flags."
	for _, fault := range flags.Faults {
		k.report("bad-flag", k.At(fault.At), willNotStart+fault.Text, help)
	}
	for _, fault := range k.program.Faults {
		rule := "bad-flag"
		if fit, ok := errors.AsType[*drain.FitError](fault); ok {
			rule, fault.Flags = "budget", []string{strings.TrimPrefix(fit.Flag, "--")}
		} else if _, ok := errors.AsType[*config.Collision](fault); ok {
			rule = "port-collision"
		} else if errors.Is(fault, config.ErrNoToken) {
			rule = "token"
		}
		k.report(rule, k.flagAt(fault.Flags[0]), willNotStart+fault.Error(), help)
	}
	switch {
	case k.program.Command == nil || len(flags.Faults) > 0:
	case k.program.Wrapper && len(flags.Rest) == 0:
		k.report("bad-flag", k.At(k.program.Command), "run is given no command to start",
			"Put the app's command after --. Setting command hides the image's own ENTRYPOINT and CMD.")
	case !k.program.Wrapper && len(flags.Rest) > 0:
		k.report("bad-flag", k.At(flags.Rest[0]), "sidecar takes only flags, and this is not one", help)
	}
}

func (k *checker) checkStartupProbe() {
	program := k.program
	h, ok := program.Container.Handler(manifest.StartupKey)
	if !ok || !program.Container.Native || program.Wrapper {
		return
	}
	_, onApp := program.RelayOf(h.Port)
	asksLiveness := h.Path() == config.LivePath || h.Get("service").Text() == "liveness"
	asksReadiness := !asksLiveness && (h.Path() == config.ReadyPath || h.Kind == "grpc")
	followsApp := asksLiveness && program.Flags.Has("liveness") || asksReadiness && (program.Flags.Has("readiness") || len(program.Routes) > 0)
	if h.Port == program.Admin && followsApp || h.Port != program.Admin && (onApp || program.ListensOn(h.Port)) {
		k.report("startup-probe", k.At(h.Value), "the app starts only after this probe has passed, and it passes only once the app is up",
			fmt.Sprintf("Probe /ping on port %d.", program.Admin))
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
	name := k.program.Flags.Get("app-container")
	if k.program.Wrapper || !name.Known || name.Text == "" {
		return
	}
	at := k.flagAt("app-container")
	app, exists := k.Container(name.Text)
	if !exists && k.Knative && name.Text == "user-container" { // Knative's name for a container without one
		app, exists = k.Container("")
	}
	if !exists || app.Value == k.program.Container.Value {
		k.report("app-container", at, fmt.Sprintf("--app-container names %s, which is not another container of this pod", name.Text), "Give the name of the app's container.")
		return
	}
	if !k.Spec.Get("shareProcessNamespace").True() && !k.Spec.Get("hostPID").True() {
		k.report("app-container", at, "the sidecar cannot see the app's processes, so it can never kill a stalled app", "Set shareProcessNamespace: true on the pod.")
	}
	own, stated := k.SecurityNumber(k.program.Container, "runAsUser")
	if !stated {
		own = manifest.ImageUser
	}
	capabilities := k.program.Container.Get("securityContext", "capabilities")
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
	if k.RunsToCompletion() && !k.program.Wrapper && !k.program.Container.Native {
		k.report("job-sidecar", k.At(k.program.Container.Value), "an ordinary sidecar keeps running after the app has finished, so the pod never completes",
			"Move it to initContainers with restartPolicy: Always, or wrap the app with shutdownproxy run.")
	}
}
