// Package guard_test holds the tests of the repository as a whole: which way its imports run, and that what has been
// released is still there.
package guard_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module  = "github.com/shutdownproxy/shutdownproxy/"
	root    = "../../.."
	program = "cmd/shutdownproxy"
)

// sources lists the main module's Go files, for every system and without tests.
func sources(t *testing.T) (files []string) {
	repository := os.DirFS(root)
	require.NoError(t, fs.WalkDir(repository, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if entry.IsDir() {
			if _, err := fs.Stat(repository, path+"/go.mod"); err == nil || entry.Name() == "testdata" || entry.Name()[0] == '.' || path == "bin" {
				return fs.SkipDir
			}
		} else if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			files = append(files, path)
		}
		return nil
	}))
	return files
}

// goTool runs a go command, with the settings of a release, and returns its output.
func goTool(t *testing.T, args ...string) string {
	// The cache of test results knows only of the files that this process has looked at.
	for _, file := range append(sources(t), "go.mod") {
		_, err := os.Stat(filepath.Join(root, file))
		require.NoError(t, err)
	}
	var problems strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{args[0], "-trimpath", "-buildvcs=false"}, args[1:]...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), "CGO_ENABLED=0"), &problems
	output, err := cmd.Output()
	require.NoError(t, err, problems.String())
	return string(output)
}
