package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// heapTarget makes the collector work harder near it, so that the longest file fits in 1 GiB.
const heapTarget = 640 << 20

// Read reads files, directories and "-"; with no path, standard input.
func Read(stdin io.Reader, paths []string) ([]*yamldoc.File, *Set, error) {
	if len(paths) == 0 {
		if in, ok := stdin.(*os.File); ok && term.IsTerminal(int(in.Fd())) {
			return nil, nil, errors.New("no manifests given; name them with -f, or pipe them in")
		}
		paths = []string{"-"}
	}
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), heapTarget))
	var files []*yamldoc.File
	seen := map[string]bool{}
	for _, given := range paths {
		found, err := manifestsAt(given)
		if err != nil {
			return nil, nil, err
		}
		for _, path := range found {
			if seen[filepath.Clean(path)] {
				continue
			}
			file, err := readManifest(stdin, path)
			if err != nil {
				return nil, nil, err
			}
			seen[filepath.Clean(path)], files = true, append(files, file)
		}
	}
	set, err := NewSet(files...)
	return files, set, err
}

func readManifest(stdin io.Reader, path string) (*yamldoc.File, error) {
	if path == "-" {
		return yamldoc.Read("<stdin>", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the path given with -f", err)
	}
	defer file.Close()
	return yamldoc.Read(path, file)
}

// manifestsAt returns those in and below a directory, and any other path as it is.
func manifestsAt(directory string) ([]string, error) {
	if info, _ := os.Stat(directory); directory == "-" || info == nil || !info.IsDir() {
		return []string{directory}, nil
	}
	var paths []string
	err := fs.WalkDir(os.DirFS(directory), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("in %s: %w", directory, err)
		case path != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			paths = append(paths, filepath.Join(directory, path))
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s has no .yaml, .yml or .json file; name the manifests with -f", directory)
	}
	return paths, err
}
