// Package workload finds the workload that a pod belongs to, and puts Events on it.
package workload

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

const (
	// TemplateHashLabel is the only label of a pod that OwnerOf reads.
	TemplateHashLabel = "pod-template-hash"

	// Owners change only when orphans are adopted.
	memory, remembered = time.Minute, 4096
	// The API server's limit on an Event's note.
	longestMessage = 1024
)

// ErrGone means that a pod has outlived its workload.
var ErrGone = errors.New("the workload has gone")

// Ref names an object in a pod's namespace.
type Ref struct {
	APIVersion, Kind, Namespace, Name string
	UID                               types.UID
}

func (r Ref) String() string { return r.Kind + "/" + r.Name }

// ReportKey names the workload's DrainReport.
func (r Ref) ReportKey() client.ObjectKey {
	// Room for what an Event's name adds.
	const longest = 200
	name := strings.ToLower(r.Kind) + "-" + r.Name
	if len(name) > longest || len(validation.IsDNS1123Subdomain(name)) > 0 {
		name = "workload-" + Digest(r.String())
	}
	return client.ObjectKey{Namespace: r.Namespace, Name: name}
}

// Digest is short, and fit for a name.
func Digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// Owner is what made a pod, or else the pod itself.
type Owner struct {
	Ref
	templateHash string
}

// OwnerOf asks nothing of the API server.
func OwnerOf(pod *corev1.Pod) Owner {
	if ref, owned := controllerOf(pod); owned {
		return Owner{ref, pod.Labels[TemplateHashLabel]}
	}
	return Owner{Ref: Ref{"v1", "Pod", pod.Namespace, pod.Name, pod.UID}}
}

func controllerOf(o metav1.Object) (Ref, bool) {
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil {
		return Ref{}, false
	}
	return Ref{owner.APIVersion, owner.Kind, o.GetNamespace(), owner.Name, owner.UID}, true
}

// Finder asks the API server, since a cache of every old ReplicaSet would be larger than that of the pods.
type Finder struct {
	live  client.Reader
	known *cache.LRUExpireCache
}

// NewFinder needs a reader that has no cache.
func NewFinder(live client.Reader) *Finder {
	return &Finder{live, cache.NewLRUExpireCache(remembered)}
}

// Find looks past a ReplicaSet or a Job to what made it, if anything did.
func (f *Finder) Find(ctx context.Context, owner Owner) (Ref, error) {
	if kind := owner.APIVersion + " " + owner.Kind; kind != "apps/v1 ReplicaSet" && kind != "batch/v1 Job" {
		return owner.Ref, nil
	}
	if known, ok := f.known.Get(owner); ok {
		return known.(Ref), nil
	}
	ref := owner.Ref
	found, err := f.get(ctx, ref)
	if name, hashed := strings.CutSuffix(owner.Name, "-"+owner.templateHash); errors.Is(err, ErrGone) && hashed {
		// With revisionHistoryLimit: 0, a ReplicaSet goes while its pods still drain.
		ref.Kind, ref.Name = "Deployment", name
		found, err = f.get(ctx, ref)
	}
	if err != nil {
		return Ref{}, err
	}
	ref.UID = found.UID
	if above, owned := controllerOf(found); owned && ref.Kind == owner.Kind {
		ref = above
	}
	f.known.Add(owner, ref, memory)
	return ref, nil
}

// CannotSurge reports whether a pod belongs to a Deployment that starts its replacement only when it has gone.
func (f *Finder) CannotSurge(ctx context.Context, owner Owner) (bool, error) {
	// A Deployment names its ReplicaSets after itself, which saves reading one.
	name, hashed := strings.CutSuffix(owner.Name, "-"+owner.templateHash)
	if owner.APIVersion+" "+owner.Kind != "apps/v1 ReplicaSet" || !hashed {
		return false, nil
	}
	type strategyOf Owner
	if known, ok := f.known.Get(strategyOf(owner)); ok {
		return known.(bool), nil
	}
	deployment := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apps/v1", "kind": "Deployment"}}
	err := f.live.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: name}, deployment)
	if client.IgnoreNotFound(err) != nil {
		return false, err
	}
	text, _ := deployment.MarshalJSON() // What was decoded can be encoded.
	// One that was not found has no containers. The ReplicaSet is then another controller's, such as Argo's.
	w, err := manifest.ForPod(text)
	cannot := err == nil && w.CannotSurge()
	f.known.Add(strategyOf(owner), cannot, memory)
	return cannot, nil
}

func (f *Finder) get(ctx context.Context, ref Ref) (*metav1.PartialObjectMetadata, error) {
	found := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind}}
	err := f.live.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, found)
	if apierrors.IsNotFound(err) {
		err = ErrGone
	}
	return found, err
}

// Event is something to tell a workload's owners.
type Event struct {
	Type, Reason, Message string
	// Key tells Events of one reason apart. While one lasts, no other with its key is made.
	Key string
}

// Announce does without client-go's recorder, which merges and drops Events when many come at once, as in a rollout.
func Announce(ctx context.Context, to client.Writer, about Ref, e Event) error {
	now := metav1.Now()
	err := to.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: about.Namespace, Name: about.ReportKey().Name + "." + Digest(string(about.UID)+e.Reason+e.Key)},
		InvolvedObject: corev1.ObjectReference{APIVersion: about.APIVersion, Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, UID: about.UID},
		Type:           e.Type, Reason: e.Reason, Message: Bounded(e.Message),
		Source:         corev1.EventSource{Component: manifest.ProgramName},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if apierrors.IsAlreadyExists(err) || NamespaceGone(err) {
		return nil
	}
	return err
}

// Bounded makes one short, printable line of a message that quotes a pod.
func Bounded(message string) string {
	message = printable.Line(message)
	return strings.ToValidUTF8(message[:min(len(message), longestMessage)], "")
}

// NamespaceGone recognises the error from creating something in a namespace that is going, or has gone.
func NamespaceGone(err error) bool {
	var status *apierrors.StatusError
	if errors.As(err, &status) && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil {
		return status.ErrStatus.Details.Kind == "namespaces"
	}
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
