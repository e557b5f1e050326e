package rule_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
)

// outcome is what a trial's clients saw, and how its pods stopped.
type outcome struct {
	lost, served int
	load         wire.LoadResult
	old          []cluster.Pod
	// stops are the times from each old pod's deletion until it had gone.
	stops, outages []time.Duration
}

func (r *trial) awaitService(scheme string) { r.AwaitOK(scheme + "://" + r.address + "/healthz") }

// roll replaces the pod several times, under clients that never retry.
func (r *trial) roll(rollouts int, load wire.Load) (o outcome) {
	if load.Address = r.address; load.TLS {
		r.awaitService("https")
	} else {
		r.awaitService("http")
	}
	stop := r.StartLoad(load)
	for range rollouts {
		old := r.Roll("web").Old[0]
		r.noteStop(&o, old)
		r.assertSignalledInTime(old)
	}
	o.load = stop()
	o.lost, o.served = o.load.Lost(), o.load.Served()
	assert.Positive(r.t, o.served)
	return o
}

func (r *trial) noteStop(o *outcome, old cluster.Pod) {
	deleted := r.FirstSeen("deleted", old.Name(), func(p cluster.Pod) bool { return p.Metadata.DeletionTimestamp != nil })
	o.old, o.stops = append(o.old, old), append(o.stops, old.SeenAt.Sub(deleted.SeenAt))
}

// assertSignalledInTime is point 2 of the rule, for containers that end as soon as they are signalled.
func (r *trial) assertSignalledInTime(old cluster.Pod) {
	deleted := r.FirstSeen("deleted", old.Name(), func(p cluster.Pod) bool { return p.Metadata.DeletionTimestamp != nil }).Metadata
	began := deleted.DeletionTimestamp.Add(-time.Duration(deleted.DeletionGracePeriodSeconds) * time.Second)
	for _, c := range r.workload.Containers {
		var hook time.Duration
		if c.Hook != "" {
			hook = 5 * time.Second
		}
		ended := old.Container(c.Name).State.Terminated
		require.NotNil(r.t, ended)
		assert.Zero(r.t, ended.ExitCode, c.Name)
		assert.GreaterOrEqual(r.t, ended.FinishedAt.Sub(began), hook, "%s was signalled too soon", c.Name)
		// The API's times are whole seconds, and the kubelet's own clock starts later than the deletion.
		const kubeletLag = 3 * time.Second
		assert.GreaterOrEqual(r.t, deleted.DeletionTimestamp.Sub(ended.FinishedAt), r.workload.grace()-hook-kubeletLag, "%s had too little time left", c.Name)
	}
}

// streamThroughRollouts begins an answer of 40 s before each rollout, which is longer than a drain.
func (r *trial) streamThroughRollouts(rollouts int) (o outcome) {
	r.start(gracefulApp(r.t).alone().withGrace(660))
	// Chance decides nothing here, so five are enough.
	for range min(rollouts, 5) {
		r.awaitService("http")
		wait := r.Start(wire.Request{URL: "http://" + r.address + "/long"})
		old := r.Roll("web").Old[0]
		r.noteStop(&o, old)
		reply := wait()
		assert.True(r.t, strings.HasSuffix(reply.Body, "whole") && reply.ServedBy == old.Name(), "%+v", reply)
		o.served++
	}
	return o
}

// restartRedis times how long new connections fail, while another client keeps one in its pool.
func (r *trial) restartRedis(rollouts int) (o outcome) {
	r.start(redis(r.t))
	url := "redis://" + r.address
	for range rollouts {
		r.AwaitOK(url)
		stopPool, stop := r.StartLoad(wire.Load{Address: r.address, Redis: 1}), r.Poll(wire.Request{URL: url, Timeout: 200 * time.Millisecond})
		old := r.pod
		r.Delete(old.Name())
		r.pod = r.AwaitPod("replaced", old.Name(), func(p cluster.Pod) bool { return p.Ready() && p.Metadata.UID != old.Metadata.UID })
		r.AwaitOK(url)
		time.Sleep(time.Second)
		replies := slices.DeleteFunc(stop(), func(reply wire.Reply) bool { return reply.Status != http.StatusOK })
		assert.Positive(r.t, stopPool().Served())
		var longest time.Duration
		for i := 1; i < len(replies); i++ {
			longest = max(longest, replies[i].Ended.Sub(replies[i-1].Ended))
		}
		o.outages = append(o.outages, longest)
	}
	return o
}

func (r *trial) runJob(int) outcome {
	manifest, err := os.ReadFile("testdata/job.yaml")
	require.NoError(r.t, err)
	r.Apply(cluster.WithImages(r.t, string(manifest)))
	ended := r.AwaitPods("ended", "web", 1, cluster.Pod.Ended)[0]
	assert.Equal(r.t, 3, ended.Container("app").State.Terminated.ExitCode)
	assert.Empty(r.t, ended.Status.InitContainerStatuses, "a Job gets no sidecar")
	return outcome{}
}

// recovery has the times until a deadlocked app served again.
type recovery struct{ sinceDeadlock, sinceVerdict time.Duration }

// deadlock ends when the Service answers again.
func (r *trial) deadlock() recovery {
	r.awaitService("http")
	deadlocked := r.Do(wire.Request{Method: http.MethodPost, URL: "http://" + r.address + "/deadlock"})
	require.Equal(r.t, http.StatusOK, deadlocked.Status, deadlocked.Error)
	recovered := r.AwaitOK("http://" + r.address + "/").Ended
	took := recovery{sinceDeadlock: recovered.Sub(deadlocked.Ended)}
	// An Event's time is rounded down to the second, so this is never too short.
	if verdicts := r.Events("Killing"); len(verdicts) > 0 {
		took.sinceVerdict = recovered.Sub(verdicts[0].FirstTimestamp)
	}
	r.t.Logf("it served again %.1f s after the deadlock, and %.1f s after the kubelet's verdict", took.sinceDeadlock.Seconds(), took.sinceVerdict.Seconds())
	return took
}
