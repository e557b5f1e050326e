package yamldoc

import "strings"

// Operation is one step of a JSON patch (RFC 6902).
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value *Value `json:"value,omitempty"`
}

// EscapeStep makes a key one step of a JSON Pointer.
var EscapeStep = strings.NewReplacer("~", "~0", "/", "~1").Replace

// Patch returns the steps from one value to another. A list that differs is replaced whole.
func Patch(from, to *Value) []Operation { return patch("", from, to) }

func patch(path string, from, to *Value) (steps []Operation) {
	switch {
	case from.Equal(to):
		return nil
	case to == nil:
		return []Operation{{"remove", path, nil}}
	case from.Kind() != KindMap || to.kind != KindMap:
		return []Operation{{"add", path, to}}
	}
	for _, key := range from.Keys() {
		steps = append(steps, patch(path+"/"+EscapeStep(key), from.Get(key), to.Get(key))...)
	}
	for _, f := range to.fields {
		if from.Get(f.key) == nil {
			steps = append(steps, Operation{"add", path + "/" + EscapeStep(f.key), f.value})
		}
	}
	return steps
}
