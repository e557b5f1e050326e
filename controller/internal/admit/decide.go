// Package admit injects new pods, as inject would.
package admit

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

const (
	// These are the app.kubernetes.io/name of the chart's own pods.
	controllerName, agentName = "shutdownproxy-controller", "shutdownproxy-agent"

	// The next rollout may lag more than any so far.
	lagMargin = 1.5
	// Leaves time to inject the pod without what two look-ups could not find.
	lookUpTimeout = 750 * time.Millisecond
)

// Decider gives inject a pod and what is around it.
type Decider struct {
	Cache    client.Reader
	Finder   *workload.Finder
	Image    string
	Defaults Defaults
	// LongestLearnt caps a wait that is learnt.
	LongestLearnt time.Duration
}

// Surroundings are the kinds that a Decider reads from its cache.
func Surroundings() []client.Object {
	return []client.Object{&corev1.Namespace{}, &corev1.Service{}, &corev1.LimitRange{}, &networkingv1.Ingress{}, &networkingv1.NetworkPolicy{}, &api.DrainReport{}}
}

type result string

const (
	captured result = result(inject.Capture)
	watched  result = result(inject.Watch)
	relayed  result = result(inject.Relay)
	// skipped pods are not meant to be injected, or are so already. Those that are refused or failed were meant to be.
	skipped result = "skipped"
	refused result = "refused"
	failed  result = "failed"
)

type verdict struct {
	result result
	patch  []byte
	// notes say why a pod was refused, or what its owners should know of how it was injected.
	notes []string
	// faults are the settings that were ignored.
	faults []string
	// summary says in a line what the pod gets.
	summary string
}

// exempt pods are our own, a node's static ones, of which the API has only a copy, and Knative's, which are injected in their Service.
// A pod that has a record is injected already, by inject or by an earlier call for this same admission.
func exempt(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem || slices.Contains([]string{controllerName, agentName}, pod.Labels["app.kubernetes.io/name"]) ||
		pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || pod.Labels["serving.knative.dev/revision"] != "" || pod.Annotations[manifest.RecordAnnotation] != ""
}

// decide works on the pod's text, which may have fields that are newer than its type.
func (d *Decider) decide(ctx context.Context, pod *corev1.Pod, text []byte) (verdict, error) {
	if exempt(pod) {
		return verdict{result: skipped}, nil
	}
	others, err := d.surroundings(ctx, pod)
	if err != nil {
		return verdict{}, err
	}
	w, err := manifest.ForPod(text, others...)
	if err != nil {
		return verdict{}, err
	}
	// A Job is not rolled out, and takes no traffic even if it shares a Service's labels.
	if asked, declined := w.AsksForInjection(); declined || !asked && (w.RunsToCompletion() || w.Windows() != nil) {
		return verdict{result: skipped}, nil
	}
	var v verdict
	decision, err := v.decideWithFallback(w, d.options(ctx, pod, &v), d.Defaults)
	switch {
	case err != nil:
		return verdict{}, err
	case decision.Refusal != nil:
		return verdict{result: refused, notes: []string{explain(decision.Refusal)}}, nil //nolint:nilerr // A refusal is a verdict, not a failure.
	case decision.Action == inject.Skip:
		return verdict{result: skipped}, nil
	}
	v.result, v.summary = result(decision.Action), decision.Reason
	v.patch, err = json.Marshal([]map[string]any{
		{"op": "add", "path": "/metadata/annotations", "value": decision.Template.Get("metadata", "annotations")},
		{"op": "add", "path": "/spec", "value": decision.Template.Get("spec")},
	})
	return v, err
}

// options has what the cluster shows of a pod's workload. What cannot be found out is noted, and the pod is injected without it.
func (d *Decider) options(ctx context.Context, pod *corev1.Pod, v *verdict) inject.Options {
	options := inject.Options{Image: d.Image}
	var err error
	switch wait := cmp.Or(pod.Annotations[manifest.SettingMinWait.Annotation()], d.Defaults.minWait); wait {
	case "", fixedWait:
	case learntWait:
		if options.LeastWait, err = d.learn(ctx, pod); err != nil {
			v.notes = append(v.notes, "no wait was learnt: "+err.Error())
		}
	default:
		v.faults = append(v.faults, fmt.Sprintf("The annotation %s is ignored: %v.", manifest.SettingMinWait.Annotation(), errMinWait))
	}
	if options.CannotSurge, err = d.cannotSurge(ctx, pod); err != nil {
		v.notes = append(v.notes, "its Deployment could not be read, so it is taken to surge: "+err.Error())
	}
	return options
}

// cannotSurge asks what inject would see in the pod's Deployment. A pod shows its other kinds of owner itself.
func (d *Decider) cannotSurge(ctx context.Context, pod *corev1.Pod) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	return d.Finder.CannotSurge(ctx, workload.OwnerOf(pod))
}

// surroundings returns, as JSON, what inject would find beside the pod in a chart.
func (d *Decider) surroundings(ctx context.Context, pod *corev1.Pod) (texts [][]byte, err error) {
	var (
		namespace corev1.Namespace
		services  corev1.ServiceList
		limits    corev1.LimitRangeList
		ingresses networkingv1.IngressList
		policies  networkingv1.NetworkPolicyList
	)
	if err := d.Cache.Get(ctx, client.ObjectKey{Name: pod.Namespace}, &namespace); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	for _, list := range []client.ObjectList{&services, &limits, &ingresses, &policies} {
		if err := d.Cache.List(ctx, list, client.InNamespace(pod.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	// Each object is a shallow copy, so setting its kind leaves the cache alone.
	add := func(o client.Object, version schema.GroupVersion, kind string) {
		o.GetObjectKind().SetGroupVersionKind(version.WithKind(kind))
		text, _ := json.Marshal(o) // What was decoded can be encoded.
		texts = append(texts, text)
	}
	add(&namespace, corev1.SchemeGroupVersion, "Namespace")
	for i := range limits.Items {
		add(&limits.Items[i], corev1.SchemeGroupVersion, "LimitRange")
	}
	var names []string
	for i := range services.Items {
		if service := &services.Items[i]; manifest.MaySelect(service.Spec.Selector, pod.Labels) {
			add(service, corev1.SchemeGroupVersion, "Service")
			names = append(names, service.Name)
		}
	}
	for i := range ingresses.Items {
		if len(names) > 0 && mayReach(&ingresses.Items[i], names) {
			add(&ingresses.Items[i], networkingv1.SchemeGroupVersion, "Ingress")
		}
	}
	// Only a relay, which has to be asked for, has a port that a policy could block.
	if pod.Annotations[manifest.SettingDrain.Annotation()] != "" || d.Defaults.over(inject.Options{}).Drain == inject.DrainRelay {
		for i := range policies.Items {
			add(&policies.Items[i], networkingv1.SchemeGroupVersion, "NetworkPolicy")
		}
	}
	return texts, nil
}

// mayReach keeps a namespace's other Ingresses from being parsed for each pod.
func mayReach(ingress *networkingv1.Ingress, services []string) bool {
	names := func(backend *networkingv1.IngressBackend) bool {
		// An ALB's action names its Services in an annotation.
		return backend != nil && backend.Service != nil && (slices.Contains(services, backend.Service.Name) || backend.Service.Port.Name == "use-annotation")
	}
	return names(ingress.Spec.DefaultBackend) || slices.ContainsFunc(ingress.Spec.Rules, func(rule networkingv1.IngressRule) bool {
		return rule.HTTP != nil && slices.ContainsFunc(rule.HTTP.Paths, func(path networkingv1.HTTPIngressPath) bool { return names(&path.Backend) })
	})
}

// learn returns, in seconds, the least that a pod should wait, to judge by those before it.
func (d *Decider) learn(ctx context.Context, pod *corev1.Pod) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	ref, err := d.Finder.Find(ctx, workload.OwnerOf(pod))
	if err != nil {
		return 0, err
	}
	var record api.DrainReport
	if err := d.Cache.Get(ctx, ref.ReportKey(), &record); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	return int(min(math.Ceil(lagMargin*record.Status.LongestLag.Seconds()), d.LongestLearnt.Seconds())), nil
}
