package cluster

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// waitTimeout bounds every wait. Only a failing test uses it up.
const waitTimeout = 2 * time.Minute

// A Namespace belongs to one test, whose goroutine calls its methods. They fail the test on any error.
type Namespace struct {
	Name string

	t        testing.TB
	cluster  *cluster
	pods     *stream[podEvent]
	followed []*Log
	client   *session
}

// NewNamespace creates a namespace that enforces the restricted Pod Security profile. It goes when the test
// ends; if the test failed, its events and logs are printed first.
func NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	n := &Namespace{Name: "e2e-" + strings.ToLower(rand.Text()[:10]), t: t, cluster: get(t)}
	n.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata:
  name: %s
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Pods are refused until this exists, and the controller that makes it may lag.
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}
`, n.Name))
	t.Cleanup(n.remove)
	// Any starting point will do for an empty namespace. Asking for the latest times out on an older etcd while no pod changes.
	watch := "/api/v1/namespaces/" + n.Name + "/pods?watch=true&resourceVersion=0"
	n.pods = startStream(t, n.command("get", "--raw", watch), decodePodEvent)
	return n
}

// For returns the namespace for a subtest, which may run kubectl in it and follow logs.
func (n *Namespace) For(t testing.TB) *Namespace {
	return &Namespace{Name: n.Name, t: t, cluster: n.cluster}
}

func (n *Namespace) remove() {
	if n.t.Failed() {
		n.explain()
	}
	_, err := n.Try("", "delete", "namespace", n.Name, "--wait=false")
	assert.NoError(n.t, err) //nolint:testifylint // The rest of the clean-up must run.
	// A deadlocked pod would otherwise stay for its whole grace period.
	_, err = n.Try("", "delete", "pods", "--all", "--grace-period=1", "--wait=false", "--ignore-not-found")
	assert.NoError(n.t, err)
}

func (n *Namespace) explain() {
	show := func(args ...string) {
		text, err := n.Try("", args...)
		if err != nil {
			text += err.Error()
		}
		n.t.Logf("kubectl %s\n%s", strings.Join(args, " "), text)
	}
	show("get", "pods", "-o", "wide")
	show("get", "events", "--sort-by", ".metadata.resourceVersion")
	show("logs", "--selector", "app", "--all-containers", "--prefix", "--tail", "30", "--ignore-errors")
	for _, log := range n.followed {
		n.t.Logf("followed %s\n%s", log.name, log)
	}
}

func (n *Namespace) command(args ...string) *exec.Cmd {
	return n.cluster.command(append([]string{"--namespace", n.Name}, args...)...)
}

// Try runs kubectl in the namespace and returns its output and any error.
func (n *Namespace) Try(stdin string, args ...string) (string, error) {
	cmd := n.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

// Kubectl runs kubectl in the namespace and returns its output.
func (n *Namespace) Kubectl(args ...string) string {
	n.t.Helper()
	text, err := n.Try("", args...)
	require.NoError(n.t, err)
	return text
}

// Apply applies manifests on the server, which refuses unknown fields.
func (n *Namespace) Apply(manifests string) {
	n.t.Helper()
	// With validation on the client off, kubectl need not fetch and parse the API's whole schema.
	_, err := n.Try(manifests, "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-")
	require.NoError(n.t, err)
}

// An Event is something that Kubernetes has recorded about an object.
type Event struct {
	Reason, Message string
	FirstTimestamp  time.Time
	InvolvedObject  struct{ Name string }
}

// Events returns the namespace's events that have the given reason.
func (n *Namespace) Events(reason string) []Event {
	n.t.Helper()
	var list struct{ Items []Event }
	require.NoError(n.t, json.Unmarshal([]byte(n.Kubectl("get", "events", "--field-selector", "reason="+reason, "-o", "json")), &list))
	return list.Items
}
