package manifest

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Object is one Kubernetes object.
type Object struct {
	*yamldoc.Value
	file            *yamldoc.File
	kind, namespace string
}

// Name is metadata.name.
func (o Object) Name() string { return o.Get("metadata", "name").Text() }

// Annotation is one of the object's own, not of its pods.
func (o Object) Annotation(key string) *yamldoc.Value { return o.Get("metadata", "annotations", key) }

func (o Object) group() string {
	group, _, _ := strings.Cut(o.Get("apiVersion").Text(), "/")
	return group
}

// Spelling is how a value of the object is written, while its file is being rewritten.
func (o Object) Spelling(v *yamldoc.Value) string { return o.file.Spelling(v) }

func (o Object) String() string { return o.kind + "/" + o.Name() }

// Place is where something stands.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
	// Object is KIND/NAME.
	Object string `json:"object"`
}

// At returns the place of the first of values that is in the file, or else of the object.
func (o Object) At(values ...*yamldoc.Value) Place {
	inFile := first(values, func(v *yamldoc.Value) bool { return v.Line() > 0 })
	return Place{o.file.Name, cmp.Or(inFile, o.Value).Line(), o.String()}
}

func (p Place) String() string {
	return printable.Line(fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Object))
}
