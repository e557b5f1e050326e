package collect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/apitest"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/drain"
)

type outcomes = map[drain.Outcome]int64

// testPod is a StatefulSet's pod with a sidecar, as the API server has it.
type testPod struct{ *corev1.Pod }

func newPod(name string) testPod {
	p := testPod{&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "web", UID: "web", Controller: new(true)},
		}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "shutdownproxy", Image: "registry.test:5000/shutdownproxy:v1", Args: []string{"sidecar", "--watch=80"}}, {Name: "app"}}},
	}}
	for _, c := range p.Spec.Containers {
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, ContainerID: name + c.Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		})
	}
	return p
}

const sidecar, app = 0, 1

func (p testPod) end(container int, exitCode int32, message string) testPod {
	s := &p.Status.ContainerStatuses[container]
	s.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: s.ContainerID, ExitCode: exitCode, Message: message, FinishedAt: metav1.Now()}}
	return p
}

func (p testPod) restart(container int) testPod {
	s := &p.Status.ContainerStatuses[container]
	s.LastTerminationState, s.State = s.State, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	s.ContainerID += "+"
	return p
}

func (p testPod) stop(message string) testPod {
	p.DeletionTimestamp = new(metav1.Now())
	return p.end(app, 0, "").end(sidecar, 0, message)
}

func (p testPod) seen() *corev1.Pod { return Trim(Trim(p.DeepCopy())) }

func replica(server client.Client) *Collector { return New(server, server, workload.NewFinder(server)) }

func lead(t *testing.T, c *Collector) (stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	go func() { assert.NoError(t, c.Start(ctx)) }()
	synctest.Wait()
	return stop
}

func record(t *testing.T, server client.Reader) api.Status {
	t.Helper()
	time.Sleep(censusDelay)
	synctest.Wait()
	var r api.DrainReport
	require.NoError(t, server.Get(t.Context(), client.ObjectKey{Namespace: "shop", Name: "statefulset-web"}, &r))
	return r.Status
}

func TestEachEndIsCountedOnceAsWhatItWas(t *testing.T) {
	clean := line("clean", "")
	for name, c := range map[string]struct {
		last func(testPod) testPod
		want outcomes
	}{
		"a report":            {func(p testPod) testPod { return p.stop(clean) }, outcomes{"clean": 1}},
		"no report":           {func(p testPod) testPod { return p.stop("") }, outcomes{"unreported": 1}},
		"a forced deletion":   {func(p testPod) testPod { return p }, outcomes{"unreported": 1}},
		"the app's own claim": {func(p testPod) testPod { return p.stop("").end(app, 0, clean) }, outcomes{"unreported": 1}},
		"a killed sidecar":    {func(p testPod) testPod { return p.stop("").end(sidecar, 137, clean) }, outcomes{"unreported": 1}},
		"the app's restart":   {func(p testPod) testPod { return p.end(app, 2, "").restart(app).stop(clean) }, outcomes{"restarted": 1, "clean": 1}},
		"the sidecar's crash": {func(p testPod) testPod { return p.end(sidecar, 2, "").restart(sidecar).stop(clean) }, outcomes{"unreported": 1, "clean": 1}},
		"an end shown twice": {func(p testPod) testPod {
			for i, s := range p.stop(clean).Status.ContainerStatuses {
				p.Status.ContainerStatuses[i].LastTerminationState = s.State
			}
			return p
		}, outcomes{"clean": 1}},
		"a container that the kubelet lost": {func(p testPod) testPod {
			p.Status.ContainerStatuses[sidecar].ContainerID = ""
			return p.stop("")
		}, outcomes{"unreported": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := apitest.New()
				collector, pod := replica(server), newPod("web-0")
				lead(t, collector)
				collector.OnAdd(pod.seen(), false)
				assert.Equal(t, api.Status{Workload: "StatefulSet/web", Pods: &api.Pods{Injected: 1, Versions: "v1"}}, record(t, server))
				collector.OnUpdate(pod.seen(), c.last(pod).seen())
				synctest.Wait()
				collector.OnDelete(toolscache.DeletedFinalStateUnknown{Obj: pod.seen()})
				got := record(t, server)
				assert.Equal(t, c.want, got.Outcomes)
				assert.Len(t, server.Events(), int(got.NotClean))
			})
		})
	}
}

func TestOnlyALossOrAFaultIsAWarning(t *testing.T) {
	stop := func(outcome, more string) func(testPod) testPod {
		return func(p testPod) testPod { return p.stop(line(outcome, more)) }
	}
	for text, c := range map[string]struct {
		last func(testPod) testPod
		want string
	}{
		"outcome unknown":     {stop("unknown", `,"persistent_clients":4`), "Normal"},
		"outcome app_exited":  {stop("app_exited", ""), "Normal"},
		"A forced deletion":   {func(p testPod) testPod { return p }, "Normal"},
		"restarted":           {func(p testPod) testPod { return p.end(app, 1, "").restart(app).stop(line("clean", "")) }, "Normal"},
		"Requests cut: 2":     {stop("app_exited", `,"requests_cut":2`), "Warning"},
		"server errors: 3":    {stop("cut", `,"server_errors":3`), "Warning"},
		"outcome deadline":    {stop("deadline", ""), "Warning"},
		"outcome stalled":     {stop("stalled", ""), "Warning"},
		"with exit code 137 ": {func(p testPod) testPod { return p.stop("").end(sidecar, 137, "") }, "Warning"},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := apitest.New()
			collector := replica(server)
			lead(t, collector)
			collector.OnDelete(c.last(newPod("web-0")).seen())
			record(t, server)
			events := server.Events()
			require.Len(t, events, 1, text)
			assert.Contains(t, events[0].Message, text)
			assert.Equal(t, c.want, events[0].Type, text)
		})
	}
}

func TestARecordOfTheLastReleaseKeepsItsTotals(t *testing.T) {
	text, err := os.ReadFile("../api/testdata/stored-f451273.json")
	require.NoError(t, err)
	var stored api.DrainReport
	require.NoError(t, json.Unmarshal(text, &stored))
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New(&stored)
		collector, pod := replica(server), newPod("web-2")
		lead(t, collector)
		collector.OnAdd(pod.seen(), false)
		got := record(t, server)
		assert.Equal(t, stored.Status.Latest, got.Latest)
		assert.NotNil(t, got.Pods)

		collector.OnDelete(pod.stop(line("cut", `,"requests_cut":4`)).seen())
		got = record(t, server)
		assert.Equal(t, outcomes{"clean": 1, "cut": 2, "restarted": 1}, got.Outcomes)
		assert.Equal(t, []int64{4, 3, 7, 1}, []int64{got.Shutdowns, got.NotClean, got.RequestsCut, got.StreamsCut})
	})
}

func TestAWrapperThatNoManifestShowsIsFoundByItsReport(t *testing.T) {
	pod := newPod("web-0")
	pod.Spec.Containers[sidecar] = corev1.Container{Name: "other"}
	assert.False(t, Injected(pod.seen()))
	found := endings(pod.end(app, 137, line("stalled", "")).restart(app).seen(), time.Now())
	require.Len(t, found, 1)
	assert.Equal(t, drain.OutcomeStalled, found[0].Outcome)
}

func TestAStandbyAddsOnlyWhatTheLeaderDidNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New()
		leader, standby := replica(server), replica(server)
		stop := lead(t, leader)
		survivor := newPod("survivor").end(app, 1, "").restart(app)
		leader.OnAdd(survivor.seen(), true)
		standby.OnAdd(survivor.seen(), true)
		// Long enough for the record to forget the first of them.
		for i := range 100 {
			pod := newPod(fmt.Sprint("web-", i)).stop(line("clean", fmt.Sprintf(`,"last_connection_seconds":%d`, 100-i)))
			leader.OnDelete(pod.seen())
			standby.OnDelete(pod.seen())
			time.Sleep(10 * time.Second)
		}
		stop()
		standby.OnDelete(newPod("missed").stop(line("cut", `,"requests_cut":3,"advice":["raise_grace"]`)).seen())
		time.Sleep(30 * time.Second)

		lead(t, standby)

		got := record(t, server)
		assert.Equal(t, outcomes{"clean": 100, "cut": 1, "restarted": 1}, got.Outcomes)
		assert.Equal(t, []any{int64(102), int64(2), int64(3), "raise_grace"}, []any{got.Shutdowns, got.NotClean, got.RequestsCut, got.Advice})
		assert.Len(t, got.Latest, latestKept)
		assert.Equal(t, "missed", got.Latest[0].Pod)
		assert.Equal(t, 19*time.Second, got.LongestLag.Duration, "of those that are kept")
		assert.Less(t, len(got.Counted), 40)
	})
}

func TestAWriteWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	for _, applied := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server := apitest.New()
			collector := replica(server)
			lead(t, collector)
			server.FailNextWrite("DrainReport", errors.New("connection reset"), applied)
			collector.OnDelete(newPod("web-0").stop(line("cut", "")).seen())
			time.Sleep(time.Minute)
			assert.Equal(t, outcomes{"cut": 1}, record(t, server).Outcomes)
			assert.Len(t, server.Events(), 1)
		})
	}
}

func TestAPodOfAnEarlierWorkloadOfTheSameNameLeavesTheRecordAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New()
		collector, old := replica(server), newPod("web-1")
		lead(t, collector)
		collector.OnAdd(newPod("web-0").seen(), false)
		record(t, server)
		old.OwnerReferences[0].UID = "earlier"
		collector.OnDelete(old.stop(line("cut", "")).seen())
		time.Sleep(time.Hour)
		assert.Zero(t, record(t, server).Shutdowns)
		assert.Empty(t, collector.pending)
	})
}

func TestOneContainersRestartsNeverMakeTheOthersOldRunCountAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New()
		c := replica(server)
		resign := lead(t, c)
		p := newPod("a").end(sidecar, 0, line("cut", `,"requests_cut":5`)).restart(sidecar)
		c.OnAdd(p.seen(), false)
		for range 3 * runsKept {
			p = p.end(app, 2, "").restart(app)
			c.OnAdd(p.seen(), false)
		}
		assert.EqualValues(t, 5, record(t, server).RequestsCut)

		resign()
		next := replica(server)
		next.OnAdd(p.seen(), false)
		defer lead(t, next)()
		assert.EqualValues(t, 5, record(t, server).RequestsCut, "under a new leader")
	})
}
