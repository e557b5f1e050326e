package admit

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/apitest"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "shop", Name: name} }

// newPod takes pairs of annotations, without their prefix.
func newPod(annotations ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", GenerateName: "web-", Labels: map[string]string{"app": "web"}, Annotations: map[string]string{},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "web", UID: "1", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}}}},
	}
	for i := 0; i < len(annotations); i += 2 {
		pod.Annotations["shutdownproxy/"+annotations[i]] = annotations[i+1]
	}
	return pod
}

func newWebhook(others ...client.Object) *Webhook {
	server := apitest.New(append(others, &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "web", "rollouts-pod-template-hash": "older"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}},
	}})...)
	decider := &Decider{Cache: server, Finder: workload.NewFinder(server), Image: "shutdownproxy:1", LongestLearnt: 2 * time.Minute}
	return NewWebhook(decider, server, prometheus.NewRegistry())
}

func request(namespace string, text []byte) admission.Request {
	return admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
		Operation: admissionv1.Create, Kind: metav1.GroupVersionKind{Kind: "Pod"}, Namespace: namespace, Object: runtime.RawExtension{Raw: text},
	}}
}

// admit returns the pod as it would be stored, and the warnings.
func admit(t *testing.T, w *Webhook, pod *corev1.Pod) (*corev1.Pod, string) {
	t.Helper()
	text, err := json.Marshal(pod)
	require.NoError(t, err)
	response := w.Handle(t.Context(), request(pod.Namespace, text))
	require.True(t, response.Allowed)
	if response.Patch != nil {
		pod, err = patched(text, response.Patch)
		require.NoError(t, err)
	}
	return pod, strings.Join(response.Warnings, "\n")
}

func sidecarArgs(pod *corev1.Pod) (args []string) {
	for _, c := range pod.Spec.InitContainers {
		args = append(args, c.Args...)
	}
	return args
}

func TestWhichPodsAreInjected(t *testing.T) {
	for name, c := range map[string]struct {
		edit     func(*corev1.Pod)
		injected bool
	}{
		"behind a Service": {func(*corev1.Pod) {}, true},
		"behind none":      {func(p *corev1.Pod) { p.Labels = nil }, true},
		"a Job's":          {func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }, false},
		"a Job's that asks": {func(p *corev1.Pod) {
			p.Spec.RestartPolicy, p.Annotations["shutdownproxy/inject"] = corev1.RestartPolicyNever, "true"
		}, true},
		"for Windows":   {func(p *corev1.Pod) { p.Spec.OS = &corev1.PodOS{Name: corev1.Windows} }, false},
		"declined":      {func(p *corev1.Pod) { p.Annotations["shutdownproxy/inject"] = "false" }, false},
		"kube-system's": {func(p *corev1.Pod) { p.Namespace, p.Annotations["shutdownproxy/inject"] = "kube-system", "true" }, false},
		"our own":       {func(p *corev1.Pod) { p.Labels["app.kubernetes.io/name"] = agentName }, false},
		"static":        {func(p *corev1.Pod) { p.Annotations[corev1.MirrorPodAnnotationKey] = "1" }, false},
		"Knative's":     {func(p *corev1.Pod) { p.Labels["serving.knative.dev/revision"] = "web-1" }, false},
	} {
		pod := newPod()
		c.edit(pod)
		stored, warnings := admit(t, newWebhook(), pod)
		assert.Equal(t, c.injected, stored != pod, name)
		assert.Empty(t, warnings, name)
	}
}

func TestASecondCallChangesNothingThatAnotherWebhookDid(t *testing.T) {
	w := newWebhook()
	for _, drain := range []string{"watch", "relay"} {
		pod, _ := admit(t, w, newPod("drain", drain))
		require.Len(t, pod.Spec.InitContainers, 1)
		pod.Spec.InitContainers[0].Image = "mirror.test/shutdownproxy:1"
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "istio-proxy"})
		again, warnings := admit(t, w, pod)
		assert.Same(t, pod, again)
		assert.Empty(t, warnings)
	}
}

func TestALearntWaitOnlyEverLengthens(t *testing.T) {
	alb := &networkingv1.Ingress{ObjectMeta: named("front"), Spec: networkingv1.IngressSpec{
		IngressClassName: new("alb"), DefaultBackend: &networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: "web"}},
	}}
	alb.Annotations = map[string]string{"alb.ingress.kubernetes.io/target-type": "ip"}
	for _, c := range []struct {
		lag          time.Duration
		flags, want  string
		sleep, grace int64
		others       []client.Object
	}{
		{lag: 12100 * time.Millisecond, want: "19s", grace: 30 + 19 + 25},
		{lag: 2 * time.Second, want: "", grace: 30 + 5 + 25},
		{lag: 24 * time.Hour, want: "120s", grace: 30 + 120 + 25},
		{lag: 12 * time.Second, flags: "--min-wait=40s", want: "40s", grace: 30 + 40 + 25},
		{lag: 12 * time.Second, flags: "--min-wait=10s", want: "18s", grace: 30 + 18 + 25},
		{lag: 12 * time.Second, flags: "--max-wait=15s", want: "15s", grace: 30 + 16},
		{lag: 12 * time.Second, sleep: 20, want: "20s", grace: 10 + 20 + 25},
		{lag: 12 * time.Second, others: []client.Object{alb}, want: "70s", grace: 30 + 70 + 25},
	} {
		pod := newPod("min-wait", "learn", "flags", c.flags)
		if c.sleep > 0 {
			pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: c.sleep}}}
		}
		record := &api.DrainReport{ObjectMeta: named("daemonset-web"), Status: api.Status{LongestLag: metav1.Duration{Duration: c.lag}}}
		stored, warnings := admit(t, newWebhook(append(c.others, record)...), pod)
		require.Empty(t, warnings)
		var wait string
		for _, arg := range sidecarArgs(stored) {
			if value, found := strings.CutPrefix(arg, "--min-wait="); found {
				wait = value
			}
		}
		assert.Equal(t, c.want, wait, "%+v", c)
		assert.Equal(t, c.grace, *stored.Spec.TerminationGracePeriodSeconds, "%+v", c)
	}
}

func TestABadAnnotationGivesTheDefaultInjectionAndAWarning(t *testing.T) {
	policy := &networkingv1.NetworkPolicy{ObjectMeta: named("only"), Spec: networkingv1.NetworkPolicySpec{
		Ingress: []networkingv1.NetworkPolicyIngressRule{{Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(8080))}}}},
	}}
	for cause, pod := range map[string]*corev1.Pod{
		"neither true nor false":   newPod("inject", "flase"),
		"is no annotation":         newPod("drian", "relay"),
		"give auto, relay or":      newPod("drain", "neither"),
		"give learn or fixed":      newPod("min-wait", "10s"),
		"does not fit":             newPod("flags", "--min-wait=20s --max-wait=10s"),
		"and not the relay's port": newPod("drain", "relay"),
		`\u001b[2J\u000a`:          newPod("supervise", "true", "container", "a\x1b[2J\n"+strings.Repeat("é", 5000)),
	} {
		w := newWebhook(policy.DeepCopy())
		stored, warnings := admit(t, w, pod)
		assert.Contains(t, sidecarArgs(stored), "--capture=8080", cause)
		assert.Contains(t, warnings, cause)
		assert.Less(t, len(warnings), 1100)
		assert.Len(t, w.notices, 1)
	}
}

func TestAPodThatCannotBeInjectedStartsAsItWasWritten(t *testing.T) {
	pod := newPod()
	pod.Spec.Volumes = []corev1.Volume{{Name: "shutdownproxy"}}
	stored, warnings := admit(t, newWebhook(), pod)
	assert.Same(t, pod, stored)
	assert.Equal(t, "shutdownproxy: Pods start without shutdownproxy: the name shutdownproxy is taken. Rename or delete this entry.", warnings)
}

func TestAPodWithNoServiceAndNoDeclaredPortIsCapturedOnItsReadinessPort(t *testing.T) {
	pod := newPod()
	pod.Labels, pod.Spec.Containers[0].Ports = nil, nil
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(3000)}}}
	stored, _ := admit(t, newWebhook(), pod)
	assert.Contains(t, sidecarArgs(stored), "--capture=3000")
}

func TestTheFleetsDefaultsApplyUnlessAPodOverridesThemOrTheyDoNotFit(t *testing.T) {
	w := newWebhook()
	require.NoError(t, w.decider.Defaults.Set("drain=watch"))
	require.NoError(t, w.decider.Defaults.Set("flags=--min-wait=9s"))
	stored, _ := admit(t, w, newPod())
	assert.Subset(t, sidecarArgs(stored), []string{"--watch=8080", "--min-wait=9s"})
	stored, _ = admit(t, w, newPod("drain", "neither"))
	assert.Subset(t, sidecarArgs(stored), []string{"--watch=8080", "--min-wait=9s"})
	stored, _ = admit(t, w, newPod("drain", "auto", "flags", "--min-wait=7s"))
	assert.Contains(t, sidecarArgs(stored), "--capture=8080")
	assert.Equal(t, "--min-wait=7s", sidecarArgs(stored)[len(sidecarArgs(stored))-1])

	require.NoError(t, w.decider.Defaults.Set("supervise=true"))
	userless := newPod()
	userless.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true)}
	stored, warnings := admit(t, w, userless)
	assert.Contains(t, sidecarArgs(stored), "--capture=8080")
	assert.Contains(t, warnings, "The chart's defaults are ignored")
	assert.NotContains(t, warnings, "The pod's annotations")

	require.NoError(t, w.decider.Defaults.Set("balancer=f5"))
	require.ErrorContains(t, w.decider.Defaults.Validate("image"), "f5")
	require.Error(t, w.decider.Defaults.Set("drian=watch"))
}

func TestALimitRangeNeverRefusesAPodOnOurAccount(t *testing.T) {
	memory := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(amount)}
	}
	for _, c := range []struct {
		item     corev1.LimitRangeItem
		injected bool
	}{
		{corev1.LimitRangeItem{Type: corev1.LimitTypeContainer, Min: memory("16Mi"), Max: memory("1Gi")}, true},
		{corev1.LimitRangeItem{Type: corev1.LimitTypeContainer, Min: memory("100Mi")}, false},
		{corev1.LimitRangeItem{Type: corev1.LimitTypeContainer, MaxLimitRequestRatio: memory("2")}, false},
		{corev1.LimitRangeItem{Type: corev1.LimitTypePod, Max: memory("1Gi")}, false},
		{corev1.LimitRangeItem{Type: corev1.LimitTypePod, Max: memory("2Gi")}, true},
	} {
		pod := newPod()
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: memory("512Mi"), Limits: memory("1Gi")}
		stored, _ := admit(t, newWebhook(&corev1.LimitRange{ObjectMeta: named("limits"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{c.item}}}), pod)
		assert.Equal(t, c.injected, stored != pod, "%+v", c.item)
	}
}

func TestADefaultThatTheSidecarWouldGetCountsTowardsThePodsMaximum(t *testing.T) {
	storage := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse(amount)}
	}
	for most, injected := range map[string]bool{"1500Mi": false, "2Gi": true} {
		pod := newPod()
		stored, _ := admit(t, newWebhook(&corev1.LimitRange{ObjectMeta: named("limits"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{
			{Type: corev1.LimitTypeContainer, Default: storage("1Gi"), DefaultRequest: storage("1Gi")}, {Type: corev1.LimitTypePod, Max: storage(most)},
		}}}), pod)
		assert.Equal(t, injected, stored != pod, most)
	}
}

func TestNeitherBadInputNorABugDeniesAPod(t *testing.T) {
	good, err := json.Marshal(newPod())
	require.NoError(t, err)
	w := newWebhook()
	w.decider.Cache = nil
	for _, text := range [][]byte{nil, []byte(`{"spec": 1}`), good} {
		response := w.Handle(t.Context(), request("shop", text))
		assert.True(t, response.Allowed)
		assert.Nil(t, response.Patch)
		assert.Len(t, response.Warnings, 1)
	}
}

func TestADryRunMakesNoEvent(t *testing.T) {
	text, err := json.Marshal(newPod("drain", "neither"))
	require.NoError(t, err)
	w, dry := newWebhook(), request("shop", text)
	dry.DryRun = new(true)
	assert.Len(t, w.Handle(t.Context(), dry).Warnings, 1)
	assert.Empty(t, w.notices)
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
