package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// The record lives in users' repositories and clusters. Whatever a released
// version wrote must stay readable: add a format, never change one.
// Format 2 added the operation drop, and format 3 records that name no app container.
const (
	RecordAnnotation = "shutdownproxy/restore"
	FirstFormat      = 1
	// LatestFormat is the first in which every container is held, and none need be the app.
	LatestFormat = 3
)

// Record is what Remove needs to know about an injection.
type Record struct {
	Format    int    `json:"format"`
	Container string `json:"container,omitempty"`
	// Options tells a repeated injection from a different one.
	Options string `json:"options,omitempty"`
	// Ports are those that close with the removal, the admin port first.
	Ports []int `json:"ports"`
	// Routes are the relay's port and the app's, on which the changes to ports depend.
	Routes  [][2]int `json:"routes,omitempty"`
	Changes []Change `json:"changes"`
}

// HasApp reports whether the injection treated one container as the app.
func (r Record) HasApp() bool {
	return r.Format < LatestFormat || r.Container != "" || slices.ContainsFunc(r.Changes, func(c Change) bool { return strings.HasPrefix(c.At, "app/") })
}

// LengthenedGrace reports whether the injection lengthened the pod's grace period, and so gave the old one to each probe.
func (r Record) LengthenedGrace() bool {
	return r.Format >= LatestFormat && slices.ContainsFunc(r.Changes, func(c Change) bool { return c.At == "spec/"+GraceKey })
}

// MovedNames returns the routes whose traffic port closes, since the app stayed where it was.
func (r Record) MovedNames() []Route {
	var moved []Route
	for _, pair := range r.Routes {
		if slices.Contains(r.Ports, pair[0]) {
			moved = append(moved, Route{Listen: pair[0], Upstream: pair[1]})
		}
	}
	return moved
}

// Operation is a kind of change.
type Operation string

// The operations, and what removal does about each.
const (
	// OpCreate made a map or a list. If that is empty, it becomes Was or goes.
	OpCreate Operation = "create"
	// OpAdd added an item to a list. It goes, unless it had no name and now has one.
	OpAdd Operation = "add"
	// OpSet set a value. If that is still Now, it becomes Was or goes.
	OpSet Operation = "set"
	// OpPoint pointed a probe or a hook at the admin port. If it still calls that, its handler becomes Was.
	OpPoint Operation = "point"
	// OpWrap put words in front of a command. Those up to "--" go, and the rest too if it equals Now.
	OpWrap Operation = "wrap"
	// OpDrop deleted a hook. If that is still absent, it becomes Was.
	OpDrop Operation = "drop"
)

// Change is one edit. Removal undoes them last first.
//
// At starts at the pod template or, after "app/", at the app's container. A step into a list is an item's name, or
// else its index, and is escaped as in a JSON Pointer.
type Change struct {
	Op  Operation       `json:"op"`
	At  string          `json:"at"`
	Was json.RawMessage `json:"was,omitempty"`
	Now *yamldoc.Value  `json:"now,omitempty"`
	// Text is how Was was written, where that was more than a word.
	Text string `json:"text,omitempty"`
}

// ParseRecord reads the annotation. Its error completes a sentence about it.
func ParseRecord(text string) (Record, error) {
	var header struct{ Format int }
	if err := json.Unmarshal([]byte(text), &header); err == nil && header.Format > LatestFormat {
		return Record{}, fmt.Errorf("has format %d, from a newer shutdownproxy; use that version or a later one", header.Format)
	}
	var r Record
	err := json.Unmarshal([]byte(text), &r)
	if err == nil && (r.Format < FirstFormat || len(r.Ports) == 0) {
		err = errors.New("its format or ports are missing")
	}
	for _, c := range r.Changes {
		if err == nil && !slices.Contains([]Operation{OpCreate, OpAdd, OpSet, OpPoint, OpWrap, OpDrop}, c.Op) {
			err = fmt.Errorf("unknown op %q", c.Op)
		}
	}
	if err != nil {
		return Record{}, fmt.Errorf("is damaged (%w); take it back from version control or from the cluster", err)
	}
	return r, nil
}

// RecordedApp finds the app's container, even if it has been renamed, as Knative does with one that has no name.
func RecordedApp(w *Workload, r Record) (Container, bool) {
	if app, ok := w.Container(r.Container); ok {
		return app, true
	}
	return Only(w.RegularContainers(), func(c Container) bool {
		hook, _ := c.PreStop()
		hold, held, _ := c.Hold()
		return held && hold.Container == r.Container || hook.Path() == config.AppHookPath || WrapperLength(c.Get("command")) > 0
	})
}

// WrapperLength counts the words of a command that are shutdownproxy's.
func WrapperLength(command *yamldoc.Value) int {
	words := Texts(command)
	if len(words) == 0 || path.Base(words[0]) != ProgramName {
		return 0
	}
	return slices.Index(words, "--") + 1
}
