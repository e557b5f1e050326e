package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/collect"
)

const podsInAPage = 250

func cacheOptions() cache.Options {
	return cache.Options{DefaultTransform: trim, NewInformer: newInformer, SyncPeriod: new(time.Duration(0)), ReaderFailOnMissingInformer: true}
}

// trim drops what nothing here reads.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		return collect.Trim(o), nil
	case *corev1.Service:
		o.Status = corev1.ServiceStatus{}
	case *api.DrainReport:
		o.Status.Latest, o.Status.Counted = nil, nil
	}
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
		delete(o.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	}
	return object, nil
}

// newInformer trims pods a page at a time. Where the API server cannot stream them, an informer
// would otherwise hold every whole pod of the cluster at its start.
func newInformer(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	if _, pods := example.(*corev1.Pod); pods {
		whole := toolscache.ToListerWatcherWithContext(source)
		source = &toolscache.ListWatch{
			WatchFuncWithContext: whole.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return listTrimmed(ctx, whole, options)
			},
		}
	}
	return toolscache.NewSharedIndexInformer(source, example, resync, indexers)
}

// listTrimmed returns every pod or an error, and never one page: client-go sometimes takes its first answer for the whole.
func listTrimmed(ctx context.Context, source toolscache.ListerWithContext, options metav1.ListOptions) (runtime.Object, error) {
	// The API server ignores the limit of a list that may be stale.
	options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", podsInAPage
	all := &corev1.PodList{}
	for {
		answer, err := source.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		page := answer.(*corev1.PodList)
		for i := range page.Items {
			all.Items = append(all.Items, *collect.Trim(&page.Items[i]))
		}
		if all.ResourceVersion, options.Continue = page.ResourceVersion, page.Continue; page.Continue == "" {
			return all, nil
		}
	}
}
