package collect

import (
	"cmp"
	"encoding/json"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

const (
	// The annotations of a trimmed pod. The first names the container that runs shutdownproxy.
	proxyKey = "proxy"
	// sidecarKey is set if that is a sidecar, and appKey then names the app's container, if it is known.
	sidecarKey, appKey = "sidecar", "app"
	versionKey         = "version"
	// adminKey is the address at which a sidecar with --capture can be asked about its rules.
	adminKey = "admin"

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
	if trimmed.Annotations = findProxy(pod, statuses); trimmed.Annotations == nil {
		return trimmed
	}
	trimmed.Status.Phase = pod.Status.Phase
	for _, s := range statuses {
		if s.Name == trimmed.Annotations[proxyKey] || s.Name == trimmed.Annotations[appKey] {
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

// findProxy returns the annotations of a trimmed pod, or nil if the pod does not run shutdownproxy.
func findProxy(pod *corev1.Pod, statuses []corev1.ContainerStatus) map[string]string {
	// A Pod has nothing that can fail to encode.
	text, _ := json.Marshal(corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: pod.Annotations},
		Spec:       corev1.PodSpec{Containers: pod.Spec.Containers, InitContainers: pod.Spec.InitContainers},
	})
	if w, err := manifest.ForPod(text); err == nil {
		if found := manifest.FindProgram(w); found != nil {
			notes := map[string]string{proxyKey: found.Container.Name()}
			if c, ok := w.Container(manifest.ProgramName); ok {
				notes[versionKey] = versionOf(c.Get("image").Text())
			} else if !found.Wrapper {
				notes[versionKey] = versionOf(found.Container.Get("image").Text())
			}
			if !found.Wrapper {
				notes[sidecarKey] = "true"
				if c, ok := found.App(w); ok {
					notes[appKey] = c.Name()
				}
			}
			// On the host's network, a pod could name any of the node's ports. A mesh's pod is not meant to have the rules.
			if _, meshed := w.Mesh(); !meshed && len(found.Flags.Config.Capture) > 0 && found.Admin != 0 && pod.Status.PodIP != "" && !pod.Spec.HostNetwork {
				notes[adminKey] = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(found.Admin))
			}
			return notes
		}
	}
	// A wrapper in an image's own entrypoint shows only by its report.
	for _, s := range statuses {
		for _, state := range []corev1.ContainerState{s.State, s.LastTerminationState} {
			if ended := trimState(state).Terminated; ended != nil && ended.Message != "" {
				return map[string]string{proxyKey: s.Name}
			}
		}
	}
	return nil
}

// versionOf returns an image's tag, or else the start of its digest.
func versionOf(image string) string {
	const shortDigest, longestTag = len("sha256:") + 12, 128
	name, digest, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(path.Base(name), ":")
	return printable.Line(cmp.Or(tag[:min(len(tag), longestTag)], digest[:min(len(digest), shortDigest)], "latest"))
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
	if s.Outcome == drain.OutcomeClean && ended.ExitCode == exitKilled && pod.Annotations[sidecarKey] != "" {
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
