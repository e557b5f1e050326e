package inject

import (
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// meshSettings are how a mesh is told of shutdownproxy.
type meshSettings struct {
	// native asks for the proxy as a native sidecar, which stays until the other containers have gone.
	native string
	// skip lists the ports that the proxy leaves alone. On a pod it replaces the mesh's own list.
	skip string
	// skipFlag is what the mesh's init container has made of that list.
	skipFlag string
	// An annotation that is false here stops the mesh from passing the kubelet's calls on. It is "" where the mesh never does so.
	passesCalls string
}

var meshes = map[string]meshSettings{
	manifest.Istio:   {"sidecar.istio.io/nativeSidecar", "traffic.sidecar.istio.io/excludeInboundPorts", "-d", "sidecar.istio.io/rewriteAppHTTPProbers"},
	manifest.Linkerd: {"config.alpha.linkerd.io/proxy-enable-native-sidecar", "config.linkerd.io/skip-inbound-ports", "--inbound-ports-to-ignore", ""},
}

var meshInitContainers = []string{"istio-init", "istio-validation", "linkerd-init"}

// planMesh sees to it that the kubelet's calls reach the admin port, and that the proxy outlives the containers that are held.
func (p *planner) planMesh() error {
	w := p.w
	mesh, meshed := w.Mesh()
	if !meshed || w.Knative || mesh.Name == manifest.Ambient {
		return nil
	}
	settings, known := meshes[mesh.Name]
	hasProxy := slices.ContainsFunc(w.Containers(), manifest.Container.IsMeshProxy)
	obstacle := func(cause, step string) {
		p.obstacle = &Refusal{Place: mesh.Evidence, Cause: cause, Steps: []string{step}}
	}
	ownList := w.PodAnnotation(settings.skip).Exists()
	switch {
	case !known && hasProxy:
		return refuse(mesh.Evidence, fmt.Sprintf("%s's proxy is in the pod already, and may keep the kubelet from shutdownproxy's port", mesh.Name),
			"Run inject on the workload, before the mesh has its pods.")
	case !known:
		obstacle(mesh.Name+"'s proxy may stop before a drain has ended", "Keep a preStop sleep on each container.")
	case hasProxy:
		// The mesh has read its annotations, and has put the result where its rules come from: an init container or, for its CNI plug-in, the annotation.
		hasInit := slices.ContainsFunc(meshInitContainers, func(name string) bool { return manifest.Named(w.Spec.Get("initContainers"), name) >= 0 })
		if p.plan.Mesh.skipFlag = settings.skipFlag; ownList || !hasInit {
			p.plan.Mesh.skip = settings.skip
		}
	default:
		// An ordinary proxy closes its ports when the pod begins to stop, which can fail a hook that goes through it.
		if native := w.PodAnnotation(settings.native); native == nil && p.plan.Form == FormNative {
			p.plan.Mesh.native = settings.native
		} else if !native.True() {
			obstacle(mesh.Name+"'s proxy may stop before a drain has ended", "Set the annotation "+settings.native+" to true.")
		}
		hasSleep := slices.ContainsFunc(w.RegularContainers(), func(c manifest.Container) bool { return c.PreStopSleep() > 0 })
		if ownList || w.PodAnnotation(settings.passesCalls).False() {
			p.plan.Mesh.skip = settings.skip
		} else if settings.passesCalls == "" && hasSleep {
			obstacle(mesh.Name+"'s policy may refuse a hook that took the place of a sleep", "Copy the mesh's own list into the annotation "+settings.skip+".")
		}
	}
	return nil
}
