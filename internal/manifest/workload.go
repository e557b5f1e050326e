package manifest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// The platforms' defaults, and their fields' names.
const (
	defaultPodGrace       = 30
	defaultKnativeTimeout = 300
	defaultKnativePort    = 8080
	// QueueProxyWait is the part of a Knative pod's grace that passes before any signal.
	QueueProxyWait = 30

	GraceKey     = "terminationGracePeriodSeconds"
	LivenessKey  = "livenessProbe"
	ReadinessKey = "readinessProbe"
	StartupKey   = "startupProbe"
)

// KnativeReservedPorts are queue-proxy's.
var KnativeReservedPorts = []int{8008, 8012, 8013, 8022, 8112, 9090, 9091}

const kruise = "apps.kruise.io"

var inSpec = []string{"spec", "template"}

// workloadKinds gives each kind's API groups and the path to its pod template.
var workloadKinds = map[string]struct{ groups, path []string }{
	"Pod":                   {[]string{"v1", ""}, nil},
	"ReplicationController": {[]string{"v1", ""}, inSpec},
	"Deployment":            {[]string{"apps", ""}, inSpec},
	"ReplicaSet":            {[]string{"apps", ""}, inSpec},
	"StatefulSet":           {[]string{"apps", "", kruise}, inSpec},
	"DaemonSet":             {[]string{"apps", "", kruise}, inSpec},
	"CloneSet":              {[]string{kruise}, inSpec},
	"Rollout":               {[]string{"argoproj.io"}, inSpec},
	"Job":                   {[]string{"batch", ""}, inSpec},
	"CronJob":               {[]string{"batch", ""}, []string{"spec", "jobTemplate", "spec", "template"}},
	"Service":               {[]string{"serving.knative.dev"}, inSpec},
}

// Workload is an object that describes pods.
type Workload struct {
	Object
	Template *yamldoc.Value // holds the pod's metadata and spec
	Spec     *yamldoc.Value
	Knative  bool
	Services []Object // that select its pods
	set      *Set
}

// newWorkload returns nil for any other object.
func (s *Set) newWorkload(o Object) (*Workload, error) {
	kind := workloadKinds[o.kind]
	if !slices.Contains(kind.groups, o.group()) {
		return nil, nil
	}
	w := &Workload{Object: o, set: s, Template: o.Get(kind.path...), Knative: o.kind == "Service"}
	w.Spec = w.Template.Get("spec")
	// With no containers it is a patch, such as Kustomize's, and not a whole workload.
	if !w.Spec.Get("containers").Exists() {
		return nil, nil
	}
	return w, w.CheckShape()
}

// Draft returns a copy whose pod template can be changed with no effect on the file.
func (w *Workload) Draft() *Workload {
	draft := *w
	draft.Template = w.Template.Clone()
	draft.Spec = draft.Template.Get("spec")
	return &draft
}

// CheckShape makes sure of the types of everything that may be changed.
func (w *Workload) CheckShape() error {
	var err error
	expect := func(parent *yamldoc.Value, kind yamldoc.Kind, what string, keys ...string) {
		for _, key := range keys {
			v := parent.Get(key)
			wrong := v.Exists() && v.Kind() != kind
			if what == "a list of maps" {
				wrong = wrong || slices.ContainsFunc(v.Items(), func(item *yamldoc.Value) bool { return item.Kind() != yamldoc.KindMap })
			}
			if kind == yamldoc.KindNumber {
				wrong = v.Exists() && v.IntOr(-1) < 0
			}
			if wrong && err == nil {
				err = &yamldoc.Error{File: w.file.Name, Line: v.Line(), Message: printable.Line(fmt.Sprintf("%s: %s must be %s", w, key, what))}
			}
		}
	}
	const wholeNumber = "a whole number, zero or more"
	expect(w.Template, yamldoc.KindMap, "a map", "metadata")
	expect(w.Template.Get("metadata"), yamldoc.KindMap, "a map", "annotations", "labels")
	expect(w.Spec, yamldoc.KindList, "a list of maps", "containers", "initContainers", "volumes")
	expect(w.Spec, yamldoc.KindMap, "a map", "securityContext")
	expect(w.Spec.Get("securityContext"), yamldoc.KindList, "a list of maps", "sysctls")
	expect(w.Spec, yamldoc.KindNumber, wholeNumber, GraceKey, "timeoutSeconds")
	for _, c := range w.Containers() {
		expect(c.Value, yamldoc.KindList, "a list of maps", "ports", "env", "volumeMounts")
		expect(c.Value, yamldoc.KindList, "a list", "command", "args")
		expect(c.Value, yamldoc.KindMap, "a map", "lifecycle", LivenessKey, ReadinessKey, StartupKey)
		for _, port := range c.Get("ports").Items() {
			expect(port, yamldoc.KindNumber, wholeNumber, "containerPort")
		}
		for _, key := range []string{LivenessKey, ReadinessKey, StartupKey} {
			expect(c.Get(key), yamldoc.KindMap, "a map", networkHandlers...)
			expect(c.Get(key), yamldoc.KindNumber, wholeNumber, GraceKey, "timeoutSeconds", "periodSeconds", "failureThreshold")
		}
	}
	if err == nil && len(w.RegularContainers()) == 0 {
		err = &yamldoc.Error{File: w.file.Name, Line: w.Spec.Get("containers").Line(), Message: printable.Line(w.String()) + ": containers is empty; list the app's container"}
	}
	return err
}

// Containers returns those that run beside each other: regular ones, then native sidecars.
func (w *Workload) Containers() []Container {
	all := w.RegularContainers()
	for _, v := range w.Spec.Get("initContainers").Items() {
		if v.Get("restartPolicy").Text() == "Always" {
			all = append(all, Container{Value: v, Native: true})
		}
	}
	return all
}

// EveryContainer also has the init containers that run to completion.
func (w *Workload) EveryContainer() []Container {
	all := w.RegularContainers()
	for _, v := range w.Spec.Get("initContainers").Items() {
		all = append(all, Container{Value: v, Native: v.Get("restartPolicy").Text() == "Always"})
	}
	return all
}

// RegularContainers leaves out the native sidecars.
func (w *Workload) RegularContainers() []Container {
	var all []Container
	for _, v := range w.Spec.Get("containers").Items() {
		all = append(all, Container{Value: v})
	}
	return all
}

// Container finds a container by name.
func (w *Workload) Container(name string) (Container, bool) {
	return Only(w.Containers(), func(c Container) bool { return c.Name() == name })
}

// first returns the zero value if nothing matches.
func first[T any](all []T, matches func(T) bool) (found T) {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return found
}

// Only returns the one element that matches, if there is exactly one.
func Only[T any](all []T, matches func(T) bool) (found T, ok bool) {
	all = slices.DeleteFunc(slices.Clone(all), func(t T) bool { return !matches(t) })
	if len(all) != 1 {
		return found, false
	}
	return all[0], true
}

// Labels are the pods', not the object's.
func (w *Workload) Labels() *yamldoc.Value { return w.Template.Get("metadata", "labels") }

// PodAnnotation is one of the pods' annotations, or nil.
func (w *Workload) PodAnnotation(key string) *yamldoc.Value {
	return w.Template.Get("metadata", "annotations", key)
}

// Autoscalers returns the HorizontalPodAutoscalers that scale the workload.
func (w *Workload) Autoscalers() []Object {
	return w.set.scalers.get(w.namespace, w.String())
}

// Record is the annotation that inject left, or nil.
func (w *Workload) Record() *yamldoc.Value {
	return w.PodAnnotation(RecordAnnotation)
}

// Grace is the time in seconds from the pod's first trigger to its SIGKILL.
func (w *Workload) Grace() int {
	if w.Knative {
		return w.KnativeTimeout() - QueueProxyWait
	}
	return w.Spec.Get(GraceKey).IntOr(defaultPodGrace)
}

// KnativeTimeout is timeoutSeconds, or its default.
func (w *Workload) KnativeTimeout() int {
	return cmp.Or(w.Spec.Get("timeoutSeconds").IntOr(0), defaultKnativeTimeout)
}

// RunsToCompletion reports whether the pod is over only when all its regular containers have exited.
func (w *Workload) RunsToCompletion() bool {
	policy := w.Spec.Get("restartPolicy").Text()
	return w.kind == "Job" || w.kind == "CronJob" || policy == "Never" || policy == "OnFailure"
}

// IsPatch recognises the part of a workload that Kustomize merges into the whole.
func (w *Workload) IsPatch() bool {
	return w.Labels().Len() == 0 && !slices.ContainsFunc(w.Containers(), func(c Container) bool { return c.Get("image").Exists() })
}

// Controller names what would overwrite a change to this object, if anything would.
func (w *Workload) Controller() string {
	for _, owner := range w.Get("metadata", "ownerReferences").Items() {
		if owner.Get("controller").True() {
			return owner.Get("kind").Text() + "/" + owner.Get("name").Text()
		}
	}
	return ""
}

// ServingContainer is the one that Knative sends requests to.
func (w *Workload) ServingContainer() Container {
	if c, ok := Only(w.RegularContainers(), func(c Container) bool { return c.Get("ports").Len() > 0 }); ok {
		return c
	}
	return w.RegularContainers()[0]
}

// ServingPort is where Knative sends requests.
func (w *Workload) ServingPort() int {
	if ports := w.ServingContainer().Ports(); len(ports) > 0 && ports[0].Number > 0 {
		return ports[0].Number
	}
	return defaultKnativePort
}

// SecurityNumber is a container's runAsUser or runAsGroup, which it may take from the pod.
func (w *Workload) SecurityNumber(c Container, key string) (int, bool) {
	if n, ok := c.Get("securityContext", key).Int(); ok {
		return n, true
	}
	return w.Spec.Get("securityContext", key).Int()
}
