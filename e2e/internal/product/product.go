// Package product builds shutdownproxy, and the repository's other programs, for the end-to-end suites.
package product

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// BinaryVariable names a shutdownproxy binary to test in place of one built from the checkout.
const BinaryVariable = "SHUTDOWNPROXY_E2E_BINARY"

// Root returns the absolute path of the repository.
func Root(t testing.TB) string {
	t.Helper()
	root, err := FindRoot()
	require.NoError(t, err)
	return root
}

// Binary returns the absolute path of a static shutdownproxy binary, built once per test process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	require.NoError(t, err)
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	override := os.Getenv(BinaryVariable)
	if override == "" {
		return Build("shutdownproxy", "cmd/shutdownproxy")
	}
	if !filepath.IsAbs(override) {
		return "", fmt.Errorf("%s=%s: give an absolute path, since each suite runs in its own folder", BinaryVariable, override)
	}
	if _, err := exec.LookPath(override); err != nil {
		return "", fmt.Errorf("%s: %w", BinaryVariable, err)
	}
	return override, nil
})

// FindRoot is Root for code that has no test at hand, such as TestMain.
func FindRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "e2e", "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the shutdownproxy repository")
}

// Build compiles the main package in dir, which is relative to the repository, to bin/e2e/name and returns
// that file's absolute path. Extra environment settings, such as GOARCH=arm64, go to the compiler.
func Build(name, dir string, env ...string) (string, error) {
	root, err := FindRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "e2e", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	// Suites run side by side. They take turns here, so that one does the work, and the file is replaced in one step.
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	partial := fmt.Sprintf("%s.%d", path, os.Getpid())
	// Go does not link again if its output is up to date, and otherwise makes a new file.
	_ = os.Link(path, partial)
	defer os.Remove(partial)
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", partial, ".")
	build.Dir = filepath.Join(root, dir)
	build.Env = append(append(build.Environ(), "CGO_ENABLED=0"), env...)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", dir, err, output)
	}
	return path, os.Rename(partial, path)
}
