// Package renderer sets up the real Helm and Kustomize as docs/manifests.md tells a user to.
package renderer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
)

const helmVersion, kustomizeVersion = "4.2", "5.8"

// tools returns the folder of both programs, which it installs from conda-forge if need be.
var tools = sync.OnceValues(func() (string, error) {
	root, err := product.FindRoot()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(root, ".tools", "helm-"+helmVersion+"-kustomize-"+kustomizeVersion)
	// Suites run side by side.
	lock, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(prefix, "bin", "helm")); err != nil {
		install := exec.Command("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "kubernetes-helm="+helmVersion, "kustomize="+kustomizeVersion)
		if said, err := install.CombinedOutput(); err != nil {
			return "", fmt.Errorf("needs micromamba, or helm and kustomize in %s/bin: %w\n%s", prefix, err, said)
		}
	}
	return filepath.Join(prefix, "bin"), nil
})

// User is a home with shutdownproxy, Helm and Kustomize on its PATH.
type User struct {
	// Env has no token.
	Env []string
	t   testing.TB
}

// NewUser also installs the Helm plugin.
func NewUser(t testing.TB) User {
	t.Helper()
	programs, err := tools()
	require.NoError(t, err)
	home := t.TempDir()
	require.NoError(t, os.Symlink(product.Binary(t), filepath.Join(home, "shutdownproxy")))
	u := User{t: t, Env: []string{"HOME=" + home, "PATH=" + home + ":" + programs + ":" + os.Getenv("PATH")}}
	u.Must(product.Root(t), Manual(t, "helm plugin install"))
	return u
}

// Try runs a shell command in a folder.
func (u User) Try(folder, command string) (stdout, stderr string, err error) {
	var said strings.Builder
	cmd := exec.Command("sh", "-c", command)
	cmd.Dir, cmd.Env, cmd.Stderr = folder, u.Env, &said
	printed, err := cmd.Output()
	return string(printed), said.String(), err
}

// Must is Try, and requires success.
func (u User) Must(folder, command string) string {
	u.t.Helper()
	stdout, stderr, err := u.Try(folder, command)
	require.NoError(u.t, err, "%s\n%s%s", command, stdout, stderr)
	return stdout
}

// Page is the text of docs/manifests.md.
func Page(t testing.TB) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(product.Root(t), "docs", "manifests.md"))
	require.NoError(t, err)
	return string(page)
}

// Manual returns the page's command that starts with some words.
func Manual(t testing.TB, start string) string {
	t.Helper()
	_, rest, found := strings.Cut(Page(t), "\n"+start)
	require.True(t, found, "docs/manifests.md has no command %s", start)
	line, _, _ := strings.Cut(rest, "\n")
	return start + line
}

// Chart returns a folder that holds ./chart: what helm create writes, with a numeric targetPort and a sleep of 5 s.
func (u User) Chart() string {
	u.t.Helper()
	folder := u.t.TempDir()
	u.Must(folder, "helm create web && mv web chart")
	for name, change := range map[string][2]string{
		"service.yaml":    {"targetPort: http", "targetPort: {{ .Values.service.port }}"},
		"deployment.yaml": {"          ports:\n", "          lifecycle:\n            preStop:\n              sleep:\n                seconds: 5\n          ports:\n"},
	} {
		path := filepath.Join(folder, "chart", "templates", name)
		text, err := os.ReadFile(path)
		require.NoError(u.t, err)
		require.Contains(u.t, string(text), change[0])
		require.NoError(u.t, os.WriteFile(path, []byte(strings.Replace(string(text), change[0], change[1], 1)), 0o644))
	}
	return folder
}
