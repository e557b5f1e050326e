package manifest

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// ServicePort is a TCP port of a Service, as it reaches one workload's pods.
type ServicePort struct {
	*yamldoc.Value
	Service Object
	Named   bool
	Number  int       // in the pod; 0 for a name that no container declares
	Owner   Container // which declares it, if any does
}

// Place is that of the targetPort.
func (p ServicePort) Place() Place { return p.Service.At(p.Get("targetPort"), p.Value) }

// controllerLabels are put on pods as they are made, so no template has them.
var controllerLabels = []string{
	"rollouts-pod-template-hash", "pod-template-hash", "controller-revision-hash", "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index",
}

// MaySelect spares a caller of [ForPod] from giving it Services that cannot matter.
func MaySelect(selector, labels map[string]string) bool {
	for key, value := range selector {
		if labels[key] != value && !slices.Contains(controllerLabels, key) {
			return false
		}
	}
	return len(selector) > 0
}

// linkServices gives each workload the Services that select its pods.
func (s *Set) linkServices() {
	for _, service := range s.others["Service"] {
		selector := service.Get("spec", "selector").Clone()
		for _, key := range controllerLabels {
			if selector.Len() > 1 {
				selector.Delete(key)
			}
		}
		if len(selector.Keys()) == 0 || service.Get("spec", "type").Text() == "ExternalName" {
			continue
		}
		for _, w := range s.selected(service.namespace, yamldoc.Map().Set("matchLabels", selector)) {
			if !w.Knative {
				w.Services = append(w.Services, service)
			}
		}
	}
	for _, w := range s.Workloads {
		w.unlinkBystander()
	}
}

// unlinkBystander drops the Services whose labels a workload only shares, as a chart's test pod, migration or worker does.
func (w *Workload) unlinkBystander() {
	reaches := map[*yamldoc.Value]bool{}
	for _, port := range w.ServicePorts() {
		// A pod without the name is no endpoint. A number reaches any pod, but a job that does not declare it is not listening.
		missed := port.Owner.Value == nil && (port.Named || w.RunsToCompletion())
		reaches[port.Service.Value] = reaches[port.Service.Value] || !missed
	}
	w.Services = slices.DeleteFunc(w.Services, func(service Object) bool {
		reached, hasTCP := reaches[service.Value]
		return hasTCP && !reached && !w.isSetUpToServe()
	})
}

// isSetUpToServe reports whether somebody has put shutdownproxy in front of a port by hand.
func (w *Workload) isSetUpToServe() bool {
	program := FindProgram(w)
	return program != nil && len(program.Routes)+len(program.Observed()) > 0 && !w.Record().Exists()
}

// ServicePorts returns the TCP ports of the Services that select the pods.
func (w *Workload) ServicePorts() []ServicePort {
	// Where two containers declare a name or a number, the first has it.
	declared := map[string]ServicePort{}
	for _, c := range slices.Backward(w.Containers()) {
		for _, port := range slices.Backward(c.Ports()) {
			owned := ServicePort{Number: port.Number, Owner: c}
			if declared[strconv.Itoa(port.Number)] = owned; port.Name != "" {
				declared[port.Name] = owned
			}
		}
	}
	var ports []ServicePort
	for _, service := range w.Services {
		for _, v := range service.Get("spec", "ports").Items() {
			if !IsTCP(v) {
				continue
			}
			target := v.Get("targetPort")
			if target.Text() == "" || target.Text() == "0" {
				target = v.Get("port")
			}
			number, numeric := target.Int()
			key := target.Text()
			if numeric {
				key = strconv.Itoa(number)
			}
			ports = append(ports, ServicePort{v, service, !numeric, cmp.Or(number, declared[key].Number), declared[key].Owner})
		}
	}
	return ports
}
