//go:build linux

package guard_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// reportFields has the fields that only some reports carry, too.
func reportFields() []string { return jsonFields("report ", reflect.TypeFor[drain.Report]()) }

func jsonFields(prefix string, object reflect.Type) (lines []string) {
	for _, field := range reflect.VisibleFields(object) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		kind, inner := "", field.Type
		for wrappers := map[reflect.Kind]string{reflect.Pointer: "null or ", reflect.Slice: "array of "}; wrappers[inner.Kind()] != ""; inner = inner.Elem() {
			kind += wrappers[inner.Kind()]
		}
		lines = append(lines, prefix+name+": "+kind+inner.Kind().String())
		if inner.Kind() == reflect.Struct {
			lines = append(lines, jsonFields(prefix+name+".", inner)...)
		}
	}
	return lines
}

// words lists the values of each field of the report and of /status that has a type of its own, such as outcome.
// It finds the type through the JSON field, and its constants in the source, so that no Go name is fixed.
func words(t *testing.T) (lines []string) {
	for prefix, object := range map[string]reflect.Type{"report": reflect.TypeFor[drain.Report](), "status": reflect.TypeFor[drain.Status]()} {
		for _, field := range reflect.VisibleFields(object) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if folder, ours := strings.CutPrefix(field.Type.PkgPath(), module); ours && name != "" {
				for _, value := range constants(t, folder, field.Type.Name()) {
					lines = append(lines, fmt.Sprintf("word %s %s=%s", prefix, name, value))
				}
			}
		}
	}
	return lines
}

// constants returns the quoted values of a package's declarations of the form `Name Type = "value"`.
func constants(t *testing.T, folder, typeName string) (values []string) {
	for _, name := range sources(t) {
		if path.Dir(name) != folder {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && fmt.Sprint(spec.Type) == typeName {
				for _, value := range spec.Values {
					values = append(values, types.ExprString(value))
				}
			}
		}
	}
	return values
}
