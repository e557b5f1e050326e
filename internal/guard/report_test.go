//go:build linux

package guard_test

import (
	"reflect"
	"strings"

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
