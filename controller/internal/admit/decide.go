// Package admit injects new pods, as inject would.
package admit

import (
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
	waitAnnotation = "shutdownproxy/min-wait"
	// ownName is the app.kubernetes.io/name of the controller's pods.
	ownName = "shutdownproxy-controller"

	// The next rollout may lag more than any so far.
	lagMargin = 1.5
	// Leaves time to inject the pod without what two look-ups could not find.
	lookUpTimeout = 750 * time.Millisecond
)

// Decider gives inject a pod and what is around it.
type Decider struct {
	Cache  client.Reader
	Finder *workload.Finder
	Image  string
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
}

// enabled is what the webhook's selector asks of a namespace.
func (d *Decider) enabled(ctx context.Context, name string) (bool, error) {
	var namespace corev1.Namespace
	err := d.Cache.Get(ctx, client.ObjectKey{Name: name}, &namespace)
	return namespace.Labels[manifest.NamespaceLabel] == "enabled", err
}

// exempt pods are our own, a node's static ones, of which the API has only a copy, and Knative's, which are injected in their Service.
func exempt(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem || pod.Labels["app.kubernetes.io/name"] == ownName ||
		pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || pod.Labels["serving.knative.dev/revision"] != ""
}

// decide works on the pod's text, which may have fields that are newer than its type.
func (d *Decider) decide(ctx context.Context, pod *corev1.Pod, text []byte) (verdict, error) {
	// A pod that has a record is injected, by inject or by an earlier call for this same admission.
	if exempt(pod) || pod.Annotations[manifest.RecordAnnotation] != "" {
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
	options := inject.Options{Image: d.Image, BehindService: true}
	var v verdict
	if options.LeastWait, err = d.learn(ctx, pod); err != nil {
		v.notes = append(v.notes, "no wait was learnt: "+err.Error())
	}
	if len(w.Services) > 0 || pod.Annotations[manifest.NamespaceLabel] != "" {
		if options.CannotSurge, err = d.cannotSurge(ctx, pod); err != nil {
			v.notes = append(v.notes, "its Deployment could not be read, so it is taken to surge: "+err.Error())
		}
	}
	decision, err := inject.Decide(w, options)
	if err != nil {
		return verdict{}, err
	}
	if refusal := decision.Refusal; refusal != nil {
		return verdict{result: refused, notes: slices.Concat([]string{refusal.Cause + "."}, refusal.Steps)}, nil //nolint:nilerr // A refusal is a verdict, not a failure.
	}
	if decision.Action == inject.Skip {
		return verdict{result: skipped}, nil
	}
	for _, note := range decision.Notes {
		v.notes = append(v.notes, note.Text)
	}
	v.result = result(decision.Action)
	if v.patch, err = json.Marshal([]map[string]any{
		{"op": "add", "path": "/metadata/annotations", "value": decision.Template.Get("metadata", "annotations")},
		{"op": "add", "path": "/spec", "value": decision.Template.Get("spec")},
	}); err != nil {
		return verdict{}, err
	}
	if cause, err := d.limitAgainst(ctx, pod.Namespace, text, v.patch); cause != "" || err != nil {
		return verdict{result: refused, notes: []string{cause}}, err
	}
	return v, nil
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
		ingresses networkingv1.IngressList
		policies  networkingv1.NetworkPolicyList
	)
	if err := d.Cache.Get(ctx, client.ObjectKey{Name: pod.Namespace}, &namespace); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	for _, list := range []client.ObjectList{&services, &ingresses, &policies} {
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
	// Only a relay, which needs an annotation, has a port that a policy could block.
	if pod.Annotations["shutdownproxy/drain"] != "" {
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
	switch value, set := pod.Annotations[waitAnnotation]; {
	case !set:
		return 0, nil
	case value != "learn":
		return 0, fmt.Errorf("the only value of %s is learn; for a fixed wait, put --min-wait in shutdownproxy/flags", waitAnnotation)
	}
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
