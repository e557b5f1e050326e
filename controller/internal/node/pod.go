package node

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// pod is all that the agent keeps of one.
type pod struct {
	metav1.ObjectMeta
	// proxy is the ID of the running container that has shutdownproxy. It is empty if the agent has nothing to do here.
	proxy string
	// capture has the ports that need the rules.
	capture []int
	// admin is the sidecar's port.
	admin int
	// killable has, by name, the running containers that the kubelet would restart for failing liveness.
	killable map[string]container
}

// container is one run of a container.
type container struct {
	id string
	// spec is the part of its spec whose change restarts it.
	spec string
	// began is when it started, in Unix time.
	began int64
	// grace is how long the kubelet gives it after failing liveness.
	grace time.Duration
}

// The kubelet writes a container's ID, and a pod's author cannot.
var containerID = regexp.MustCompile(`^[a-z0-9-]+://([0-9a-f]{64})$`)

// describe reads a pod's spec and status. A pod on the host's network has no network of its own, so it gets nothing.
func describe(p *corev1.Pod) *pod {
	described := &pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion, DeletionTimestamp: p.DeletionTimestamp,
	}}
	// A Pod has nothing that can fail to encode.
	text, _ := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: p.Labels, Annotations: p.Annotations}, Spec: p.Spec})
	w, err := manifest.ForPod(text)
	if err != nil || p.Spec.HostNetwork {
		return described
	}
	program := manifest.FindProgram(w)
	if program == nil {
		return described
	}
	if _, meshed := w.Mesh(); !meshed {
		described.capture = program.Flags.Config.Capture
	}
	described.admin, described.killable = program.Admin, map[string]container{}
	for _, c := range p.Spec.Containers {
		modelled, _ := w.Container(c.Name)
		_, held, _ := modelled.Hold()
		// Until a container has started, it is its startup probe that restarts it.
		if id, status := running(p, c.Name); id != "" && status.Started != nil && *status.Started && held && c.LivenessProbe != nil {
			grace := cmp.Or(c.LivenessProbe.TerminationGracePeriodSeconds, p.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
			spec, _ := json.Marshal([]any{c.Image, c.Resources})
			described.killable[c.Name] = container{id, string(spec), status.State.Running.StartedAt.Unix(), time.Duration(*grace) * time.Second}
		}
	}
	described.proxy, _ = running(p, program.Container.Name())
	return described
}

// running returns the ID of a container that runs, and its status.
func running(p *corev1.Pod, name string) (id string, _ corev1.ContainerStatus) {
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if match := containerID.FindStringSubmatch(status.ContainerID); status.Name == name && status.State.Running != nil && match != nil {
			return match[1], status
		}
	}
	return "", corev1.ContainerStatus{}
}
