package cluster

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
)

const clientPod = `
apiVersion: v1
kind: Pod
metadata: {name: client, annotations: {shutdownproxy/inject: "false"}}
spec:
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  containers:
    - name: client
      image: %s
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
`

// Service returns the address of a Service's first port, once requests from another pod for /healthz get through it.
func (n *Namespace) Service(name string) string {
	n.t.Helper()
	ip, port, _ := strings.Cut(n.Kubectl("get", "service", name, "-o", "jsonpath={.spec.clusterIP} {.spec.ports[0].port}"), " ")
	address := net.JoinHostPort(ip, port)
	n.AwaitOK("http://" + address + "/healthz")
	return address
}

// ClientIP returns the address from which the namespace's requests come.
func (n *Namespace) ClientIP() string {
	n.t.Helper()
	n.needClient()
	return n.AwaitPod("ready", "client", Pod.Ready).Status.PodIP
}

// Do sends a request from another pod, on a new connection. A failure is in the reply.
func (n *Namespace) Do(request wire.Request) wire.Reply {
	n.t.Helper()
	return n.Start(request)()
}

// Get is Do for a plain GET.
func (n *Namespace) Get(url string) wire.Reply {
	n.t.Helper()
	return n.Do(wire.Request{URL: url})
}

// Start is Do without the wait, which is left to the function that it returns.
func (n *Namespace) Start(request wire.Request) (wait func() wire.Reply) {
	n.t.Helper()
	return startTask[wire.Reply](n, wire.Task{Request: &request})
}

// AwaitOK gets a URL from another pod again and again, until the answer is 200.
func (n *Namespace) AwaitOK(url string) wire.Reply {
	n.t.Helper()
	return n.AwaitBody(url, "")
}

// AwaitBody is AwaitOK, but the body must also match a regular expression.
func (n *Namespace) AwaitBody(url, pattern string) wire.Reply {
	n.t.Helper()
	return n.Expect(url, pattern)()
}

// Expect is AwaitBody without the wait, for a state that might pass before the test could look for it.
func (n *Namespace) Expect(url, pattern string) (wait func() wire.Reply) {
	n.t.Helper()
	return startTask[wire.Reply](n, wire.Task{Await: &wire.Await{URL: url, Pattern: pattern}})
}

// Poll repeats a request from another pod ten times a second, each time on a new connection, until stop is called.
// It returns after the first reply.
func (n *Namespace) Poll(request wire.Request) (stop func() []wire.Reply) {
	n.t.Helper()
	return startTask[[]wire.Reply](n, wire.Task{Poll: &request})
}

// MixedLoad is about 150 requests a second to the sample app, in all of its protocols.
func MixedLoad(address string) wire.Load {
	return wire.Load{Address: address, KeepAlive: 8, Dialling: 2, Slow: 2, GRPC: 4, WebSocket: 4}
}

// StartLoad runs clients of the sample app in another pod until stop is called. It returns once each has made a request.
func (n *Namespace) StartLoad(load wire.Load) (stop func() wire.LoadResult) {
	n.t.Helper()
	return startTask[wire.LoadResult](n, wire.Task{Load: &load})
}

// A session is one `kubectl exec` that carries all of a namespace's tasks. One for each would take seconds to
// start on a busy node, and miss what it was to observe.
type session struct {
	tasks    *json.Encoder
	progress *stream[wire.Progress]
	lastID   int
}

func (n *Namespace) startSession() *session {
	n.t.Helper()
	n.Apply(fmt.Sprintf(clientPod, Image(n.t, "client", Program(n.t, "client", "e2e/internal/cluster/client"))))
	n.AwaitPod("ready", "client", Pod.Ready)
	cmd := n.command("exec", "--stdin", "client", "--", "/client", "tasks")
	stdin, err := cmd.StdinPipe()
	require.NoError(n.t, err)
	return &session{
		tasks: json.NewEncoder(stdin),
		progress: startStream(n.t, cmd, func(line []byte) (progress wire.Progress, err error) {
			err = json.Unmarshal(line, &progress)
			return progress, err
		}),
	}
}

func (n *Namespace) needClient() {
	n.t.Helper()
	if n.client == nil {
		n.client = n.startSession()
	}
}

// startTask returns once the task is under way. Its function stops the task if that is endless, and waits for the result.
func startTask[Result any](n *Namespace, task wire.Task) func() Result {
	n.t.Helper()
	n.needClient()
	n.client.lastID++
	task.ID = n.client.lastID
	description, err := json.Marshal(task)
	require.NoError(n.t, err)
	send := func(message wire.Task, awaited string, matches func(wire.Progress) bool) wire.Progress {
		n.t.Helper()
		_ = n.client.tasks.Encode(message) // If kubectl has ended, the wait says why.
		all := n.client.progress.await(awaited+string(description), func(all []wire.Progress) bool { return slices.ContainsFunc(all, matches) })
		return all[slices.IndexFunc(all, matches)]
	}

	send(task, "the start of ", func(p wire.Progress) bool { return p.ID == task.ID })
	return func() Result {
		n.t.Helper()
		done := send(wire.Task{ID: task.ID}, "the result of ", func(p wire.Progress) bool { return p.ID == task.ID && p.Result != nil })
		var result Result
		require.NoError(n.t, json.Unmarshal(done.Result, &result))
		return result
	}
}
