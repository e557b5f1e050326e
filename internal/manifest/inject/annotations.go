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

// AnnotationPrefix begins the annotations that set options for one workload.
const AnnotationPrefix = "shutdownproxy/"

// IsAnnotation reports whether inject knows an annotation that has its prefix.
func IsAnnotation(key string) bool {
	name := strings.TrimPrefix(key, AnnotationPrefix)
	return isReadElsewhere(key) || !errors.Is(new(Options).Set(name, ""), errUnknownSetting)
}

// isReadElsewhere is true of the annotations that set no option. The controller reads min-wait.
func isReadElsewhere(key string) bool {
	return key == manifest.RecordAnnotation || key == manifest.NamespaceLabel || key == AnnotationPrefix+"min-wait"
}

// annotated returns the options of one workload: these, with its pods' annotations over them.
func (o Options) annotated(w *manifest.Workload) (Options, []Note, error) {
	if o.flagDigest = o.digestFlags(); o.IgnoreAnnotations {
		return o, nil, nil
	}
	var notes []Note
	for _, key := range w.Get("metadata", "annotations").Keys() {
		if strings.HasPrefix(key, AnnotationPrefix) && w.PodAnnotation(key) == nil {
			notes = append(notes, Note{w.At(w.Annotation(key)), key + " has no effect here; put it on the pod template"})
		}
	}
	var read []string
	for _, key := range slices.Sorted(slices.Values(w.Template.Get("metadata", "annotations").Keys())) {
		name, ours := strings.CutPrefix(key, AnnotationPrefix)
		if !ours || isReadElsewhere(key) {
			continue
		}
		value := w.PodAnnotation(key)
		err := o.Set(name, value.Text())
		if errors.Is(err, errUnknownSetting) {
			notes = append(notes, Note{w.At(value), key + " " + err.Error()})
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

var errUnknownSetting = errors.New("is no annotation of shutdownproxy's; they are inject, drain, capture, form, container, port, balancer, supervise and flags")

// Set applies the value of the annotation shutdownproxy/NAME.
func (o *Options) Set(name, text string) (err error) {
	switch text = strings.TrimSpace(text); name {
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
		value := yamldoc.String(text)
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
		return errUnknownSetting
	}
	return err
}
