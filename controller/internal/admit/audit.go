package admit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
)

// A pod's Service may be applied just after it.
const auditDelay = 5 * time.Second

// Audit finds the pods that the webhook missed, which a webhook that is down cannot say itself.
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
			Name: "shutdownproxy_controller_missed_total", Help: "Times that a workload was found with a pod that the webhook would have injected, and did not.",
		}),
	}
}

// Consider takes a pod that does not run shutdownproxy.
func (a *Audit) Consider(pod *corev1.Pod) {
	a.queue.AddAfter(client.ObjectKeyFromObject(pod), auditDelay)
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
	if enabled, err := a.decider.enabled(ctx, key.Namespace); !enabled {
		return err
	}
	trimmed, pod := &corev1.Pod{}, &corev1.Pod{}
	if err := a.decider.Cache.Get(ctx, key, trimmed); err != nil {
		return err
	}
	owner := workload.OwnerOf(trimmed)
	if _, judged := a.judged.Get(owner); judged || trimmed.DeletionTimestamp != nil {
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
	if a.judged.Add(owner, true, repeatAfter); v.patch != nil {
		a.missed.Inc()
		a.decider.announce(ctx, a.events, notice{owner, workload.Event{Type: corev1.EventTypeWarning, Reason: "NotWired", Key: string(owner.UID), Message: fmt.Sprintf(
			"Pod %s runs without shutdownproxy: it was created before its Service or its namespace's label, or while the webhook did not answer. Replace it, as kubectl rollout restart does.", pod.Name)}})
	}
	return nil
}
