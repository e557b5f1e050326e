package admit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// A pod's Service may be applied just after it.
const auditDelay = 2 * time.Second

// The values of a namespace's label.
const enabled, audited = "enabled", "audit"

// Audit says what the pods of an audited namespace would get. In an enabled one it finds the pods
// that the webhook missed, which a webhook that is down cannot say itself.
type Audit struct {
	decider *Decider
	live    client.Reader
	events  client.Writer
	missed  prometheus.Counter
	queue   workqueue.TypedDelayingInterface[client.ObjectKey]
	// judged has the owners of which a pod has been looked at. Their other pods are alike.
	judged *cache.LRUExpireCache
}

// NewAudit registers its metric. It looks at nothing before Start.
func NewAudit(decider *Decider, live client.Reader, events client.Writer, metrics prometheus.Registerer) *Audit {
	return &Audit{
		decider: decider, live: live, events: events, judged: cache.NewLRUExpireCache(noticesRemembered),
		queue: workqueue.NewTypedDelayingQueue[client.ObjectKey](),
		missed: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "shutdownproxy_controller_missed_total", Help: "Workloads that were found with a pod that the webhook had missed.",
		}),
	}
}

// Consider takes a pod that does not run shutdownproxy.
func (a *Audit) Consider(pod *corev1.Pod) {
	a.queue.AddAfter(client.ObjectKeyFromObject(pod), auditDelay)
}

// ConsiderLabel takes the pods of a namespace that has just been labelled for an audit.
func (a *Audit) ConsiderLabel(ctx context.Context, before, after *corev1.Namespace) {
	if before.Labels[manifest.NamespaceLabel] == audited || after.Labels[manifest.NamespaceLabel] != audited {
		return
	}
	var pods corev1.PodList
	if err := a.decider.Cache.List(ctx, &pods, client.InNamespace(after.Name)); err != nil {
		slog.Warn("cannot list the pods to audit", "namespace", after.Name, "error", err)
	}
	for i := range pods.Items {
		a.Consider(&pods.Items[i])
	}
}

// Start looks at the pods, until the context ends.
func (a *Audit) Start(ctx context.Context) error {
	defer context.AfterFunc(ctx, a.queue.ShutDown)()
	for key, over := a.queue.Get(); !over; key, over = a.queue.Get() {
		if err := a.audit(ctx, key); client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
			slog.Warn("cannot tell whether a pod should have been injected", "pod", key.String(), "error", err)
		}
		a.queue.Done(key)
	}
	return nil
}

func (a *Audit) audit(ctx context.Context, key client.ObjectKey) error {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	var namespace corev1.Namespace
	err := a.decider.Cache.Get(ctx, client.ObjectKey{Name: key.Namespace}, &namespace)
	label := namespace.Labels[manifest.NamespaceLabel]
	if label != enabled && label != audited {
		return err
	}
	trimmed, pod := &corev1.Pod{}, &corev1.Pod{}
	if err := a.decider.Cache.Get(ctx, key, trimmed); err != nil {
		return err
	}
	owner := workload.OwnerOf(trimmed)
	question := [2]any{owner, label}
	if _, judged := a.judged.Get(question); judged || trimmed.DeletionTimestamp != nil {
		return nil
	}
	if err := a.live.Get(ctx, key, pod); err != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return err
	}
	text, _ := json.Marshal(pod) // What was decoded can be encoded.
	v, err := a.decider.decide(ctx, pod, text)
	if err != nil {
		return err
	}
	a.judged.Add(question, true, repeatAfter)
	switch {
	case label == audited && v.result != skipped:
		a.decider.announce(ctx, a.events, notice{owner, v.forecast()})
	case label == enabled && v.patch != nil:
		a.missed.Inc()
		a.decider.announce(ctx, a.events, notice{owner, workload.Event{Type: corev1.EventTypeWarning, Reason: "NotWired", Key: string(owner.UID), Message: fmt.Sprintf(
			"Pod %s runs without shutdownproxy, because it was created before its namespace had the label, or while the webhook did not answer. "+
				"Replace it, as kubectl rollout restart does.", pod.Name)}})
	}
	return nil
}

// forecast is an audit's Event.
func (v verdict) forecast() workload.Event {
	message := "With the label enabled, pods would get shutdownproxy, which " + v.summary + "."
	if v.patch == nil {
		message = "With the label enabled, pods would still start without shutdownproxy:"
	}
	message = strings.Join(slices.Concat([]string{message}, v.faults, v.notes), " ")
	return workload.Event{Type: corev1.EventTypeNormal, Reason: "WouldInject", Message: message, Key: message}
}
