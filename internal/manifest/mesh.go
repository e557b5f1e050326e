package manifest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// Mesh is a service mesh that a workload's pods are in, or may be.
type Mesh struct {
	Name     string
	Evidence Place
}

// The meshes that are known to work with shutdownproxy.
const (
	Ambient = "Istio's ambient mesh"
	Istio   = "Istio"
	Linkerd = "Linkerd"
)

// meshSign is the container, and the prefixes of labels and annotations, that show a mesh.
type meshSign struct {
	name, container string
	prefixes        []string
}

var meshSigns = []meshSign{
	{Ambient, "", []string{"istio.io/dataplane-mode", "ambient.istio.io/"}},
	{Istio, "istio-proxy", []string{"sidecar.istio.io/", "traffic.sidecar.istio.io/", "proxy.istio.io/", "inject.istio.io/", "istio.io/rev", "istio-injection"}},
	{Linkerd, "linkerd-proxy", []string{"linkerd.io/inject", "config.linkerd.io/", "config.alpha.linkerd.io/", "config.beta.linkerd.io/"}},
	{"Consul", "consul-dataplane", []string{"consul.hashicorp.com/connect-inject"}},
	{"Kuma", "kuma-sidecar", []string{"kuma.io/sidecar-injection"}},
}

// meshSwitches turn a mesh off, with one of a few words.
var meshSwitches = map[string]string{
	"istio.io/dataplane-mode": Ambient, "sidecar.istio.io/inject": Istio, "istio-injection": Istio, "linkerd.io/inject": Linkerd,
	"consul.hashicorp.com/connect-inject": "Consul", "kuma.io/sidecar-injection": "Kuma",
}

// IsMeshProxy reports whether the container is a mesh's.
func (c Container) IsMeshProxy() bool {
	return slices.ContainsFunc(meshSigns, func(sign meshSign) bool { return sign.container != "" && sign.container == c.Name() })
}

// meshIn reads a pod's or a namespace's metadata. It also returns the meshes that are turned off.
func meshIn(o Object, metadata *yamldoc.Value) (found Mesh, off []string) {
	maps := []*yamldoc.Value{metadata.Get("labels"), metadata.Get("annotations")}
	for _, m := range maps {
		for _, key := range m.Keys() {
			if name := meshSwitches[key]; name != "" && slices.Contains([]string{"false", "disabled", "none"}, m.Get(key).Text()) {
				off = append(off, name)
			}
		}
	}
	for _, sign := range meshSigns {
		for _, m := range maps {
			for _, key := range m.Keys() {
				if !slices.Contains(off, sign.name) && slices.ContainsFunc(sign.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
					return Mesh{sign.name, o.At(m.Get(key))}, off
				}
			}
		}
	}
	return Mesh{}, off
}

// linkMeshes judges a namespace by its own labels or, failing that, by the policies in it.
func (s *Set) linkMeshes() {
	s.meshes = map[string]Mesh{}
	add := func(namespace string, mesh Mesh) {
		if mesh.Name != "" {
			// A workload that names no namespace can be applied to any.
			s.meshes[namespace], s.meshes["*"] = mesh, mesh
		}
	}
	for _, o := range s.sorted(func(string) bool { return true }) {
		add(o.namespace, Mesh{map[string]string{"security.istio.io": Istio, "policy.linkerd.io": Linkerd}[o.group()], o.At()})
	}
	for _, namespace := range s.others["Namespace"] {
		mesh, _ := meshIn(namespace, namespace.Get("metadata"))
		add(namespace.Name(), mesh)
	}
}

// Mesh returns false if the manifests show none. They need not: a namespace's label is enough to be in one.
func (w *Workload) Mesh() (Mesh, bool) {
	for _, sign := range meshSigns {
		if proxy, ok := w.Container(sign.container); ok && sign.container != "" {
			return Mesh{sign.name, w.At(proxy.Value)}, true
		}
	}
	own, off := meshIn(w.Object, w.Template.Get("metadata"))
	mesh := cmp.Or(own, w.set.meshes[cmp.Or(w.namespace, "*")], w.set.meshes[""])
	return mesh, mesh.Name != "" && !slices.Contains(off, mesh.Name) && !w.Spec.Get("hostNetwork").True()
}
