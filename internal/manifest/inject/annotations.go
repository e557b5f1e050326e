package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/shlex"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

const annotationPrefix = "shutdownproxy/"

// annotated returns the options of one workload: these, with its pods' annotations over them.
func (o Options) annotated(w *manifest.Workload) (Options, []Note, error) {
	o.flagDigest = o.digestFlags()
	var notes []Note
	for _, key := range w.Get("metadata", "annotations").Keys() {
		if strings.HasPrefix(key, annotationPrefix) && w.PodAnnotation(key) == nil {
			notes = append(notes, Note{w.At(w.Annotation(key)), key + " has no effect here; put it on the pod template"})
		}
	}
	var read []string
	for _, key := range slices.Sorted(slices.Values(w.Template.Get("metadata", "annotations").Keys())) {
		name, ours := strings.CutPrefix(key, annotationPrefix)
		// The controller reads min-wait.
		if !ours || key == manifest.RecordAnnotation || name == "inject" || name == "min-wait" {
			continue
		}
		value := w.PodAnnotation(key)
		known, err := o.annotate(name, value)
		if !known {
			notes = append(notes, Note{w.At(value), key + " is no annotation of shutdownproxy's; they are inject, drain, capture, form, container, port, balancer, supervise and flags"})
			continue
		}
		if err = cmp.Or(err, o.Validate()); err != nil {
			return o, notes, refuse(w.At(value), fmt.Sprintf("the annotation %s is wrong: %v", key, err))
		}
		read = append(read, name+"="+value.Text())
	}
	o.annotationDigest = digestOf(read)
	return o, notes, nil
}

func (o *Options) annotate(name string, value *yamldoc.Value) (known bool, err error) {
	switch text := strings.TrimSpace(value.Text()); name {
	case "drain":
		o.Drain = Drain(text)
	case "capture":
		o.Capture = text
	case "form":
		o.Form = Form(text)
	case "container":
		o.Container = text
	case "port":
		o.Ports = strings.Fields(strings.ReplaceAll(text, ",", " "))
	case "balancer":
		o.Balancer = text
	case "supervise":
		if o.Supervise = value.True(); !o.Supervise && !value.False() {
			err = errors.New("give true or false")
		}
	case "flags":
		var words []string
		if words, err = shlex.Split(text); err != nil {
			err = errors.New("a quote is not closed; write the flags as in a shell")
		}
		o.Flags = slices.Concat(o.Flags, words)
	default:
		return false, nil
	}
	return true, err
}
