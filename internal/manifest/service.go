package manifest

import (
	"slices"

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
		for _, w := range s.labelled(selector) {
			if !w.Knative && w.sharesNamespace(service) {
				w.Services = append(w.Services, service)
			}
		}
	}
	s.unlinkBystanders()
}

// unlinkBystanders frees the workloads that only share a Service's labels, as
// a chart's test pod, migration or worker does with the server beside it.
func (s *Set) unlinkBystanders() {
	served := map[*yamldoc.Value]bool{}
	for _, w := range s.Workloads {
		for _, port := range w.ServicePorts() {
			served[port.Service.Value] = served[port.Service.Value] || port.Owner.Value != nil
		}
	}
	for _, w := range s.Workloads {
		// One that runs shutdownproxy in front of a port is meant to serve.
		if wired := FindWiring(w); wired != nil && len(wired.Routes)+len(wired.Flags.Config.Watch) > 0 && !w.Record().Exists() {
			continue
		}
		reaches := map[*yamldoc.Value]bool{}
		for _, port := range w.ServicePorts() {
			// A pod without the name is no endpoint. A number reaches any pod, but a job that does not declare it is not listening.
			missed := port.Owner.Value == nil && (port.Named || w.RunsToCompletion())
			reaches[port.Service.Value] = reaches[port.Service.Value] || !missed
		}
		w.Services = slices.DeleteFunc(w.Services, func(service Object) bool { return served[service.Value] && !reaches[service.Value] })
	}
}

// AmongServices reports whether the input has any Service at all.
func (w *Workload) AmongServices() bool { return len(w.set.others["Service"]) > 0 }

// ServicePorts returns the TCP ports of the Services that select the pods.
func (w *Workload) ServicePorts() []ServicePort {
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
			port := ServicePort{Value: v, Service: service, Named: !numeric, Number: number}
			for _, c := range w.Containers() {
				if n := c.PortNumber(target); n != 0 && c.Declared(n) != nil {
					port.Number, port.Owner = n, c
					break
				}
			}
			ports = append(ports, port)
		}
	}
	return ports
}

func hasLabels(labels, wanted *yamldoc.Value) bool {
	return !slices.ContainsFunc(wanted.Keys(), func(key string) bool {
		return labels.Get(key) == nil || labels.Get(key).Text() != wanted.Get(key).Text()
	})
}
