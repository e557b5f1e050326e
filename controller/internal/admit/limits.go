package admit

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// limitAgainst says why a LimitRange would have the API server refuse the patched pod; "" if none would.
// The pod as it was written must start instead.
func (d *Decider) limitAgainst(ctx context.Context, namespace string, text, patch []byte) (string, error) {
	var ranges corev1.LimitRangeList
	if err := d.Cache.List(ctx, &ranges, client.InNamespace(namespace)); err != nil || len(ranges.Items) == 0 {
		return "", err
	}
	pod, err := patched(text, patch)
	if err != nil {
		return "", err
	}
	bound := map[corev1.LimitType][]corev1.Container{}
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if c.Name == manifest.ProgramName {
			bound[corev1.LimitTypeContainer] = []corev1.Container{c}
		}
		if i < len(pod.Spec.Containers) || c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			bound[corev1.LimitTypePod] = append(bound[corev1.LimitTypePod], c)
		}
	}
	// The API server gives a container the defaults for what it does not state.
	defaults := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, limits := range ranges.Items {
		for _, item := range limits.Spec.Limits {
			maps.Copy(defaults.Requests, item.DefaultRequest)
			maps.Copy(defaults.Limits, item.Default)
		}
	}
	for _, limits := range ranges.Items {
		for _, item := range limits.Spec.Limits {
			if name := breach(item, bound[item.Type], defaults); name != "" {
				return fmt.Sprintf("with shutdownproxy's container, the pod's %s would be outside LimitRange %s. "+
					"Widen that, or run inject on the manifest and set the container's resources there.", name, limits.Name), nil
			}
		}
	}
	return "", nil
}

func patched(text, patch []byte) (*corev1.Pod, error) {
	steps, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	if text, err = steps.Apply(text); err != nil {
		return nil, err
	}
	pod := &corev1.Pod{}
	return pod, json.Unmarshal(text, pod)
}

// breach names a resource whose sum over some containers is out of bounds.
func breach(item corev1.LimitRangeItem, containers []corev1.Container, defaults corev1.ResourceRequirements) corev1.ResourceName {
	if len(containers) == 0 {
		return ""
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		amount := func(stated, defaults corev1.ResourceList) float64 {
			all := corev1.ResourceList{}
			maps.Copy(all, defaults)
			maps.Copy(all, stated)
			return float64(new(all[name]).MilliValue())
		}
		var request, limit float64
		for _, c := range containers {
			request += amount(c.Resources.Requests, defaults.Requests)
			limit += amount(c.Resources.Limits, defaults.Limits)
		}
		least, most, ratio := amount(item.Min, nil), amount(item.Max, nil), amount(item.MaxLimitRequestRatio, nil)/1000
		if request < least || most > 0 && max(request, limit) > most || ratio > 0 && limit > ratio*request || limit > 0 && request > limit {
			return name
		}
	}
	return ""
}
