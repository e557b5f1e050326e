package guard_test

import (
	"fmt"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers runs from the top down. A folder, with all that is in it, may import itself and any lower layer.
var layers = []struct {
	folders []string
	// mutual folders may also import each other.
	mutual bool
}{
	{folders: []string{"cmd", "examples"}},
	{folders: []string{"internal/cli"}},
	{folders: []string{"internal/pod/agent", "internal/manifest", "internal/rehearse"}},
	{folders: []string{"internal/pod"}},
	{folders: []string{"proxy", "health"}},
	{folders: []string{"drain"}},
	// These know nothing of a drain.
	{folders: []string{
		"health/grpchealth", "internal/lazy", "internal/pod/localaddr", "internal/pod/logging", "internal/pod/pause", "internal/pod/watch/sockdiag",
		"internal/printable", "internal/rehearse/load", "internal/testnet", "internal/testport", "internal/testproc",
	}, mutual: true},
}

// unlinked would each add megabytes to every pod.
var unlinked = []string{"k8s.io", "sigs.k8s.io", "google.golang.org/grpc", "github.com/envoyproxy"}

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

// place finds the innermost listed folder that holds a package. Its layer is -1 if there is none.
func place(pkg string) (layer int, folder string) {
	layer = -1
	for i, each := range layers {
		for _, candidate := range each.folders {
			if within(pkg, candidate) && len(candidate) > len(folder) {
				layer, folder = i, candidate
			}
		}
	}
	return layer, folder
}

// violations takes the module's packages, each with those of them that it imports.
func violations(imports map[string][]string) (found []string) {
	for pkg, imported := range imports {
		layer, folder := place(pkg)
		if layer < 0 {
			found = append(found, pkg+" is in no layer: add it to `layers` in cmd/shutdownproxy/guard/layout_test.go, and to docs/architecture.md")
			continue
		}
		for _, other := range imported {
			otherLayer, otherFolder := place(other)
			if otherLayer >= 0 && otherFolder != folder && (otherLayer < layer || otherLayer == layer && !layers[layer].mutual) {
				found = append(found, fmt.Sprintf("%s imports %s, which is not below it", pkg, other))
			}
		}
		if folder == "internal/manifest" && reaches(imports, pkg, "proxy") {
			found = append(found, pkg+" links the relay")
		}
	}
	return found
}

func reaches(imports map[string][]string, from, to string) bool {
	for queue, i := []string{from}, 0; i < len(queue); i++ {
		for _, next := range imports[queue[i]] {
			if next == to {
				return true
			} else if !slices.Contains(queue, next) {
				queue = append(queue, next)
			}
		}
	}
	return false
}

func TestImportsRunOneWay(t *testing.T) {
	imports := map[string][]string{}
	for _, name := range sources(t) {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.ImportsOnly)
		require.NoError(t, err)
		imported := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			if pkg, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours && !slices.Contains(imported, pkg) {
				imported = append(imported, pkg)
			}
		}
		imports[path.Dir(name)] = imported
	}
	require.Contains(t, imports[program], "internal/cli")
	for _, violation := range violations(imports) {
		t.Error(violation)
	}
}

func TestEachKindOfWrongImportIsFound(t *testing.T) {
	for want, imports := range map[string]map[string][]string{
		"drain imports health":                         {"drain": {"health"}},
		"proxy/internal/loop imports internal/":        {"proxy/internal/loop": {"internal/pod/config"}},
		"internal/pod/agent imports internal/manifest": {"internal/pod/agent": {"internal/manifest/check"}},
		"internal/manifest/inject links the relay":     {"internal/manifest/inject": {"internal/pod/config"}, "internal/pod/config": {"proxy"}},
		"internal/new is in no layer":                  {"internal/new": nil},
	} {
		if found := violations(imports); assert.Len(t, found, 1, want) {
			assert.Contains(t, found[0], want)
		}
	}
}

func heavyDependencies(t *testing.T, pkg string) []string {
	return slices.DeleteFunc(strings.Fields(goTool(t, "list", "-deps", "./"+pkg)), func(dependency string) bool {
		return !slices.ContainsFunc(unlinked, func(folder string) bool { return within(dependency, folder) })
	})
}

func TestThePodsProgramLinksNoClientGoGRPCOrEnvoy(t *testing.T) {
	assert.Empty(t, heavyDependencies(t, program), "`go mod why PACKAGE` shows an importer")
	assert.Contains(t, heavyDependencies(t, "examples/app"), "google.golang.org/grpc", "a program that does must be noticed")
}
