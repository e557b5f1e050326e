package collect

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

const (
	// The annotations of a trimmed pod name the container that runs shutdownproxy and, if that is a sidecar, the app's.
	proxyKey, appKey = "proxy", "app"

	// The kubelet's reason for a state that it made up, having lost the container.
	statusUnknown = "ContainerStatusUnknown"
	exitKilled    = 137
)

// Trim returns the little that the cache keeps of a pod. The result has no containers, and is not trimmed again.
func Trim(pod *corev1.Pod) *corev1.Pod {
	if len(pod.Spec.Containers) == 0 {
		return pod
	}
	trimmed := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		DeletionTimestamp: pod.DeletionTimestamp, OwnerReferences: pod.OwnerReferences,
	}}
	if hash := pod.Labels[workload.TemplateHashLabel]; hash != "" {
		trimmed.Labels = map[string]string{workload.TemplateHashLabel: hash}
	}
	statuses := slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
	proxy, app := findContainers(pod, statuses)
	if proxy == "" {
		return trimmed
	}
	trimmed.Annotations = map[string]string{proxyKey: proxy, appKey: app}
	for _, s := range statuses {
		if s.Name == proxy || s.Name == app {
			trimmed.Status.ContainerStatuses = append(trimmed.Status.ContainerStatuses, corev1.ContainerStatus{
				Name: s.Name, ContainerID: s.ContainerID, State: trimState(s.State), LastTerminationState: trimState(s.LastTerminationState),
			})
		}
	}
	return trimmed
}

func trimState(state corev1.ContainerState) corev1.ContainerState {
	trimmed := corev1.ContainerState{Running: state.Running}
	if state.Terminated != nil {
		trimmed.Terminated = new(*state.Terminated)
		_, trimmed.Terminated.Message = findReport(state.Terminated.Message)
	}
	return trimmed
}

func findContainers(pod *corev1.Pod, statuses []corev1.ContainerStatus) (proxy, app string) {
	// A Pod has nothing that can fail to encode.
	text, _ := json.Marshal(corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations},
		Spec:       corev1.PodSpec{Containers: pod.Spec.Containers, InitContainers: pod.Spec.InitContainers},
	})
	if w, err := manifest.ForPod(text); err == nil {
		if found := manifest.FindProgram(w); found != nil {
			if c, ok := found.App(w); ok && !found.Wrapper {
				app = c.Name()
			}
			return found.Container.Name(), app
		}
	}
	// A wrapper in an image's own entrypoint shows only by its report.
	for _, s := range statuses {
		for _, state := range []corev1.ContainerState{s.State, s.LastTerminationState} {
			if ended := trimState(state).Terminated; ended != nil && ended.Message != "" {
				return s.Name, ""
			}
		}
	}
	return "", ""
}

// Injected reports whether a trimmed pod runs shutdownproxy.
func Injected(pod *corev1.Pod) bool { return pod.Annotations[proxyKey] != "" }

// ending is a shutdown as it was seen.
type ending struct {
	api.Shutdown
	// pod and run are as in api.Counted.
	pod, run string
	seen     time.Time
}

func podDigest(pod *corev1.Pod) string { return workload.Digest(string(pod.UID)) }

func newEnding(pod *corev1.Pod, containerID string, s api.Shutdown, now time.Time) ending {
	s.Pod = pod.Name
	if s.Time.Unix() <= 0 {
		s.Time = metav1.NewTime(now)
	}
	return ending{s, podDigest(pod), workload.Digest(containerID), now}
}

// endings returns the shutdowns that a trimmed pod's status shows, oldest first.
func endings(pod *corev1.Pod, now time.Time) (all []ending) {
	deleted := pod.DeletionTimestamp != nil
	for _, status := range pod.Status.ContainerStatuses {
		add := func(ended *corev1.ContainerStateTerminated, containerID string, s api.Shutdown) {
			if s.Time, s.ExitCode = ended.FinishedAt, ended.ExitCode; containerID != "" {
				all = append(all, newEnding(pod, containerID, s, now))
			}
		}
		earlier, last := status.LastTerminationState.Terminated, status.State.Terminated
		if status.Name == pod.Annotations[appKey] {
			// In a deletion, the kubelet may show a run as the earlier one though no other has followed.
			followed := status.State.Running != nil || last != nil && earlier != nil && last.ContainerID != earlier.ContainerID
			if earlier != nil && earlier.Reason != statusUnknown && (followed || !deleted) {
				add(earlier, earlier.ContainerID, api.Shutdown{Outcome: api.Restarted})
			}
			continue
		}
		if earlier != nil {
			add(earlier, earlier.ContainerID, readEnd(pod, earlier, false))
		}
		if last != nil {
			add(last, cmp.Or(last.ContainerID, status.ContainerID), readEnd(pod, last, deleted))
		}
	}
	return all
}

func readEnd(pod *corev1.Pod, ended *corev1.ContainerStateTerminated, deleted bool) api.Shutdown {
	s := readMessage(ended.Message, deleted)
	// A sidecar that was killed leaves the report of its app's last restart, which says nothing of this shutdown.
	if s.Outcome == drain.OutcomeClean && ended.ExitCode == exitKilled && pod.Annotations[appKey] != "" {
		return api.Shutdown{Outcome: api.Unreported}
	}
	return s
}

// running returns the ID of shutdownproxy's container, if that runs.
func running(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == pod.Annotations[proxyKey] && status.State.Running != nil {
			return status.ContainerID
		}
	}
	return ""
}
