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

// annotated returns the options of one workload: these, with its pods' annotations over them.
func (o Options) annotated(w *manifest.Workload) (Options, []Note, error) {
	if o.flagDigest = o.digestFlags(); o.IgnoreAnnotations {
		return o, nil, nil
	}
	var notes []Note
	for _, key := range w.Get("metadata", "annotations").Keys() {
		if strings.HasPrefix(key, manifest.AnnotationPrefix) && w.PodAnnotation(key) == nil {
			notes = append(notes, Note{w.At(w.Annotation(key)), key + " has no effect here; put it on the pod template"})
		}
	}
	var read []string
	for _, key := range slices.Sorted(slices.Values(w.Template.Get("metadata", "annotations").Keys())) {
		name, ours := strings.CutPrefix(key, manifest.AnnotationPrefix)
		if !ours || key == manifest.RecordAnnotation || name == string(manifest.SettingInject) || name == string(manifest.SettingMinWait) {
			continue
		}
		value := w.PodAnnotation(key)
		err := o.Set(manifest.Setting(name), value.Text())
		if errors.Is(err, ErrUnknownSetting) {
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

// ErrUnknownSetting ends the note on a mistyped annotation.
var ErrUnknownSetting = errors.New("is no annotation of shutdownproxy's; they are inject, drain, capture, form, container, port, balancer, supervise and flags")

// Set applies the value of an annotation.
func (o *Options) Set(name manifest.Setting, text string) (err error) {
	switch text = strings.TrimSpace(text); name {
	case manifest.SettingDrain:
		o.Drain = Drain(text)
	case manifest.SettingCapture:
		o.Capture = text
	case manifest.SettingForm:
		o.Form = Form(text)
	case manifest.SettingContainer:
		o.Container = text
	case manifest.SettingPort:
		o.Ports = strings.Fields(strings.ReplaceAll(text, ",", " "))
	case manifest.SettingBalancer:
		o.Balancer = text
	case manifest.SettingSupervise:
		value := yamldoc.String(text)
		if o.Supervise = value.True(); !o.Supervise && !value.False() {
			err = errors.New("give true or false")
		}
	case manifest.SettingFlags:
		var words []string
		if words, err = shlex.Split(text); err != nil {
			err = errors.New("a quote is not closed; write the flags as in a shell")
		}
		o.Flags = slices.Concat(o.Flags, words)
	default:
		return ErrUnknownSetting
	}
	return err
}
