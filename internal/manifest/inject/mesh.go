package inject

import (
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// tellMesh keeps a mesh's proxy off the admin port, where it could refuse the kubelet, and alive for the drain.
func (in *injection) tellMesh() error {
	mesh, meshed := in.Mesh()
	switch {
	case !meshed || in.Knative:
	case mesh.Name == manifest.Istio:
		in.exempt("traffic.sidecar.istio.io/excludeInboundPorts", "-d", "istio-init", "istio-validation")
		const settings = "proxy.istio.io/config"
		proxy, injected := in.Container("istio-proxy")
		switch own := in.PodAnnotation(settings); {
		case proxy.Native || in.PodAnnotation("sidecar.istio.io/nativeSidecar").True():
		case own == nil && !injected:
			in.journal.annotate(settings, "terminationDrainDuration: "+seconds(in.drain))
			in.note(in.Template, "an istio-proxy that is not a native sidecar now stays for %d s, the longest drain; Istio would stop it after 5 s", in.drain)
		default:
			in.note(own, "unless istio-proxy is a native sidecar, it must outlive the drain: its terminationDrainDuration must be at least %ds", in.drain)
		}
	case mesh.Name == manifest.Linkerd:
		in.exempt("config.linkerd.io/skip-inbound-ports", "--inbound-ports-to-ignore", "linkerd-init")
		if proxy, _ := in.Container("linkerd-proxy"); !proxy.Native {
			in.note(in.Template, "unless linkerd-proxy is a native sidecar, it must outlive the drain: set config.alpha.linkerd.io/proxy-wait-before-exit-seconds to %d", in.drain)
		}
	default:
		in.note(in.Template, "%s must let the kubelet reach port %d, and its proxy must outlive the drain of up to %d s", mesh.Name, in.admin, in.drain)
	}
	return nil
}

// exempt adds the admin port to an annotation and, where the mesh has read that already, to the flag that it made of it.
func (in *injection) exempt(annotation, flag string, containers ...string) {
	port := strconv.Itoa(in.admin)
	in.journal.annotate(annotation, port)
	for _, name := range containers {
		at := location("spec/initContainers").child(name).child("args")
		args := manifest.Texts(in.journal.slot(at).get())
		if i := slices.Index(args, flag) + 1; i > 0 && i < len(args) {
			in.journal.set(at.child(strconv.Itoa(i)), yamldoc.String(strings.TrimPrefix(args[i]+","+port, ",")))
		}
	}
}
