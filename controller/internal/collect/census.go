package collect

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	// A new sidecar is asked about its rules once the agent has had ample time. Until it has them, it is asked again, ever less often.
	firstQuestion, slowestQuestion = 10 * time.Second, 5 * time.Minute
	// A NetworkPolicy makes each question last until its timeout, so many are asked at once.
	askers, questionTimeout = 16, 2 * time.Second
	longestAnswer           = 64 << 10

	// The changes of a rollout's pods are written together.
	censusDelay = time.Second
	// A record whose pods all went while there was no leader is corrected after this long, when the other records' pods have been found.
	staleCensusDelay = 30 * time.Second
	mostNamed        = 20

	notReached drain.Capture = "not reached"
)

// member is a pod's part in its workload's census.
type member struct {
	name, version string
	// present is false once the pod is stopping or has finished.
	present bool
	// admin is set while there is a sidecar to ask about its rules.
	admin string
}

func memberOf(pod *corev1.Pod) member {
	m := member{name: pod.Name, version: pod.Annotations[versionKey]}
	m.present = pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
	if m.present && running(pod) != "" {
		m.admin = pod.Annotations[adminKey]
	}
	return m
}

// census describes a workload's pods. It first notes that the owner's pods are among them, since only a write finds that out.
func (c *Collector) census(owner workload.Owner, ref workload.Ref) api.Pods {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pods api.Pods
	var lacking []string
	versions := map[string]bool{}
	for _, s := range c.pods {
		if s.owner.UID == owner.UID {
			s.workload = ref.UID
		}
		if s.workload != ref.UID || !s.present {
			continue
		}
		pods.Injected++
		versions[s.version] = true
		switch s.rules {
		case drain.CaptureMissing:
			lacking = append(lacking, s.name)
		case notReached:
			pods.NotReached++
		default:
		}
	}
	delete(versions, "")
	pods.Versions, pods.WithoutRules, pods.RulesMissing = someOf(slices.Collect(maps.Keys(versions))), someOf(lacking), int64(len(lacking))
	return pods
}

func someOf(names []string) string {
	slices.Sort(names)
	return strings.Join(names[:min(len(names), mostNamed)], ",")
}

func rulesMissingEvent(pods api.Pods) workload.Event {
	return workload.Event{Type: corev1.EventTypeWarning, Reason: "RulesMissing", Message: fmt.Sprintf(
		"Some pods lack their capture rules, so their keep-alive clients cannot be asked to leave. "+
			"Check that shutdownproxy's node agent runs on their nodes, and read its log. The pods are: %s.", pods.WithoutRules)}
}

// checkRules asks a sidecar whether it has its rules. The node agent cannot say, since it may not write to the API, and may not be there.
func (c *Collector) checkRules(ctx context.Context, digest string) {
	c.mu.Lock()
	s, admin := c.pods[digest], ""
	if s != nil {
		admin = s.admin
	}
	c.mu.Unlock()
	if admin == "" {
		c.questions.Forget(digest)
		return
	}
	rules := c.ask(ctx, admin)
	if rules == drain.CaptureInstalled {
		c.questions.Forget(digest)
	} else {
		c.questions.AddRateLimited(digest)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.rules != rules {
		s.rules = rules
		c.queue.AddAfter(s.owner, censusDelay)
	}
}

// askSidecar uses no proxy, follows no redirect, and takes one known word from the answer.
func askSidecar(ctx context.Context, admin string) drain.Capture {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin+config.StatusPath, nil)
	if err != nil {
		return notReached
	}
	response, err := (&http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: longestAnswer}).RoundTrip(request)
	if err != nil {
		return notReached
	}
	defer response.Body.Close()
	var status struct{ Capture drain.Capture }
	if json.NewDecoder(io.LimitReader(response.Body, longestAnswer)).Decode(&status) != nil || !slices.Contains(captures, status.Capture) {
		return notReached
	}
	return status.Capture
}
