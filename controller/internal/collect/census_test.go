package collect

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/apitest"
	"github.com/shutdownproxy/shutdownproxy/drain"
)

func capturing(name, ip string) testPod {
	p := newPod(name)
	p.Spec.Containers[sidecar].Args, p.Status.PodIP = []string{"sidecar", "--capture=80"}, ip
	return p
}

func TestTheCensusNamesThePodsThatLackTheirRules(t *testing.T) {
	for _, agent := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var answers sync.Map
			answers.Store("192.0.2.1:9740", drain.CaptureInstalled)
			answers.Store("192.0.2.2:9740", drain.CaptureMissing)
			answers.Store("192.0.2.3:9740", notReached)
			server := apitest.New()
			c := replica(server)
			c.ExpectRules, c.ask = agent, func(_ context.Context, admin string) drain.Capture {
				answer, known := answers.Load(admin)
				assert.True(t, known, "asked %s", admin)
				return answer.(drain.Capture)
			}
			c.OnAdd(capturing("has", "192.0.2.1").seen(), true)
			lead(t, c)
			onHost, finished := capturing("on-host", "192.0.2.4"), capturing("finished", "192.0.2.5")
			onHost.Spec.HostNetwork, finished.Status.Phase = true, corev1.PodFailed
			for _, pod := range []testPod{capturing("lacks", "192.0.2.2"), capturing("silent", "192.0.2.3"), newPod("watches"), onHost, finished} {
				c.OnAdd(pod.seen(), false)
			}
			assert.Equal(t, &api.Pods{Injected: 5, Versions: "v1"}, record(t, server).Pods, "the agent has had no time yet")

			time.Sleep(firstQuestion)
			assert.Equal(t, &api.Pods{Injected: 5, Versions: "v1", RulesMissing: 1, WithoutRules: "lacks", NotReached: 1}, record(t, server).Pods)
			if events := server.Events(); agent {
				require.Len(t, events, 1)
				assert.Regexp(t, "^Warning .* lacks.$", events[0].Type+" "+events[0].Message)
			} else {
				assert.Empty(t, events)
			}

			answers.Store("192.0.2.2:9740", drain.CaptureInstalled)
			time.Sleep(firstQuestion)
			assert.Zero(t, record(t, server).Pods.RulesMissing)
		})
	}
}

func TestTheCensusSpansARolloutAndSurvivesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := apitest.New()
		c := replica(server)
		resign := lead(t, c)
		for _, version := range []string{"v1", "v2"} {
			pod := newPod(version)
			require.NoError(t, server.Create(t.Context(), &metav1.PartialObjectMetadata{
				TypeMeta: metav1.TypeMeta{Kind: "ReplicaSet"}, ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: version, OwnerReferences: pod.OwnerReferences},
			}))
			pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name, pod.OwnerReferences[0].UID = "ReplicaSet", version, types.UID("set-"+version)
			pod.Spec.Containers[sidecar].Image = "shutdownproxy:" + version
			c.OnAdd(pod.seen(), false)
		}
		time.Sleep(time.Minute)
		assert.Equal(t, &api.Pods{Injected: 2, Versions: "v1,v2"}, record(t, server).Pods)

		resign()
		lead(t, replica(server))
		time.Sleep(staleCensusDelay)
		assert.Equal(t, &api.Pods{}, record(t, server).Pods, "both went while there was no leader")
	})
}

func TestAVersionIsATagOrAShortDigest(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("ab", 32)
	for image, want := range map[string]string{
		"host:5000/proxy": "latest", "host:5000/proxy:v1" + digest: "v1", "proxy" + digest: "sha256:abababababab", "proxy:\x1b": `\u001b`,
	} {
		assert.Equal(t, want, versionOf(image))
	}
}

func TestOnlyAKnownWordIsTakenFromASidecar(t *testing.T) {
	for body, want := range map[string]drain.Capture{
		`{"phase": "serving", "capture": "installed"}`: drain.CaptureInstalled,
		`{"capture": "missing"}`:                       drain.CaptureMissing,
		`{"capture": "<b>"}`:                           notReached,
		"redirect":                                     notReached,
		strings.Repeat(" ", longestAnswer) + `{"capture": "installed"}`: notReached,
	} {
		sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if assert.Equal(t, "/status", r.URL.Path) && body == "redirect" {
				http.Redirect(w, r, "/elsewhere", http.StatusFound)
			}
			fmt.Fprint(w, body)
		}))
		assert.Equal(t, want, askSidecar(t.Context(), sidecar.Listener.Addr().String()))
		sidecar.Close()
	}
}
