package node

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	source "k8s.io/client-go/tools/cache/testing"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/capture"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

// The processes, cgroups and networks are real, and the test's own network stands for the node's. The API server is a stand-in.
func TestMain(m *testing.M) {
	if os.Getuid() != 0 {
		fmt.Println("skipped: the agent needs root")
		return
	}
	if err := testnet.Isolate(); err != nil {
		log.Fatal(err)
	}
	stallTimeout = time.Second
	m.Run()
}

const timeout, poll = 20 * time.Second, 10 * time.Millisecond

func startAgent(t *testing.T) *source.FakeControllerSource {
	pods, stopped := source.NewFakeControllerSource(), make(chan struct{})
	node, err := networksOf("self")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	go func() { newAgent(node).run(ctx, pods); close(stopped) }()
	t.Cleanup(func() {
		stop()
		<-stopped
	})
	return pods
}

// testContainer is a process in a cgroup that is named as a runtime would name it.
type testContainer struct {
	id    string
	pid   int
	ended chan struct{}
}

// ownCgroup returns the folder of the test's own cgroup, under either version.
func ownCgroup(t *testing.T) string {
	text, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	own := regexp.MustCompile(`(?m)^\d+:(pids|):(.*)$`).FindStringSubmatch(string(text))
	require.NotNil(t, own, "%s", text)
	return filepath.Join("/sys/fs/cgroup", own[1], own[2])
}

func startContainer(t *testing.T, launcher []string, command ...string) *testContainer {
	c := &testContainer{id: fmt.Sprintf("%x", rand.Text()+rand.Text())[:64], ended: make(chan struct{})}
	cgroup := filepath.Join(ownCgroup(t), "cri-containerd-"+c.id+".scope")
	if err := os.Mkdir(cgroup, 0o755); err != nil {
		t.Skip("cannot make a cgroup:", err)
	}
	// The shell joins the cgroup only when it is in its network.
	words := slices.Concat(launcher, []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && echo && exec "$@"`, cgroup})
	process := exec.Command(words[0], append(words[1:], command...)...)
	joined, err := process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	_, err = joined.Read(make([]byte, 1))
	require.NoError(t, err)
	c.pid = process.Process.Pid
	go func() { _ = process.Wait(); close(c.ended) }()
	t.Cleanup(func() {
		_ = process.Process.Kill()
		<-c.ended
		assert.NoError(t, os.Remove(cgroup))
	})
	return c
}

func (c *testContainer) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *testContainer) status(name string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, ContainerID: "containerd://" + c.id, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Unix(1, 0)}}}
}

// testPod is an injected pod. The test answers on its admin port, and so can say anything.
type testPod struct {
	*corev1.Pod
	network *testnet.Peer
	sidecar *testContainer
	apps    map[string]*testContainer
	says    chan string
}

var idle = []string{"sleep", "60"}

func newPod(t *testing.T) *testPod {
	p := &testPod{network: testnet.Join(t), apps: map[string]*testContainer{}, says: make(chan string)}
	p.sidecar = startContainer(t, p.network.Launcher(), idle...)
	p.Pod = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: rand.Text(), UID: types.UID(rand.Text())},
		Spec: corev1.PodSpec{InitContainers: []corev1.Container{{
			Name: "shutdownproxy", Image: "shutdownproxy", Args: []string{"sidecar", "--capture=8080", "--hook-token=t"}, RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
		}}},
		Status: corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{p.sidecar.status("shutdownproxy")}},
	}
	p.addApp(t, "app", idle...)
	var listener net.Listener
	require.NoError(t, p.network.Do(func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", config.DefaultAdminPort))
		return err
	}))
	admin := &http.Server{ReadHeaderTimeout: timeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for http.NewResponseController(w).Flush() == nil {
			select {
			case line := <-p.says:
				fmt.Fprintln(w, line, time.Now().Unix())
			case <-r.Context().Done():
				return
			}
		}
	})}
	go func() { _ = admin.Serve(listener) }()
	t.Cleanup(func() { _ = admin.Close() })
	return p
}

func (p *testPod) addApp(t *testing.T, name string, command ...string) *corev1.Container {
	p.apps[name] = startContainer(t, p.network.Launcher(), command...)
	hook := &corev1.HTTPGetAction{Path: config.Hold{Container: name}.Target(), Port: intstr.FromInt(config.DefaultAdminPort)}
	p.Spec.Containers = append(p.Spec.Containers, corev1.Container{
		Name: name, Image: "app:1", LivenessProbe: new(corev1.Probe), Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{HTTPGet: hook}},
	})
	p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, p.apps[name].status(name))
	return &p.Spec.Containers[len(p.Spec.Containers)-1]
}

func hasRules() bool {
	has, _ := capture.InPlace([]int{8080})
	return has
}

func (p *testPod) hasRules() (has bool) {
	_ = p.network.Do(func() error { has = hasRules(); return nil })
	return has
}

// outlastAKill adds a pod and has its app killed, by when the agent has dealt with all that came before.
func outlastAKill(t *testing.T, pods *source.FakeControllerSource, meanwhile func()) {
	control := newPod(t)
	pods.Add(control.DeepCopy())
	require.Eventually(t, control.hasRules, timeout, poll)
	meanwhile()
	time.Sleep(stallTimeout)
	control.says <- "app"
	require.Eventually(t, control.apps["app"].hasEnded, timeout, poll)
	assert.False(t, control.sidecar.hasEnded())
}

func TestAgent_NoSpecGetsRulesIntoTheNodesNetworkOrAnotherPods(t *testing.T) {
	pods, bystander := startAgent(t), newPod(t)
	onNode := startContainer(t, nil, idle...)
	setID := func(p *testPod, id string) { p.Status.InitContainerStatuses[0].ContainerID = id }
	hostile := map[string]*testPod{}
	for name, edit := range map[string]func(*testPod){
		"it is on the host's network":    func(p *testPod) { p.Spec.HostNetwork = true },
		"it has moved to that network":   func(p *testPod) { setID(p, "containerd://"+onNode.id) },
		"its ID is part of every cgroup": func(p *testPod) { setID(p, "containerd:///") },
		"its ID is part of another's":    func(p *testPod) { setID(p, "containerd://"+bystander.sidecar.id[:12]) },
		"it is in a mesh":                func(p *testPod) { p.Spec.Containers[0].Name = "istio-proxy" },
		"it is in an ambient mesh":       func(p *testPod) { p.Annotations = map[string]string{"ambient.istio.io/redirection": "enabled"} },
		"its port is no port":            func(p *testPod) { p.Spec.InitContainers[0].Args[1] = "--capture=8080;flush ruleset" },
		"only an annotation asks": func(p *testPod) {
			p.Spec.InitContainers[0].Args[1] = "--watch=8080"
			p.Annotations = map[string]string{"shutdownproxy/flags": "--capture=8080", "pid": "1", "id": bystander.sidecar.id}
		},
	} {
		hostile[name] = newPod(t)
		edit(hostile[name])
		pods.Add(hostile[name].DeepCopy())
	}
	outlastAKill(t, pods, func() {})
	assert.False(t, hasRules(), "the node")
	assert.False(t, bystander.hasRules())
	for name, p := range hostile {
		assert.False(t, p.hasRules(), name)
	}
}

func TestAgent_NoAnswerGetsAnotherPodsProcessKilled(t *testing.T) {
	pods, liar, victim := startAgent(t), newPod(t), newPod(t)
	victim.addApp(t, "database", idle...)
	pods.Add(liar.DeepCopy())
	pods.Add(victim.DeepCopy())
	target := victim.apps["database"]
	outlastAKill(t, pods, func() {
		for _, line := range []string{"database", target.id, strconv.Itoa(target.pid), "../" + victim.Name + "/app", "", "shutdownproxy", "app", strings.Repeat("x", 1<<20)} {
			liar.says <- line
		}
	})
	require.Eventually(t, liar.apps["app"].hasEnded, timeout, poll)
	for _, c := range []*testContainer{target, victim.apps["app"], victim.sidecar, liar.sidecar} {
		assert.False(t, c.hasEnded())
	}
}

func TestAgent_KillsNoAppThatWorksOrWasStoppedForAnotherReason(t *testing.T) {
	pods, p, deleted := startAgent(t), newPod(t), newPod(t)
	p.addApp(t, "working", "sh", "-c", "exec >/dev/null; while :; do echo; done")
	p.addApp(t, "unprobed", idle...).LivenessProbe = nil
	p.addApp(t, "starting", idle...)
	p.Status.ContainerStatuses[3].Started = new(false)
	p.addApp(t, "replaced", idle...)
	p.Status.ContainerStatuses[4].State.Running.StartedAt = metav1.NewTime(time.Now().Add(time.Minute))
	p.addApp(t, "past-its-grace", idle...).LivenessProbe.TerminationGracePeriodSeconds = new(int64(0))
	deleted.DeletionTimestamp = new(metav1.Now())
	pods.Add(p.DeepCopy())
	pods.Add(deleted.DeepCopy())
	require.Eventually(t, p.hasRules, timeout, poll)
	p.Spec.Containers[0].Image = "app:2"
	pods.Modify(p.DeepCopy())
	outlastAKill(t, pods, func() {
		for name := range p.apps {
			p.says <- name
		}
		deleted.says <- "app"
	})
	for name, c := range p.apps {
		assert.False(t, c.hasEnded(), name)
	}
	assert.False(t, deleted.apps["app"].hasEnded())
}

// The server answers with send, which the kernel's counts for a process leave out, and each connection lasts only a moment.
func TestAgent_KillsNoAppThatStillAnswers(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("needs python3")
	}
	pods, p := startAgent(t), newPod(t)
	p.addApp(t, "server", "python3", "-c", "import socket\ns = socket.create_server(('', 3000))\nwhile True: s.accept()[0].send(b'hello')")
	ask := func() bool {
		return p.network.Do(func() error {
			conn, err := net.Dial("tcp", "127.0.0.1:3000")
			if err == nil {
				defer conn.Close()
				_, err = io.ReadAll(conn)
			}
			return err
		}) == nil
	}
	require.Eventually(t, ask, timeout, poll)
	pods.Add(p.DeepCopy())
	p.says <- "server"
	for range 60 {
		require.True(t, ask())
		time.Sleep(stallTimeout / 20)
	}
	require.Eventually(t, p.apps["server"].hasEnded, timeout, poll, "it is killed once it is idle")
}

func TestAgent_FollowsAPodIntoItsNextNetwork(t *testing.T) {
	pods, p, recreated := startAgent(t), newPod(t), newPod(t)
	pods.Add(p.DeepCopy())
	require.Eventually(t, p.hasRules, timeout, poll)
	p.Status = recreated.Status
	pods.Modify(p.DeepCopy())
	require.Eventually(t, recreated.hasRules, timeout, poll)
}
