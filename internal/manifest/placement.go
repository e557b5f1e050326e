package manifest

import (
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// NamespaceLabel has the controller inject a namespace's pods, if its value is "enabled". As a pod's annotation, it says true or false.
const NamespaceLabel = "shutdownproxy/inject"

// AsksForInjection reads the pods' annotation, which may also use the words of the namespace's label. Both results are false without it.
func (w *Workload) AsksForInjection() (yes, no bool) {
	wanted := w.PodAnnotation(NamespaceLabel)
	return wanted.True() || wanted.Text() == "enabled", wanted.False() || wanted.Text() == "disabled"
}

// LabelOfNamespace returns a label of the workload's namespace, or nil. One that names no namespace is taken to be in the input's only one.
func (w *Workload) LabelOfNamespace(key string) *yamldoc.Value {
	namespace := w.set.namespaces[w.namespace]
	if all := w.set.others["Namespace"]; w.namespace == "" && len(all) == 1 {
		namespace = all[0]
	}
	return namespace.Get("metadata", "labels", key)
}

// CannotSurge reports whether a pod's replacement starts only when that pod has gone.
// A pod does not show its workload's strategy, so one of a ReplicaSet is taken to surge.
func (w *Workload) CannotSurge() bool {
	kind, strategy := w.kind, w.Get("spec", "strategy")
	if kind == "Pod" {
		kind, _, _ = strings.Cut(w.Controller(), "/")
	}
	isZero := func(v *yamldoc.Value) bool { return strings.TrimSuffix(v.Text(), "%") == "0" }
	switch kind {
	case "StatefulSet":
		return true
	case "DaemonSet":
		surge := w.Get("spec", "updateStrategy", "rollingUpdate", "maxSurge")
		return !surge.Exists() || isZero(surge)
	}
	if strategy.Get("type").Text() == "Recreate" || w.Get("spec", "podReplacementPolicy").Text() == "TerminationComplete" {
		return true
	}
	// Otherwise the new pod is made at once, but it may have to wait for the old one's volume or its place on a node.
	lone := kind == "Deployment" && w.Get("spec", "replicas").IntOr(1) == 1 && len(w.Autoscalers()) == 0
	unavailable := strategy.Get("rollingUpdate", "maxUnavailable")
	stopsFirst := isZero(strategy.Get("rollingUpdate", "maxSurge")) || lone && (unavailable.IntOr(0) > 0 || unavailable.Text() == "100%")
	hasClaim := slices.ContainsFunc(w.Spec.Get("volumes").Items(), func(volume *yamldoc.Value) bool { return volume.Get("persistentVolumeClaim").Exists() })
	// An evicted pod always stops first, and its volume can follow its replacement to another node only then.
	return hasClaim && (stopsFirst || lone) || stopsFirst && w.needsNodeOfItsOwn()
}

func (w *Workload) needsNodeOfItsOwn() bool {
	repels := w.Spec.Get("affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution").Len() > 0
	hasHostPort := func(c Container) bool {
		return slices.ContainsFunc(c.Get("ports").Items(), func(port *yamldoc.Value) bool { return port.Get("hostPort").IntOr(0) != 0 })
	}
	return w.Spec.Get("hostNetwork").True() || repels || slices.ContainsFunc(w.Containers(), hasHostPort)
}

var osLabels = []string{"kubernetes.io/os", "beta.kubernetes.io/os"}

const windowsBuildLabel = "node.kubernetes.io/windows-build"

// Windows returns what sends the pods to Windows nodes, or nil.
func (w *Workload) Windows() *yamldoc.Value {
	selector := w.Spec.Get("nodeSelector")
	for _, os := range []*yamldoc.Value{w.Spec.Get("os", "name"), selector.Get(osLabels[0]), selector.Get(osLabels[1])} {
		if isWindows(os.Text()) {
			return os
		}
	}
	if build := selector.Get(windowsBuildLabel); build != nil {
		return build
	}
	if hostProcess := w.Spec.Get("securityContext", "windowsOptions", "hostProcess"); hostProcess.True() {
		return hostProcess
	}
	if class := w.Spec.Get("runtimeClassName"); strings.Contains(class.Text(), "windows") || strings.HasPrefix(class.Text(), "runhcs-wcow") {
		return class
	}
	// A pod that one term lets onto Windows may run there, whatever the other terms say.
	for _, term := range w.Spec.Get("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms").Items() {
		if expression := first(term.Get("matchExpressions").Items(), admitsWindows); expression != nil {
			return expression
		}
	}
	return nil
}

func isWindows(os string) bool { return strings.EqualFold(os, "windows") }

func admitsWindows(expression *yamldoc.Value) bool {
	key, operator, values := expression.Get("key").Text(), expression.Get("operator").Text(), Texts(expression.Get("values"))
	if slices.Contains(osLabels, key) {
		return operator == "In" && slices.ContainsFunc(values, isWindows) || operator == "NotIn" && slices.Contains(values, "linux")
	}
	return key == windowsBuildLabel && (operator == "In" || operator == "Exists")
}
