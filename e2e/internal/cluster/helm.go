package cluster

import (
	"os"
	"os/exec"
	"slices"

	"github.com/stretchr/testify/require"
)

// Helm runs a helm command in a folder, with more variables, against the namespace.
func (n *Namespace) Helm(folder string, variables []string, args ...string) string {
	n.t.Helper()
	text, err := n.TryHelm(folder, variables, args...)
	require.NoError(n.t, err, "helm %v", args)
	return text
}

// TryHelm is Helm, and returns any error.
func (n *Namespace) TryHelm(folder string, variables []string, args ...string) (string, error) {
	// What comes before kubectl reaches the cluster's network, and what follows may name the cluster.
	kubectl := slices.Index(n.cluster.kubectl, "kubectl")
	words := slices.Concat(n.cluster.kubectl[:kubectl], []string{"env"}, variables, []string{"helm", "--namespace", n.Name}, args)
	if context := os.Getenv(contextVariable); context != "" {
		words = append(words, "--kubeconfig", os.Getenv(kubeconfigVariable), "--kube-context", context)
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = folder
	return output(cmd)
}
