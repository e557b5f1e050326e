package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A Pod is the part of the API's pod that tests read.
type Pod struct {
	Metadata struct {
		Name, UID                  string
		DeletionGracePeriodSeconds int
		Labels                     map[string]string
		DeletionTimestamp          *time.Time
	}
	Status struct {
		Phase                                    string
		PodIP                                    string
		Conditions                               []Condition
		ContainerStatuses, InitContainerStatuses []Container
	}
	// SeenAt is when this state reached the test. Gone is set once the pod has left the API, and the rest is then its last state.
	SeenAt time.Time `json:"-"`
	Gone   bool      `json:"-"`
}

// A Condition is one of a pod's conditions.
type Condition struct{ Type, Status string }

// A Container is a container's status.
type Container struct {
	Name, ContainerID string
	Ready             bool
	RestartCount      int
	State, LastState  struct {
		Running    *struct{ StartedAt time.Time }
		Terminated *Termination
	}
}

// A Termination is how a run of a container ended.
type Termination struct {
	ExitCode   int
	Message    string
	FinishedAt time.Time
}

// Name returns the pod's name.
func (p Pod) Name() string { return p.Metadata.Name }

// Ready tells whether the pod is ready and has not been deleted.
func (p Pod) Ready() bool {
	return !p.Gone && p.Metadata.DeletionTimestamp == nil && slices.Contains(p.Status.Conditions, Condition{"Ready", "True"})
}

// Ended tells whether all of the pod's containers have exited for good.
func (p Pod) Ended() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

// Container returns the status of an ordinary or init container, which is zero until there is one.
func (p Pod) Container(name string) Container {
	for _, container := range slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses) {
		if container.Name == name {
			return container
		}
	}
	return Container{}
}

type podEvent struct {
	Type   string
	Object Pod
}

func decodePodEvent(line []byte) (podEvent, error) {
	var event podEvent
	if err := json.Unmarshal(line, &event); err != nil {
		return event, fmt.Errorf("watching pods: %w in %s", err, line)
	}
	event.Object.SeenAt, event.Object.Gone = time.Now(), event.Type == "DELETED"
	return event, nil
}

// latest returns the last state of each pod, oldest pod first.
func latest(events []podEvent) []Pod {
	var pods []Pod
	for _, event := range events {
		if i := slices.IndexFunc(pods, func(p Pod) bool { return p.Name() == event.Object.Name() }); i >= 0 {
			pods[i] = event.Object
		} else {
			pods = append(pods, event.Object)
		}
	}
	return pods
}

// AwaitPods waits until exactly count pods with the label app=APP match, and returns them. Pods that have gone are candidates too.
func (n *Namespace) AwaitPods(what, app string, count int, matches func(Pod) bool) []Pod {
	n.t.Helper()
	var found []Pod
	n.pods.await(fmt.Sprintf("%d of %s to be %s", count, app, what), func(events []podEvent) bool {
		found = slices.DeleteFunc(latest(events), func(p Pod) bool { return p.Metadata.Labels["app"] != app || !matches(p) })
		return len(found) == count
	})
	return found
}

// AwaitReady waits until exactly count pods with the label app=APP are ready.
func (n *Namespace) AwaitReady(app string, count int) []Pod {
	n.t.Helper()
	return n.AwaitPods("ready", app, count, Pod.Ready)
}

// AwaitPod waits until the named pod's latest state matches, and returns it.
func (n *Namespace) AwaitPod(what, name string, matches func(Pod) bool) Pod {
	n.t.Helper()
	var found Pod
	n.pods.await(name+" to be "+what, func(events []podEvent) bool {
		for _, event := range slices.Backward(events) {
			if event.Object.Name() == name {
				found = event.Object
				return matches(found)
			}
		}
		return false
	})
	return found
}

// AwaitGone waits until the named pod has left the API, and returns its last state.
func (n *Namespace) AwaitGone(name string) Pod {
	n.t.Helper()
	return n.AwaitPod("gone", name, func(p Pod) bool { return p.Gone })
}

// Delete starts a pod's deletion.
func (n *Namespace) Delete(pod string) {
	n.t.Helper()
	n.Kubectl("delete", "pod", pod, "--wait=false")
}

// A Rollout is a finished rolling update.
type Rollout struct {
	Old, New []Pod
	// From the start until all new pods were ready, and until all old ones had gone as well.
	Ready, Done time.Duration
}

// Roll restarts a Deployment whose pods are all ready and have its name as their label app.
func (n *Namespace) Roll(app string) Rollout {
	n.t.Helper()
	return n.RollBy(app, func() { n.Kubectl("rollout", "restart", "deployment", app) })
}

// RollBy is Roll for any change that replaces the pods.
func (n *Namespace) RollBy(app string, change func()) Rollout {
	n.t.Helper()
	events, _, _ := n.pods.snapshot()
	r := Rollout{Old: slices.DeleteFunc(latest(events), func(p Pod) bool { return p.Metadata.Labels["app"] != app || !p.Ready() })}
	if len(r.Old) == 0 {
		n.t.Fatalf("no pod of %s is ready to be rolled", app)
	}
	change()
	start := time.Now()
	r.New = n.AwaitPods("new and ready", app, len(r.Old), func(p Pod) bool {
		return p.Ready() && !slices.ContainsFunc(r.Old, func(old Pod) bool { return old.Name() == p.Name() })
	})
	r.Ready = time.Since(start)
	for i, old := range r.Old {
		r.Old[i] = n.AwaitGone(old.Name())
	}
	r.Done = time.Since(start)
	return r
}

// FirstSeen returns the earliest state of the named pod that matches. The pod must have had one.
func (n *Namespace) FirstSeen(what, name string, matches func(Pod) bool) Pod {
	n.t.Helper()
	events, _, _ := n.pods.snapshot()
	for _, event := range events {
		if event.Object.Name() == name && matches(event.Object) {
			return event.Object
		}
	}
	n.t.Fatalf("%s has never been %s", name, what)
	return Pod{}
}
