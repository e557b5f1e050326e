package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
)

// The names that `make image` gives, and so the examples use.
const (
	exampleProductImage = "shutdownproxy:dev"
	exampleAppImage     = "shutdownproxy-example:dev"
)

// Example returns a file under examples/, with its two image names replaced by those of images that are on the cluster.
func Example(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(product.Root(t), "examples", path))
	require.NoError(t, err)
	return WithImages(t, string(content))
}

// WithImages is Example for any manifest.
func WithImages(t testing.TB, manifest string) string {
	t.Helper()
	if strings.Contains(manifest, exampleProductImage) {
		manifest = strings.ReplaceAll(manifest, exampleProductImage, ProductImage(t))
	}
	return strings.ReplaceAll(manifest, exampleAppImage, AppImage(t))
}

// Replace is strings.ReplaceAll, but fails the test if there is nothing to replace.
func Replace(t testing.TB, manifest, old, replacement string) string {
	t.Helper()
	require.Contains(t, manifest, old)
	return strings.ReplaceAll(manifest, old, replacement)
}

// ProductImage returns the name on the cluster of shutdownproxy's image, made by the tool behind `make image`.
func ProductImage(t testing.TB) string {
	t.Helper()
	return releaseImage(t, "shutdownproxy", "image", "-arch", get(t).arch, "-binary", ProductProgram(t))
}

// ProductProgram returns the path of a binary named "shutdownproxy", built for the nodes.
func ProductProgram(t testing.TB) string {
	t.Helper()
	if os.Getenv(product.BinaryVariable) != "" {
		return product.Binary(t)
	}
	return Program(t, "shutdownproxy", "cmd/shutdownproxy")
}

// AppImage returns the name on the cluster of the image of examples/app.
func AppImage(t testing.TB) string {
	t.Helper()
	return Image(t, "app", AppProgram(t))
}

// AppProgram returns the path of examples/app, built for the nodes and named "app".
func AppProgram(t testing.TB) string {
	t.Helper()
	return Program(t, "app", "examples/app")
}

// Image loads an image that holds the given static programs in / and runs the first as user 65532.
// It returns the image's name, whose tag depends on its content.
func Image(t testing.TB, name string, programs ...string) string {
	t.Helper()
	return releaseImage(t, name, "pack", programs...)
}

// InstalledProgram loads an image that holds one of this machine's programs, with its libraries and no user.
// It also returns the command that starts it there. It needs the script's own cluster.
func InstalledProgram(t testing.TB, name string) (image string, command []string) {
	t.Helper()
	if os.Getenv(loadImageVariable) != "" {
		t.Skip("this machine's own programs run only on its own cluster")
	}
	listed, err := output(exec.Command("sh", "-c", `PATH=$PATH:/usr/sbin; program=$(command -v "$0") && echo "$program" && ldd "$program"`, name))
	require.NoError(t, err, "install %s with e2e/install-programs", name)
	files, script := regexp.MustCompile(`/\S+`).FindAllString(listed, -1), get(t).loadImage[0]
	image = once(t, "installed "+name, func() (string, error) {
		folder, image := t.TempDir(), "e2e.test/"+name+":local"
		_, copyErr := output(exec.Command("install", slices.Concat(files, []string{folder})...))
		openErr := os.Chmod(folder, 0o755)
		_, err := output(exec.Command(script, "image", image, folder, "/"+name))
		return image, errors.Join(copyErr, openErr, err)
	})
	loader := files[slices.IndexFunc(files, func(path string) bool { return strings.Contains(path, "/ld-") })]
	return image, []string{"/" + filepath.Base(loader), "--library-path", "/", "/" + name}
}

// PipeThrough runs shutdownproxy on manifests, and requires it to succeed.
func PipeThrough(t testing.TB, manifests string, args ...string) string {
	t.Helper()
	cmd := exec.Command(product.Binary(t), args...)
	cmd.Stdin = strings.NewReader(manifests)
	stdout, err := output(cmd)
	require.NoError(t, err, stdout)
	return stdout
}

// Program builds the main package in dir, which is relative to the repository, for the nodes, and returns its path.
func Program(t testing.TB, name, dir string) string {
	t.Helper()
	arch := get(t).arch
	return once(t, "program "+name, func() (string, error) {
		return product.Build(filepath.Join("linux-"+arch, name), dir, "GOOS=linux", "GOARCH="+arch)
	})
}

func releaseImage(t testing.TB, name, command string, args ...string) string {
	t.Helper()
	c, root := get(t), product.Root(t)
	tool := once(t, "release", func() (string, error) { return product.Build("release", "release") })
	return once(t, fmt.Sprint(name, command, args), func() (string, error) {
		out, err := os.MkdirTemp("", "image")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(out)
		build := exec.Command(tool, slices.Concat([]string{command, "-out", out, "-name", "e2e.test/" + name + ":{digest}"}, args)...)
		build.Dir = filepath.Join(root, "release")
		printed, err := output(build)
		if err != nil {
			return "", err
		}
		line, _, _ := strings.Cut(printed, "\n")
		archive, image, _ := strings.Cut(line, "\t")
		_, err = output(exec.Command(c.loadImage[0], slices.Concat(c.loadImage[1:], []string{archive})...))
		return image, err
	})
}

var results sync.Map

// once does each piece of work once for all of a process's tests.
func once(t testing.TB, key string, work func() (string, error)) string {
	t.Helper()
	stored, _ := results.LoadOrStore(key, sync.OnceValues(work))
	result, err := stored.(func() (string, error))()
	require.NoError(t, err)
	return result
}
