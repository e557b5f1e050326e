// Package cluster runs tests on a real Kubernetes cluster, through kubectl.
//
// By default that is the one-node cluster of the script in this folder. Another is used only when
// SHUTDOWNPROXY_E2E_KUBECONFIG, SHUTDOWNPROXY_E2E_CONTEXT and SHUTDOWNPROXY_E2E_LOAD_IMAGE all name it;
// the current kubectl context never is. The last is a command that loads an image archive into the nodes, such as
// `kind load image-archive`. The tests compare times across pods, so the nodes' clocks must agree.
//
//	func TestMain(m *testing.M) { os.Exit(cluster.Main(m)) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		ns := cluster.NewNamespace(t)
//		ns.Apply(cluster.Example(t, "kubernetes/sidecar.yaml"))
//		ns.AwaitReady("web", 2)
//		stop := ns.StartLoad(cluster.MixedLoad(ns.Service("web")))
//		ns.Roll("web")
//		assert.Zero(t, stop().Lost())
//	}
package cluster

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
)

const (
	kubeconfigVariable = "SHUTDOWNPROXY_E2E_KUBECONFIG"
	contextVariable    = "SHUTDOWNPROXY_E2E_CONTEXT"
	loadImageVariable  = "SHUTDOWNPROXY_E2E_LOAD_IMAGE"

	// Tests here mostly wait, so the default of one to a core is too few.
	defaultParallel = "8"
)

type cluster struct {
	kubectl   []string // The command, up to its verb.
	loadImage []string // The command, up to the archive's path.
	onNode    []string // What runs a command on the node; nil for a named cluster.
	arch      string
}

var (
	shared = sync.OnceValues(connect)
	// leave is set by a process that uses the script's cluster.
	leave = func() error { return nil }
)

// Main runs a package's tests, then takes the cluster down if they started it.
func Main(m *testing.M) int {
	_ = flag.Set("test.parallel", defaultParallel) // The flag exists, and the command line is read later.
	code := m.Run()
	if err := leave(); err != nil {
		fmt.Fprintln(os.Stderr, "taking the cluster down:", err)
		return 1
	}
	return code
}

func get(t testing.TB) *cluster {
	t.Helper()
	c, err := shared()
	require.NoError(t, err)
	return c
}

func connect() (*cluster, error) {
	c, err := named(os.Getenv)
	if c == nil && err == nil {
		c, err = own()
	}
	if err != nil {
		return nil, err
	}
	c.arch, err = output(c.command("get", "nodes", "-o", "jsonpath={.items[0].status.nodeInfo.architecture}"))
	return c, err
}

// named returns the cluster that the user has named, if any.
func named(getenv func(string) string) (*cluster, error) {
	kubeconfig, context, load := getenv(kubeconfigVariable), getenv(contextVariable), getenv(loadImageVariable)
	if kubeconfig+context+load == "" {
		return nil, nil
	}
	if !filepath.IsAbs(kubeconfig) || context == "" || load == "" {
		return nil, fmt.Errorf("to test on your own cluster, set all of %s (an absolute path), %s and %s "+
			"(a command that loads an image archive into its nodes, such as 'kind load image-archive')",
			kubeconfigVariable, contextVariable, loadImageVariable)
	}
	return &cluster{
		kubectl:   []string{"kubectl", "--kubeconfig", kubeconfig, "--context", context},
		loadImage: []string{"sh", "-c", load + ` "$1"`, "sh"},
	}, nil
}

// own joins the script's cluster, starting it if need be.
func own() (*cluster, error) {
	root, err := product.FindRoot()
	if err != nil {
		return nil, err
	}
	script := filepath.Join(root, "e2e", "internal", "cluster", "cluster")
	state := cmp.Or(os.Getenv("CLUSTER_STATE"), filepath.Join(os.TempDir(), "shutdownproxy-cluster"))

	// Each test process holds a shared lock, so that the cluster is not taken down under it.
	users, err := lock(state+".users", syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	leave = users.Close
	starting, err := lock(state+".starting", syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer starting.Close()

	if exec.Command(script, "status").Run() != nil {
		if _, err := output(exec.Command(script, "install")); err != nil {
			return nil, fmt.Errorf("%w\nto use another cluster, set %s, %s and %s", err, kubeconfigVariable, contextVariable, loadImageVariable)
		}
		if err := takeDownOnExit(script, users); err != nil {
			return nil, err
		}
		if _, err := output(exec.Command(script, "up")); err != nil {
			return nil, err
		}
	}
	return &cluster{
		kubectl:   []string{script, "exec", "kubectl", "--cache-dir", filepath.Join(state, "kubectl")},
		loadImage: []string{script, "load"},
		onNode:    []string{script, "exec"},
	}, nil
}

// takeDownOnExit leaves the job to a process that waits for a pipe to close, which a panic, a timeout and
// Ctrl-C all do too.
func takeDownOnExit(script string, users *os.File) error {
	down := exec.Command("sh", "-c", `read -r _; exec flock "$1" "$2" down`, "sh", users.Name(), script)
	down.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := down.StdinPipe()
	if err != nil {
		return err
	}
	if err := down.Start(); err != nil {
		return err
	}
	leave = func() error { return errors.Join(users.Close(), pipe.Close(), down.Wait()) }
	return nil
}

func lock(path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
	}
	return file, nil
}

func (c *cluster) command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.kubectl[0], slices.Concat(c.kubectl[1:], args)...)
	// kubectl may be a child of the script; a group lets both be ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// Kubectl runs kubectl outside any namespace, for such things as CRDs, and returns its output.
func Kubectl(t testing.TB, stdin string, args ...string) (string, error) {
	t.Helper()
	cmd := get(t).command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

// OnNode returns a command that runs on the node, where it has kubectl and can reach Services. On a named cluster, it skips the test.
func OnNode(t testing.TB, command ...string) *exec.Cmd {
	t.Helper()
	prefix := get(t).onNode
	if prefix == nil {
		t.Skip("only the script's cluster has a node that a test can enter")
	}
	return exec.Command(prefix[0], slices.Concat(prefix[1:], command)...)
}

// NodeIP is the address of the script's node, and so of its ingress.
const NodeIP = "10.88.0.1"

// StartIngress adds DNS and an ingress for Knative, whose CRDs must be there. On a named cluster, it skips the test.
func StartIngress(t testing.TB) {
	t.Helper()
	_, err := output(exec.Command(OnNode(t).Path, "ingress"))
	require.NoError(t, err)
}

// output returns a command's standard output. Its error holds the standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return stdout.String(), nil
}
