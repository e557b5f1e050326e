package admit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
)

const (
	// The API server gives up a second later.
	admissionTimeout = 2 * time.Second
	// A workload's pods have the same notes, so each is told once in this long.
	repeatAfter, noticesRemembered = 10 * time.Minute, 4096
	noticesQueued                  = 256
	noticeTimeout                  = 10 * time.Second
)

// Webhook admits every pod, and patches those that it can inject.
type Webhook struct {
	decider    *Decider
	events     client.Writer
	admissions *prometheus.CounterVec
	seconds    prometheus.Histogram
	notices    chan notice
	told       *cache.LRUExpireCache
}

type notice struct {
	owner workload.Owner
	event workload.Event
}

// NewWebhook registers its metrics. Its Events wait for Start.
func NewWebhook(decider *Decider, events client.Writer, metrics prometheus.Registerer) *Webhook {
	w := &Webhook{
		decider: decider, events: events, notices: make(chan notice, noticesQueued), told: cache.NewLRUExpireCache(noticesRemembered),
		admissions: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "shutdownproxy_controller_admissions_total", Help: "Calls of the webhook, by what the pod got.",
		}, []string{"result"}),
		seconds: promauto.With(metrics).NewHistogram(prometheus.HistogramOpts{
			Name: "shutdownproxy_controller_admission_seconds", Help: "The time that the webhook took to decide.",
			Buckets: []float64{.001, .002, .005, .01, .02, .05, .1, .5, 2},
		}),
	}
	for _, r := range []result{captured, watched, relayed, skipped, refused, failed} {
		w.admissions.WithLabelValues(string(r))
	}
	return w
}

// Handle never denies: failurePolicy: Ignore covers only a webhook that does not answer.
func (w *Webhook) Handle(ctx context.Context, request admission.Request) admission.Response {
	response := admission.Allowed("")
	if request.Operation != admissionv1.Create || request.Kind.Kind != "Pod" || request.SubResource != "" {
		return response
	}
	defer prometheus.NewTimer(w.seconds).ObserveDuration()
	pod := &corev1.Pod{}
	v, err := w.judge(ctx, request, pod)
	if err != nil {
		slog.Warn("a pod starts as it was written", "namespace", request.Namespace, "error", err)
		v = verdict{result: failed, notes: []string{err.Error()}}
	}
	if v.patch != nil {
		response.Patch, response.PatchType = v.patch, new(admissionv1.PatchTypeJSONPatch)
	}
	events := v.events()
	for _, event := range events {
		if event.Type == corev1.EventTypeWarning {
			response.Warnings = append(response.Warnings, "shutdownproxy: "+workload.Bounded(event.Message))
		}
	}
	if request.DryRun != nil && *request.DryRun {
		return response
	}
	w.admissions.WithLabelValues(string(v.result)).Inc()
	// A pod with no owner has no UID yet for an Event to refer to. Whoever creates it sees the warning.
	if owner := workload.OwnerOf(pod); owner.UID != "" {
		for _, event := range events {
			select {
			case w.notices <- notice{owner, event}:
			default: // The metric has it, and admission must not wait.
			}
		}
	}
	return response
}

func (w *Webhook) judge(ctx context.Context, request admission.Request, pod *corev1.Pod) (v verdict, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("panic in the webhook", "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("a bug in the webhook: %v", cause)
		}
	}()
	if err := json.Unmarshal(request.Object.Raw, pod); err != nil {
		return verdict{}, err
	}
	pod.Namespace = request.Namespace
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	return w.decider.decide(ctx, pod, request.Object.Raw)
}

func (v verdict) events() (events []workload.Event) {
	if v.result == refused || v.result == failed {
		message := "Pods start without shutdownproxy: " + strings.Join(v.notes, " ")
		return []workload.Event{{Type: corev1.EventTypeWarning, Reason: "NotWired", Message: message, Key: message}}
	}
	for _, fault := range v.faults {
		events = append(events, workload.Event{Type: corev1.EventTypeWarning, Reason: "SettingIgnored", Message: fault, Key: fault})
	}
	for _, note := range v.notes {
		events = append(events, workload.Event{Type: corev1.EventTypeNormal, Reason: "WiringNote", Message: note, Key: note})
	}
	return events
}

// Start makes the Events, until the context ends.
func (w *Webhook) Start(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case n := <-w.notices:
			key := workload.Digest(string(n.owner.UID) + n.event.Key)
			if _, told := w.told.Get(key); told {
				continue
			}
			w.told.Add(key, true, repeatAfter)
			w.decider.announce(ctx, w.events, n)
		}
	}
}

// NeedLeaderElection is false, since every replica admits.
func (w *Webhook) NeedLeaderElection() bool { return false }

func (d *Decider) announce(ctx context.Context, to client.Writer, n notice) {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	ref, err := d.Finder.Find(ctx, n.owner)
	if err == nil {
		err = workload.Announce(ctx, to, ref, n.event)
	}
	if err != nil {
		slog.Warn("cannot create an Event", "namespace", n.owner.Namespace, "owner", n.owner.String(), "error", err)
	}
}
