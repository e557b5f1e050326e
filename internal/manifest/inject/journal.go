package inject

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// location is a path from the pod template, or from the app's container if it
// starts with "app". Items are found by name where they have one, since the
// user may reorder a list or add to it.
type location string

// Steps are escaped as in a JSON Pointer.
var escapeStep, unescapeStep = strings.NewReplacer("~", "~0", "/", "~1"), strings.NewReplacer("~1", "/", "~0", "~")

func (l location) child(step string) location { return l + "/" + location(escapeStep.Replace(step)) }

func (l location) parent() location { return l[:max(strings.LastIndexByte(string(l), '/'), 0)] }

// slot is a map's key or a list's item, which need not exist.
type slot struct {
	holder *yamldoc.Value
	step   string
}

func (s slot) index() int {
	if i := manifest.Named(s.holder, s.step); i >= 0 {
		return i
	}
	if i, err := strconv.Atoi(s.step); err == nil && i >= 0 && i < len(s.holder.Items()) {
		return i
	}
	return -1
}

func (s slot) get() *yamldoc.Value {
	if i := s.index(); i >= 0 {
		return s.holder.Items()[i]
	}
	return s.holder.Get(s.step)
}

// put stores a value, or deletes what is there if the value is nil.
func (s slot) put(v *yamldoc.Value) {
	switch current := s.get(); {
	case v == nil && s.index() >= 0:
		s.holder.Splice(s.index(), s.index()+1)
	case v == nil:
		s.holder.Delete(s.step)
	case current != nil:
		current.Become(v)
	case s.holder.Kind() == yamldoc.KindList:
		s.holder.Append(v)
	case s.holder.Kind() == yamldoc.KindMap:
		s.holder.Set(s.step, v)
	}
}

// journal changes a pod template and keeps the record of how to change it back.
type journal struct {
	manifest.Record
	template, app *yamldoc.Value
}

func (j *journal) slot(at location) slot {
	steps := strings.Split(string(at), "/")
	holder := j.template
	if steps[0] == "app" && len(steps) > 1 {
		holder, steps = j.app, steps[1:]
	}
	for _, step := range steps[:len(steps)-1] {
		holder = slot{holder, unescapeStep.Replace(step)}.get()
	}
	return slot{holder, unescapeStep.Replace(steps[len(steps)-1])}
}

func (j *journal) log(op manifest.Operation, at location, was *yamldoc.Value) *manifest.Change {
	c := manifest.Change{Op: op, At: string(at)}
	if was != nil {
		c.Was, _ = was.MarshalJSON() // cannot fail
	}
	j.Changes = append(j.Changes, c)
	return &j.Changes[len(j.Changes)-1]
}

// ensure returns the collection at a location, making it and the maps above it if need be.
func (j *journal) ensure(at location, empty *yamldoc.Value) *yamldoc.Value {
	if !j.slot(at).get().Exists() {
		if parent := at.parent(); parent != "" && parent != "app" {
			j.ensure(parent, yamldoc.Map())
		}
		j.log(manifest.OpCreate, at, j.slot(at).get())
		j.slot(at).put(empty)
	}
	return j.slot(at).get()
}

func (j *journal) add(list location, item *yamldoc.Value) {
	j.insert(list, j.slot(list).get().Len(), item)
}

func (j *journal) insert(list location, index int, item *yamldoc.Value) {
	j.ensure(list, yamldoc.List()).Splice(index, index, item)
	j.log(manifest.OpAdd, list.child(item.Get("name").Text()), nil)
}

func (j *journal) set(at location, v *yamldoc.Value) { j.replace(manifest.OpSet, at, "", v) }

// replace takes the text in which the old value was written, if that is to come back as it was.
func (j *journal) replace(op manifest.Operation, at location, text string, v *yamldoc.Value) {
	if was := j.slot(at).get(); !was.Equal(v) {
		change := j.log(op, at, was)
		if change.Text = text; op == manifest.OpSet {
			change.Now = v.Clone()
		}
		j.slot(at).put(v)
	}
}

// pointHook has a hook call the admin port, whether or not the container had one.
func (j *journal) pointHook(at location, text string, handler *yamldoc.Value) {
	if hook := j.ensure(at, yamldoc.Map()); hook.Len() > 0 {
		j.replace(manifest.OpPoint, at, text, handler)
	} else {
		hook.Become(handler)
		j.log(manifest.OpPoint, at, nil)
	}
}

// annotate adds a word to an annotation that is a list with commas.
func (j *journal) annotate(key, word string) {
	words := strings.FieldsFunc(j.ensure("metadata/annotations", yamldoc.Map()).Get(key).Text(), func(r rune) bool { return r == ',' })
	if !slices.Contains(words, word) {
		j.set(location("metadata/annotations").child(key), yamldoc.String(strings.Join(append(words, word), ",")))
	}
}

// wrap puts words in front of the app's command, for which entrypoint stands if it has none.
func (j *journal) wrap(words, entrypoint []string) {
	const at = "app/command"
	command := j.ensure(at, yamldoc.List())
	var supplied *yamldoc.Value
	if command.Len() == 0 {
		supplied = yamldoc.Strings(entrypoint...)
		command.Append(supplied.Items()...)
	}
	command.Splice(0, 0, yamldoc.Strings(words...).Items()...)
	j.log(manifest.OpWrap, at, nil).Now = supplied.Clone()
}

func (j *journal) save() {
	annotations := j.ensure("metadata/annotations", yamldoc.Map())
	text, _ := json.Marshal(j.Record) // Its values were all read from a manifest, or made here.
	annotations.Set(manifest.RecordAnnotation, yamldoc.String(string(text)))
}
