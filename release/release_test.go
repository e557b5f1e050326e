package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// describe stands in for the compiler, which needs minutes for four targets. Its "binary" says what was asked for.
func describe(_, pkg, version string, t target) ([]byte, error) {
	return fmt.Appendf(nil, "%s %s %s/%s", pkg, version, t.system, t.arch), nil
}

func TestDistWritesAnArchiveForEachTargetAndChecksumsOfEverything(t *testing.T) {
	out, _ := mustRun(t, describe, "dist", "-root", smallRepository(t), "-version", "v1.2.3")

	var sums string
	for _, platform := range []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"} {
		name := "shutdownproxy_v1.2.3_" + strings.ReplaceAll(platform, "/", "_") + ".tar.gz"
		assert.Equal(t, []file{
			{"shutdownproxy", 0o755, []byte("./cmd/shutdownproxy v1.2.3 " + platform)},
			{"LICENSE", 0o644, []byte("licence")},
			{"README.md", 0o644, []byte("readme")},
		}, ungzipTar(t, read(t, out, name)))
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256(read(t, out, name)), name)
	}
	sums += fmt.Sprintf("%x  shutdownproxy-image.tar\n", sha256.Sum256(read(t, out, "shutdownproxy-image.tar")))
	assert.Equal(t, sums, string(read(t, out, "SHA256SUMS")))
	_, images := openImage(t, out, "shutdownproxy-image.tar")
	assert.Len(t, images, 2)
}

func TestImagesHoldOneProgramForEachArchitectureAndRunItUnprivileged(t *testing.T) {
	out, _ := mustRun(t, describe, "image", "-arch", "amd64,arm64", "-version", "v1.2.3")

	for _, want := range []struct{ archive, name, program, pkg string }{
		{"shutdownproxy-image.tar", "docker.io/library/shutdownproxy:dev", "shutdownproxy", "./cmd/shutdownproxy"},
		{"example-app-image.tar", "docker.io/library/shutdownproxy-example:dev", "app", "./examples/app"},
	} {
		name, images := openImage(t, out, want.archive)
		assert.Equal(t, want.name, name)
		require.Len(t, images, 2)
		for _, arch := range []string{"amd64", "arm64"} {
			config, err := images[arch].ConfigFile()
			require.NoError(t, err)
			assert.Equal(t, "linux/"+arch, config.Platform().String())
			assert.Equal(t, []string{"/" + want.program}, config.Config.Entrypoint)
			assert.Equal(t, "65532:65532", config.Config.User)
			assert.Equal(t, []file{{want.program, 0o755, []byte(want.pkg + " v1.2.3 linux/" + arch)}},
				untar(t, mutate.Extract(images[arch])))
		}
	}
}

func TestAnImageIsForThisMachineUnlessAskedAndADistIsForAll(t *testing.T) {
	for command, want := range map[string][]string{"image": {runtime.GOARCH}, "dist": {"amd64", "arm64"}} {
		out, _ := mustRun(t, describe, command, "-controller-name", "controller:dev")
		for _, archive := range []string{"shutdownproxy-image.tar", "shutdownproxy-controller-image.tar"} {
			_, images := openImage(t, out, archive)
			assert.Equal(t, want, slices.Sorted(maps.Keys(images)), "%s: %s", command, archive)
		}
	}
}

func TestTheControllerComesWithItsChart(t *testing.T) {
	for _, command := range []string{"image", "dist"} {
		out, _ := mustRun(t, describe, command, "-version", "v1.2.3", "-arch", "amd64,arm64", "-controller-name", "registry.test/controller:1")
		name, images := openImage(t, out, "shutdownproxy-controller-image.tar")
		assert.Equal(t, "registry.test/controller:1", name)
		assert.Equal(t, []file{program("shutdownproxy-controller", []byte(". v1.2.3 linux/arm64"))}, untar(t, mutate.Extract(images["arm64"])))
		if command == "dist" {
			const chart = "shutdownproxy-chart_v1.2.3.tgz"
			assert.Contains(t, ungzipTar(t, read(t, out, chart)), document("shutdownproxy/Chart.yaml", read(t, "../charts/shutdownproxy/Chart.yaml")))
			for _, each := range []string{chart, "shutdownproxy-controller-image.tar"} {
				assert.Contains(t, string(read(t, out, "SHA256SUMS")), fmt.Sprintf("%x  %s\n", sha256.Sum256(read(t, out, each)), each))
			}
		}
	}
}

func TestAReaderOfDockersFormatGetsTheFirstArchitecture(t *testing.T) {
	out, _ := mustRun(t, describe, "image", "-arch", "arm64,amd64")

	img, err := tarball.ImageFromPath(filepath.Join(out, "shutdownproxy-image.tar"), nil)
	require.NoError(t, err)
	assert.Equal(t, "./cmd/shutdownproxy dev linux/arm64", string(untar(t, mutate.Extract(img))[0].content))
}

func TestADigestInTheNameFollowsTheContent(t *testing.T) {
	nameOf := func(version string) string {
		out, printed := mustRun(t, describe, "image", "-name", "registry.test:5000/a/b:{digest}", "-version", version)
		name, _ := openImage(t, out, "shutdownproxy-image.tar")
		assert.Contains(t, printed, filepath.Join(out, "shutdownproxy-image.tar")+"\t"+name+"\n")
		return name
	}
	first, again, other := nameOf("1"), nameOf("1"), nameOf("2")
	assert.Regexp(t, `^registry\.test:5000/a/b:[0-9a-f]{16}$`, first)
	assert.Equal(t, first, again)
	assert.NotEqual(t, first, other)
}

func TestTwoCheckoutsGiveTheSameBytes(t *testing.T) {
	first, _ := mustRun(t, nativeBuild, "dist", "-root", smallRepository(t), "-arch", "amd64")
	t.Setenv("GOAMD64", "v2")
	second, _ := mustRun(t, nativeBuild, "dist", "-root", smallRepository(t), "-arch", "amd64")
	assert.Equal(t, string(read(t, first, "SHA256SUMS")), string(read(t, second, "SHA256SUMS")))
}

func TestTheCompiledProgramReportsTheVersion(t *testing.T) {
	output, err := exec.Command(smallProgram(t, "v1.2.3-4-gabc+x")).CombinedOutput()
	require.NoError(t, err)
	assert.Equal(t, "v1.2.3-4-gabc+x\n", string(output))
}

func TestPackAndBinaryTakeAStaticProgramAsItIs(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs a native Linux program")
	}
	path := smallProgram(t, "dev")
	content := read(t, path)

	out, _ := mustRun(t, nil, "pack", "-name", "packed:1", path)
	_, images := openImage(t, out, "small-image.tar")
	assert.Equal(t, []file{{"small", 0o755, content}}, untar(t, mutate.Extract(images[runtime.GOARCH])))

	out, _ = mustRun(t, describe, "image", "-arch", runtime.GOARCH, "-binary", path)
	_, images = openImage(t, out, "shutdownproxy-image.tar")
	assert.Equal(t, []file{{"shutdownproxy", 0o755, content}}, untar(t, mutate.Extract(images[runtime.GOARCH])))

	other := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	require.ErrorContains(t, run([]string{"image", "-out", out, "-arch", other, "-binary", path}, describe, io.Discard), "but -arch is "+other)
	require.ErrorContains(t, run([]string{"pack", "-out", out, path, path}, nil, io.Discard), "two programs would be /small")
	if _, _, err := readStatic("/bin/sh"); err != nil { // It is static on a few systems.
		require.ErrorContains(t, err, "CGO_ENABLED=0")
	}
}

func TestBadInputIsNamedAndNothingIsWritten(t *testing.T) {
	failing := func(string, string, string, target) ([]byte, error) { return nil, errors.New("compiler ran") }
	for want, args := range map[string][]string{
		"unknown command":        {"publish"},
		"use only letters":       {"dist", "-version", "1 -X a.b=c"},
		`-version "../1"`:        {"dist", "-version", "../1"},
		`-arch "mips"`:           {"image", "-arch", "mips"},
		"once each":              {"image", "-arch", "amd64,amd64"},
		`image name "Not Valid"`: {"image", "-name", "Not Valid"},
		`image name "a:b:c"`:     {"image", "-app-name", "a:b:c"},
		"name it with -arch":     {"image", "-arch", "amd64,arm64", "-binary", "x"},
		"takes only flags":       {"image", "v1"},
		"is -root the":           {"dist", "-root", t.TempDir()},
		"at least one program":   {"pack"},
		"not a Linux program":    {"pack", "main.go"},
		"compiler ran":           {"image"},
	} {
		out := filepath.Join(t.TempDir(), "out")
		require.ErrorContains(t, run(append([]string{args[0], "-out", out}, args[1:]...), failing, io.Discard), want)
		assert.NoDirExists(t, out)
	}
}

func mustRun(t *testing.T, compile compiler, command string, args ...string) (out, printed string) {
	t.Helper()
	out = t.TempDir()
	var stdout strings.Builder
	require.NoError(t, run(append([]string{command, "-out", out}, args...), compile, &stdout))
	return out, stdout.String()
}

// nativeBuild is the real compiler, held to the one target whose standard library is already compiled.
func nativeBuild(root, pkg, version string, _ target) ([]byte, error) {
	return goBuild(root, pkg, version, target{runtime.GOOS, runtime.GOARCH})
}

// smallRepository has the layout of the real one, and a program that prints its version.
func smallRepository(t *testing.T) string {
	t.Helper()
	const module = "github.com/shutdownproxy/shutdownproxy"
	root := t.TempDir()
	writeFiles(t, root, []file{
		document("LICENSE", []byte("licence")),
		document("README.md", []byte("readme")),
		document("go.mod", []byte("module "+module+"\ngo 1.26\n")),
		document("internal/cli/cli.go", []byte("package cli\nvar version string\nfunc Main() { println(version) }\n")),
		document("cmd/shutdownproxy/main.go", []byte("package main\nimport \""+module+"/internal/cli\"\nfunc main() { cli.Main() }\n")),
	})
	return root
}

func smallProgram(t *testing.T, version string) string {
	t.Helper()
	content, err := nativeBuild(smallRepository(t), "./cmd/shutdownproxy", version, target{})
	require.NoError(t, err)
	dir := t.TempDir()
	writeFiles(t, dir, []file{program("small", content)})
	return filepath.Join(dir, "small")
}

// openImage validates an image archive and returns its name and its images by architecture.
func openImage(t *testing.T, path ...string) (string, map[string]v1.Image) {
	t.Helper()
	dir := t.TempDir()
	writeFiles(t, dir, untar(t, bytes.NewReader(read(t, path...))))
	outer, err := layout.ImageIndexFromPath(dir)
	require.NoError(t, err)
	require.NoError(t, validate.Index(outer))
	named, err := outer.IndexManifest()
	require.NoError(t, err)
	require.Len(t, named.Manifests, 1)
	index, err := outer.ImageIndex(named.Manifests[0].Digest)
	require.NoError(t, err)
	platforms, err := index.IndexManifest()
	require.NoError(t, err)
	images := map[string]v1.Image{}
	for _, descriptor := range platforms.Manifests {
		images[descriptor.Platform.Architecture], err = index.Image(descriptor.Digest)
		require.NoError(t, err)
	}
	return named.Manifests[0].Annotations["io.containerd.image.name"], images
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return content
}

func writeFiles(t *testing.T, dir string, files []file) {
	t.Helper()
	for _, f := range files {
		path := filepath.Join(dir, f.name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, f.content, f.mode))
	}
}

func ungzipTar(t *testing.T, content []byte) []file {
	t.Helper()
	plain, err := gzip.NewReader(bytes.NewReader(content))
	require.NoError(t, err)
	assert.Zero(t, plain.ModTime)
	return untar(t, plain)
}

func untar(t *testing.T, r io.Reader) []file {
	t.Helper()
	var files []file
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		assert.Equal(t, fixedTime, header.ModTime.UTC(), "the time of the build must not show")
		content, err := io.ReadAll(archive)
		require.NoError(t, err)
		files = append(files, file{header.Name, header.FileInfo().Mode(), content})
	}
}
