package inject

import (
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// planContainer gives what is added its resources and its privileges. It meets the restricted profile wherever the pod does.
func (p *planner) planContainer() error {
	p.planResources()
	security := yamldoc.Map().
		Set("allowPrivilegeEscalation", yamldoc.Bool(false)).
		Set("capabilities", yamldoc.Map().Set("drop", yamldoc.Strings("ALL"))).
		Set("readOnlyRootFilesystem", yamldoc.Bool(true)).
		Set("runAsNonRoot", yamldoc.Bool(true))
	// OpenShift's anyuid refuses any seccomp profile, so a pod that has none gets none.
	hasProfile := func(c manifest.Container) bool { return c.Get("securityContext", "seccompProfile").Exists() }
	if hasProfile(manifest.Container{Value: p.w.Spec}) || slices.ContainsFunc(p.w.Containers(), hasProfile) {
		security.Set("seccompProfile", yamldoc.Map().Set("type", yamldoc.String("RuntimeDefault")))
	}
	// Otherwise the user is left open, for platforms that assign one.
	if p.w.Spec.Get("securityContext", "runAsUser").IntOr(manifest.ImageUser) == 0 {
		security.Set("runAsUser", yamldoc.Int(manifest.ImageUser))
	}
	if p.plan.Security = security; p.options.Supervise && !p.wraps() {
		return p.planSupervision()
	}
	return nil
}

// planSupervision lets the sidecar signal the app: as the app's own user if the pod states one, and otherwise as root.
func (p *planner) planSupervision() error {
	user, known := p.w.SecurityNumber(p.app, "runAsUser")
	commandHook := slices.IndexFunc(p.w.Containers(), func(c manifest.Container) bool {
		return c.PreStopWorks() && c.Get("lifecycle", "preStop", "exec").Exists() && !c.IsMeshProxy()
	})
	switch {
	case commandHook >= 0:
		return refuse(p.w.At(p.w.Containers()[commandHook].Get("lifecycle", "preStop")), "--supervise makes the containers share their processes, so this hook would find another process as PID 1",
			"Use --form wrapper, or leave out --supervise.")
	case known && user != 0:
		p.plan.Security.Set("runAsUser", yamldoc.Int(user))
	case p.app.Get("securityContext", "runAsNonRoot").True() || p.w.Spec.Get("securityContext", "runAsNonRoot").True():
		return refuse(p.w.At(p.app.Get("securityContext"), p.app.Value),
			fmt.Sprintf("--supervise runs the sidecar as the app's user, and %s states no runAsUser", p.app),
			"State the image's user as runAsUser and runAsGroup, or use --form wrapper.")
	default:
		p.plan.Security = asRoot(p.plan.Security, "KILL")
		p.note(p.app.Value, "--supervise runs the sidecar as root, with the capability KILL; to avoid that, give %s a runAsUser other than root", p.app)
	}
	if group, known := p.w.SecurityNumber(p.app, "runAsGroup"); known {
		p.plan.Security.Set("runAsGroup", yamldoc.Int(group))
	}
	// The two settings exclude each other, and the node's namespace is shared already.
	p.plan.SharesProcesses = !p.w.Spec.Get("hostPID").True() && !p.w.Spec.Get("shareProcessNamespace").True()
	p.flag("app-container", p.app.Name())
	return nil
}

// asRoot returns a security context with one capability. Kubernetes gives none to a user other than root.
func asRoot(security *yamldoc.Value, capability string) *yamldoc.Value {
	security = security.Clone().Set("runAsNonRoot", yamldoc.Bool(false)).Set("runAsUser", yamldoc.Int(0))
	security.Get("capabilities").Set("add", yamldoc.Strings(capability))
	return security
}
