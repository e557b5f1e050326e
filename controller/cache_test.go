package main

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestTheCacheHasEveryPodAfterAContinueTokenExpires(t *testing.T) {
	const pods = 5000
	synctest.Test(t, func(t *testing.T) {
		expired := false
		server := &toolscache.ListWatch{
			WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
				if options.SendInitialEvents != nil {
					return nil, apierrors.NewBadRequest("this server cannot stream a list")
				}
				return watch.NewFake(), nil
			},
			ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
				assert.EqualValues(t, podsInAPage, options.Limit)
				from, _ := strconv.Atoi(options.Continue)
				if from > 0 && !expired {
					expired = true
					return nil, apierrors.NewResourceExpired("the token is too old")
				}
				page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
				for i := from; i < from+podsInAPage; i++ {
					page.Items = append(page.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}})
				}
				if from+podsInAPage < pods {
					page.Continue = strconv.Itoa(from + podsInAPage)
				}
				return page, nil
			},
		}
		informer := newInformer(server, &corev1.Pod{}, 0, nil)
		go informer.RunWithContext(t.Context())
		require.True(t, toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced))
		assert.True(t, expired)
		assert.Equal(t, pods, len(informer.GetStore().ListKeys())) //nolint:testifylint // Len would print them all.
	})
}
