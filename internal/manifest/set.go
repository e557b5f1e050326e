// Package manifest is a model of Kubernetes and Knative workloads: their pods, what routes to them, and how they run shutdownproxy.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// Set is the objects of one or more files, which are judged together: a
// Service in one file may select a Deployment in another.
type Set struct {
	Workloads []*Workload
	// FromFunction means that the input is a ResourceList, which is what Kustomize gives a function.
	FromFunction bool

	others     map[string][]Object // by kind
	namespaces map[string]Object
	// byLabel has each workload under KEY=VALUE for each of its pods' labels, and under "".
	byLabel index[*Workload]
	fronts  index[front] // by the name of the Service
	// Policies matter only where a port moves, so they are read when they are first asked about.
	policiesRead sync.Once
	mentions     map[*yamldoc.Value][]mention // by workload
	wideMentions index[mention]
	meshes       map[string]Mesh // by namespace
	scalers      index[Object]   // by KIND/NAME of their target
	limitRanges  index[Object]
}

// NewSet finds the objects in files, and shares their values.
func NewSet(files ...*yamldoc.File) (*Set, error) {
	s := &Set{others: map[string][]Object{}}
	var names []string
	for _, file := range files {
		names = append(names, file.Name)
		for _, document := range file.Documents {
			if err := s.add(Object{Value: document, file: file}); err != nil {
				return nil, err
			}
		}
	}
	// A failed helm or kubectl earlier in a pipe must not look like success.
	if len(s.Workloads)+len(s.others) == 0 && !s.FromFunction {
		return nil, fmt.Errorf("%s: no Kubernetes object found; give YAML or JSON with a kind, and check that the command before this one printed any",
			strings.Join(names, ", "))
	}
	s.link()
	return s, nil
}

// ForPod returns a pod as an admission webhook sees it, from its JSON and that of the objects around it,
// such as its namespace's Services. One of those that states no kind is a Service.
func ForPod(pod []byte, others ...[]byte) (*Workload, error) {
	s, kind := &Set{others: map[string][]Object{}}, "Pod"
	for _, text := range append([][]byte{pod}, others...) {
		file, err := yamldoc.Read(kind, bytes.NewReader(text))
		if err != nil {
			return nil, err
		}
		for _, document := range file.Documents {
			if err := s.add(Object{Value: document, file: file, kind: kind}); err != nil {
				return nil, err
			}
		}
		if kind = "Service"; len(s.Workloads) == 0 {
			return nil, errors.New("the pod has no containers")
		}
	}
	s.link()
	return s.Workloads[0], nil
}

func (s *Set) link() {
	s.byLabel, s.scalers, s.limitRanges, s.namespaces = index[*Workload]{}, index[Object]{}, index[Object]{}, map[string]Object{}
	for _, w := range s.Workloads {
		s.byLabel.add(w.namespace, "", w)
		for _, key := range w.Labels().Keys() {
			s.byLabel.add(w.namespace, key+"="+w.Labels().Get(key).Text(), w)
		}
	}
	for _, scaler := range s.others["HorizontalPodAutoscaler"] {
		target := scaler.Get("spec", "scaleTargetRef")
		s.scalers.add(scaler.namespace, target.Get("kind").Text()+"/"+target.Get("name").Text(), scaler)
	}
	for _, limits := range s.others["LimitRange"] {
		s.limitRanges.add(limits.namespace, "", limits)
	}
	for _, namespace := range s.others["Namespace"] {
		s.namespaces[namespace.Name()] = namespace
	}
	s.linkServices()
	s.linkBalancers()
	s.linkMeshes()
}

// selected returns the workloads of a namespace, or of all if it is "", whose pods a label selector matches.
// It tries only those that meet the narrowest of the selector's requirements.
func (s *Set) selected(namespace string, selector *yamldoc.Value) (found []*Workload) {
	// Each requirement is met by any one of a few labels.
	requirements := [][]string{{""}}
	for _, key := range selector.Get("matchLabels").Keys() {
		requirements = append(requirements, []string{key + "=" + selector.Get("matchLabels", key).Text()})
	}
	for _, expression := range selector.Get("matchExpressions").Items() {
		var labels []string
		for _, value := range slices.Compact(slices.Sorted(slices.Values(Texts(expression.Get("values"))))) {
			labels = append(labels, expression.Get("key").Text()+"="+value)
		}
		if expression.Get("operator").Text() == "In" {
			requirements = append(requirements, labels)
		}
	}
	count := func(labels []string) (n int) {
		for _, label := range labels {
			n += s.byLabel.count(namespace, label)
		}
		return n
	}
	narrowest := slices.MinFunc(requirements, func(a, b []string) int { return count(a) - count(b) })
	for _, label := range narrowest {
		found = append(found, s.byLabel.get(namespace, label)...)
	}
	return slices.DeleteFunc(found, func(w *Workload) bool { return !selects(selector, w.Labels()) })
}

func selects(selector, labels *yamldoc.Value) bool {
	for _, expression := range selector.Get("matchExpressions").Items() {
		label := labels.Get(expression.Get("key").Text())
		listed := label != nil && slices.Contains(Texts(expression.Get("values")), label.Text())
		holds := map[string]bool{"In": listed, "NotIn": !listed, "Exists": label != nil, "DoesNotExist": label == nil}
		if !holds[expression.Get("operator").Text()] {
			return false
		}
	}
	return !slices.ContainsFunc(selector.Get("matchLabels").Keys(), func(key string) bool {
		return labels.Get(key) == nil || labels.Get(key).Text() != selector.Get("matchLabels", key).Text()
	})
}

// sorted returns the objects of the kinds that match, in an order that repeats.
func (s *Set) sorted(matches func(kind string) bool) (all []Object) {
	for _, kind := range slices.Sorted(maps.Keys(s.others)) {
		if matches(kind) {
			all = append(all, s.others[kind]...)
		}
	}
	return all
}

func (s *Set) add(o Object) error {
	if kind := o.Get("kind").Text(); kind != "" {
		o.kind = kind
	}
	o.namespace, s.FromFunction = o.Get("metadata", "namespace").Text(), s.FromFunction || o.kind == "ResourceList"
	if items := o.Get("items"); o.Items() != nil || strings.HasSuffix(o.kind, "List") && items != nil {
		for _, item := range slices.Concat(o.Items(), items.Items()) {
			// The API server leaves the kind out of a DeploymentList's items.
			if err := s.add(Object{Value: item, file: o.file, kind: strings.TrimSuffix(o.kind, "List")}); err != nil {
				return err
			}
		}
		return nil
	}
	if meant := misspeltKind(o.kind); meant != "" {
		return &yamldoc.Error{File: o.file.Name, Line: o.At(o.Get("kind")).Line, Message: fmt.Sprintf("kind %q is not one that Kubernetes knows; write %s", o.kind, meant)}
	}
	w, err := s.newWorkload(o)
	switch {
	case err != nil:
		return err
	case w != nil:
		s.Workloads = append(s.Workloads, w)
	case o.kind != "":
		s.others[o.kind] = append(s.others[o.kind], o)
	case o.Get("apiVersion").Exists():
		return &yamldoc.Error{File: o.file.Name, Line: o.Line(), Message: "this object has an apiVersion but no kind; add its kind"}
	}
	return nil
}

// misspeltKind returns the kind that was meant, if this one differs from it only in
// case, width or punctuation. Passing over such an object would pass its mistakes too.
func misspeltKind(kind string) string {
	letters := strings.Map(func(r rune) rune {
		switch {
		case r >= 'Ａ' && r <= 'ｚ':
			return r - 'Ａ' + 'A'
		case unicode.IsLetter(r) || unicode.IsDigit(r):
			return r
		default:
			return -1
		}
	}, kind)
	for _, known := range append(slices.Collect(maps.Keys(workloadKinds)), "List", "Ingress", "NetworkPolicy") {
		if kind != known && strings.EqualFold(letters, known) {
			return known
		}
	}
	return ""
}
