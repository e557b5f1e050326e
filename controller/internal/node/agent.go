// Package node is the node agent. For each injected pod on its node, it installs the capture rules and kills a deadlocked app.
//
// It is the only part with privileges, so it trusts little. It finds a pod's processes by the container IDs that the kubelet
// reports, takes ports from the pod's spec, and takes from the pod itself only the word that one of that pod's containers is being restarted.
package node

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/capture"
)

// After a failure the agent tries again, ever less often.
const firstRetry, slowestRetry = time.Second, 5 * time.Minute

// Run serves the pods of one node until the context ends. Leaving changes nothing in them.
func Run(ctx context.Context, pods cache.ListerWatcher) error {
	// These must never be changed: the network of the node's first process, and the agent's own.
	own, err := networksOf("1", "self")
	if err != nil {
		return err
	}
	slog.Info("the node agent is running")
	newAgent(own).run(ctx, pods)
	return nil
}

func newAgent(node networks) *agent {
	return &agent{nodeNetworks: node, tenants: map[types.UID]*tenant{}}
}

func (a *agent) run(ctx context.Context, pods cache.ListerWatcher) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: pods, ObjectType: &corev1.Pod{},
		Transform: func(object any) (any, error) {
			if whole, ok := object.(*corev1.Pod); ok {
				return describe(whole), nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(added any) { a.update(ctx, added.(*pod)) },
			UpdateFunc: func(before, after any) {
				if before.(*pod).UID != after.(*pod).UID {
					a.remove(before)
				}
				a.update(ctx, after.(*pod))
			},
			DeleteFunc: a.remove,
		},
	})
	informer.RunWithContext(ctx)
	a.working.Wait()
}

// agent is used only by the informer's goroutine.
type agent struct {
	nodeNetworks networks
	tenants      map[types.UID]*tenant
	working      sync.WaitGroup
}

// tenant is a pod, for one run of its shutdownproxy container. The next run may be in a new network.
type tenant struct {
	proxy string
	log   *slog.Logger
	stop  context.CancelFunc

	mu     sync.Mutex
	latest *pod
	// startedAs has each killable container as it was when its present run was first seen.
	startedAs map[string]container
}

func (a *agent) update(ctx context.Context, p *pod) {
	t := a.tenants[p.UID]
	if t != nil && t.proxy == p.proxy {
		t.update(p)
		return
	}
	if a.remove(p); p.proxy == "" {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	t = &tenant{proxy: p.proxy, log: slog.With("namespace", p.Namespace, "pod", p.Name), stop: stop, startedAs: map[string]container{}}
	t.update(p)
	a.tenants[p.UID] = t
	a.working.Go(func() { t.serve(ctx, a.nodeNetworks, p) })
}

func (a *agent) remove(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	if p, ok := object.(*pod); ok && a.tenants[p.UID] != nil {
		a.tenants[p.UID].stop()
		delete(a.tenants, p.UID)
	}
}

func (t *tenant) update(p *pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest = p
	for name, c := range p.killable {
		if t.startedAs[name].id != c.id {
			t.startedAs[name] = c
		}
	}
}

func (t *tenant) serve(ctx context.Context, node networks, p *pod) {
	var net *network
	if !t.keepTrying(ctx, "cannot find the pod's network", func() (err error) {
		net, err = openNetwork(t.proxy, node)
		return err
	}) {
		return
	}
	defer net.close()
	var working sync.WaitGroup
	defer working.Wait()
	if len(p.capture) > 0 {
		working.Go(func() {
			t.keepTrying(ctx, "cannot install the capture rules", func() error { return t.install(net, p.capture) })
		})
	}
	if p.admin != 0 {
		t.killDeadlocks(ctx, net, p.admin)
	}
}

func (t *tenant) install(net *network, ports []int) error {
	result, err := capture.Install(net.file, ports)
	if result.Changed {
		t.log.Info("installed the capture rules", "ports", ports, "lacks", result.Lacks)
	}
	return err
}

// keepTrying returns true when try has succeeded, and false if the context ends first.
func (t *tenant) keepTrying(ctx context.Context, failure string, try func() error) bool {
	for wait := firstRetry; ctx.Err() == nil; wait = min(2*wait, slowestRetry) {
		err := try()
		if err == nil {
			return true
		}
		t.log.Warn(failure, "error", err, "next_try_in", wait.String())
		sleep(ctx, wait)
	}
	return false
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
