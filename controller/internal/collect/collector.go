// Package collect keeps DrainReports: the reports in pods' termination messages, and a census of the present pods.
package collect

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/drain"
)

const (
	workers      = 4
	writeTimeout = 30 * time.Second
	// The wait after a failed write grows from the one to the other.
	firstRetry, lastRetry = 20 * time.Millisecond, 30 * time.Second
	// A namesake's record goes with it, well within these retries; if it stays, it is our workload that has gone.
	namesakeRetries = 13
	// Bounds the memory that a long outage of the API server takes, for each ReplicaSet or other owner.
	mostPending = 10_000
)

var errNamesake = errors.New("its record belongs to another workload of the same name")

// Collector handles the events of an informer of trimmed pods. It is no reconciler, since a deleted pod's
// report is only in the event. Every replica listens, and the leader writes.
type Collector struct {
	// ExpectRules is set where the node agent is installed, so that a pod without its rules is a fault.
	ExpectRules bool

	// cached reads from the cache, and writes.
	cached client.Client
	live   client.Reader
	finder *workload.Finder
	queue  workqueue.TypedRateLimitingInterface[workload.Owner]
	// questions has the digests of the pods to ask about their rules.
	questions workqueue.TypedRateLimitingInterface[string]
	ask       func(ctx context.Context, admin string) drain.Capture

	mu      sync.Mutex
	leading bool
	pods    map[string]*sighting // the injected ones, by digest
	// pending has what is not known to be written. An owner with no endings only needs its census taken.
	pending map[workload.Owner][]ending
	swept   time.Time
}

// sighting is what a pod has shown so far.
type sighting struct {
	member
	owner workload.Owner
	// workload is empty until the owner's record has been written.
	workload types.UID
	// rules is empty until the sidecar has been asked.
	rules drain.Capture
	// ended lists the latest runs. Its status now has the last shown of them.
	ended []string
	shown int
	// running is the ID of shutdownproxy's latest container.
	running string
}

// New returns a collector that writes nothing before Start.
func New(cached client.Client, live client.Reader, finder *workload.Finder) *Collector {
	return &Collector{
		cached: cached, live: live, finder: finder, pods: map[string]*sighting{}, pending: map[workload.Owner][]ending{},
		queue:     workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[workload.Owner](firstRetry, lastRetry)),
		questions: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstQuestion, slowestQuestion)),
		ask:       askSidecar,
	}
}

// OnAdd is for the informer.
func (c *Collector) OnAdd(pod any, _ bool) { c.see(pod.(*corev1.Pod), false) }

// OnUpdate is for the informer, which takes a pod that was replaced while it did not watch for the same one.
func (c *Collector) OnUpdate(before, after any) {
	if before.(*corev1.Pod).UID != after.(*corev1.Pod).UID {
		c.OnDelete(before)
	}
	c.see(after.(*corev1.Pod), false)
}

// OnDelete is for the informer.
func (c *Collector) OnDelete(pod any) {
	if missed, ok := pod.(toolscache.DeletedFinalStateUnknown); ok {
		pod = missed.Obj
	}
	if pod, ok := pod.(*corev1.Pod); ok {
		c.see(pod, true)
	}
}

func (c *Collector) see(pod *corev1.Pod, gone bool) {
	now, digest := time.Now(), podDigest(pod)
	c.mu.Lock()
	defer c.mu.Unlock()
	s, known := c.pods[digest]
	if !known && !Injected(pod) {
		return
	}
	if !known {
		s = &sighting{}
		c.pods[digest] = s
	}
	// Deleting a workload's pods as orphans does not make each a workload.
	if !known || metav1.GetControllerOfNoCopy(pod) != nil {
		s.owner = workload.OwnerOf(pod)
	}
	if id := running(pod); id != "" {
		s.running = id
	}
	before := s.member
	if s.member = memberOf(pod); c.leading && s.admin != before.admin {
		c.questions.AddAfter(digest, firstQuestion)
	}
	shown := endings(pod, now)
	if gone {
		delete(c.pods, digest)
		if s.running != "" {
			shown = append(shown, newEnding(pod, s.running, api.Shutdown{Outcome: api.Unreported}, now))
		}
	}
	var fresh []ending
	s.shown = len(shown)
	for _, e := range shown {
		// What is still shown goes last, or one container's restarts would push out the other's old run.
		if i := slices.Index(s.ended, e.run); i >= 0 {
			s.ended = slices.Delete(s.ended, i, i+1)
		} else {
			fresh = append(fresh, e)
		}
		s.ended = append(s.ended, e.run)
	}
	s.ended = s.ended[max(0, len(s.ended)-runsKept):]
	// A counter's first increase is seen only if it was scraped at zero, so a record is made before it is needed.
	if len(fresh) > 0 || s.present != before.present || s.present && (gone || s.version != before.version) {
		if len(c.pending[s.owner]) < mostPending {
			c.pending[s.owner] = append(c.pending[s.owner], fresh...)
		}
		if c.leading && len(fresh) > 0 {
			c.queue.Add(s.owner)
		} else if c.leading {
			c.queue.AddAfter(s.owner, censusDelay)
		}
	}
	if !c.leading && now.Sub(c.swept) > standbyMemory {
		c.sweep(now)
	}
}

// sweep drops what a standby has held for so long that the leader must have written it, and may have forgotten.
func (c *Collector) sweep(now time.Time) {
	c.swept = now
	live := map[workload.Owner]bool{}
	for _, s := range c.pods {
		live[s.owner] = true
	}
	for owner, held := range c.pending {
		c.pending[owner] = slices.DeleteFunc(held, func(e ending) bool {
			return !c.pods[e.pod].shows(e.run) && now.Sub(e.seen) > standbyMemory
		})
		if len(c.pending[owner]) == 0 && !live[owner] {
			delete(c.pending, owner)
		}
	}
}

// Start writes until the context ends. Call it on the leader, once all existing pods have been seen.
func (c *Collector) Start(ctx context.Context) error {
	var records api.DrainReportList
	if err := c.cached.List(ctx, &records); err != nil {
		return err
	}
	for _, record := range records.Items {
		if pods := record.Status.Pods; pods != nil && pods.Injected > 0 && len(record.OwnerReferences) > 0 {
			o := record.OwnerReferences[0]
			c.queue.AddAfter(workload.Owner{Ref: workload.Ref{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: record.Namespace, Name: o.Name, UID: o.UID}}, staleCensusDelay)
		}
	}
	c.mu.Lock()
	c.sweep(time.Now())
	c.leading = true
	for owner := range c.pending {
		c.queue.Add(owner)
	}
	for digest := range c.pods {
		c.questions.AddAfter(digest, firstQuestion)
	}
	c.mu.Unlock()

	var working sync.WaitGroup
	working.Go(func() { serve(ctx, c.queue, workers, c.flush) })
	working.Go(func() { serve(ctx, c.questions, askers, c.checkRules) })
	working.Wait()
	return nil
}

// serve works through a queue until the context ends.
func serve[T comparable](ctx context.Context, queue workqueue.TypedInterface[T], workers int, do func(context.Context, T)) {
	context.AfterFunc(ctx, queue.ShutDown)
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for item, over := queue.Get(); !over && ctx.Err() == nil; item, over = queue.Get() {
				do(ctx, item)
				queue.Done(item)
			}
		})
	}
	working.Wait()
}

func (c *Collector) flush(ctx context.Context, owner workload.Owner) {
	c.mu.Lock()
	batch := c.pending[owner]
	delete(c.pending, owner)
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := c.write(ctx, owner, batch)
	if err == nil || errors.Is(err, workload.ErrGone) || workload.NamespaceGone(err) ||
		errors.Is(err, errNamesake) && c.queue.NumRequeues(owner) >= namesakeRetries {
		c.queue.Forget(owner)
		return
	}
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		slog.Warn("cannot write a DrainReport; trying again", "namespace", owner.Namespace, "owner", owner.String(), "error", err)
	}
	c.mu.Lock()
	c.pending[owner] = append(batch, c.pending[owner]...)
	c.mu.Unlock()
	c.queue.AddRateLimited(owner)
}

func (c *Collector) write(ctx context.Context, owner workload.Owner, batch []ending) error {
	ref, err := c.finder.Find(ctx, owner)
	if err != nil {
		return err
	}
	key, record := ref.ReportKey(), &api.DrainReport{}
	if err := c.live.Get(ctx, key, record); client.IgnoreNotFound(err) != nil {
		return err
	}
	if len(record.OwnerReferences) > 0 && record.OwnerReferences[0].UID != ref.UID {
		return errNamesake
	}
	added := addTo(&record.Status, batch, c.presence, time.Now())
	record.Name, record.Namespace, record.Status.Workload = key.Name, key.Namespace, ref.String()
	record.OwnerReferences = []metav1.OwnerReference{{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name, UID: ref.UID}}
	pods := c.census(owner, ref)
	recounted := record.Status.Pods == nil || *record.Status.Pods != pods
	record.Status.Pods = &pods
	var events []workload.Event
	if recounted && pods.RulesMissing > 0 && c.ExpectRules {
		events = append(events, rulesMissingEvent(pods))
	}
	for _, e := range added {
		if e.Outcome != drain.OutcomeClean {
			events = append(events, eventFor(e))
		}
	}
	// Events come first. One cannot be made twice, and a write whose answer is lost would leave none to make.
	for _, event := range events {
		if err := workload.Announce(ctx, c.cached, ref, event); err != nil {
			slog.Warn("cannot create an Event", "namespace", ref.Namespace, "workload", ref.String(), "message", event.Message, "error", err)
		}
	}
	switch exists := record.ResourceVersion != ""; {
	case !exists && (len(added) > 0 || pods.Injected > 0):
		return c.cached.Create(ctx, record)
	case exists && (len(added) > 0 || recounted):
		return c.cached.Update(ctx, record)
	default:
		return nil
	}
}

func (c *Collector) presence(pod, run string) (exists, shown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pods[pod] != nil, c.pods[pod].shows(run)
}

// shows says whether the pod's status has a run, which it may however old that is.
func (s *sighting) shows(run string) bool {
	return s != nil && slices.Contains(s.ended[max(0, len(s.ended)-s.shown):], run)
}
