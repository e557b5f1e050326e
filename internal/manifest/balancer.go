package manifest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// BalancerWaits is how many seconds each cloud balancer has been reported to
// go on sending to a pod after its deletion.
var BalancerWaits = map[string]int{"alb": 70, "nlb": 120, "gke": 60, "azure": 90}

// Balancer is a cloud balancer that sends to pods.
type Balancer struct {
	Name     string
	Evidence Place
}

// front is a balancer that an object puts in front of a Service.
type front struct {
	Balancer
	// targetType is AWS's, and "ip" for the others.
	targetType string
	// ifNEG is for an Ingress with no class, which is GKE's only if the Service shows that the cluster is.
	ifNEG bool
}

const (
	awsService    = "service.beta.kubernetes.io/aws-load-balancer-"
	albAnnotation = "alb.ingress.kubernetes.io/"
	albTargetType = albAnnotation + "target-type"
	negAnnotation = "cloud.google.com/neg"
	autoMode      = "eks.amazonaws.com/"
)

var negForIngress = lazy.Regexp(`"ingress"\s*:\s*true`)

// SlowestBalancer returns false if the manifests show no cloud balancer.
func (w *Workload) SlowestBalancer() (slowest Balancer, found bool) {
	for _, service := range w.Services {
		for _, f := range append(ownFronts(service), w.set.fronts.get(service.namespace, service.Name())...) {
			if f.ifNEG && !negForIngress().MatchString(service.Annotation(negAnnotation).Text()) {
				continue
			}
			if f.Name == "alb" {
				f.targetType = cmp.Or(service.Annotation(albTargetType).Text(), f.targetType, "instance")
			}
			// A balancer that sends to nodes leaves the choice of pod to kube-proxy, which is quick.
			reachesPods := f.targetType != "instance" || service.Get("spec", "externalTrafficPolicy").Text() == "Local"
			if reachesPods && BalancerWaits[f.Name] > BalancerWaits[slowest.Name] {
				slowest, found = f.Balancer, true
			}
		}
	}
	return slowest, found
}

// ownFronts are those that a Service itself asks for.
func ownFronts(service Object) (found []front) {
	add := func(name, targetType string, evidence ...*yamldoc.Value) {
		found = append(found, front{Balancer: Balancer{name, service.At(evidence...)}, targetType: targetType})
	}
	kind, class, targetType := service.Annotation(awsService+"type"), service.Get("spec", "loadBalancerClass"), service.Annotation(awsService+"nlb-target-type")
	if slices.Contains([]string{"nlb", "nlb-ip", "external"}, kind.Text()) || strings.HasSuffix(class.Text(), "/nlb") || targetType.Exists() {
		// The targets are instances unless something says otherwise. EKS Auto Mode has the opposite default.
		byDefault := "instance"
		if kind.Text() == "nlb-ip" || strings.HasPrefix(class.Text(), autoMode) {
			byDefault = "ip"
		}
		add("nlb", cmp.Or(targetType.Text(), byDefault), targetType, kind, class)
	}
	// GKE puts {"ingress":true} on every Service, and acts on it only when an Ingress names that Service.
	if neg, status := service.Annotation(negAnnotation), service.Annotation(negAnnotation+"-status"); status.Exists() || strings.Contains(neg.Text(), "exposed_ports") {
		add("gke", "ip", status, neg)
	}
	if own := service.Annotation(albTargetType); own.Exists() {
		add("alb", "", own)
	}
	return found
}

func (s *Set) linkBalancers() {
	s.fronts = index[front]{}
	file := func(by Object, service *yamldoc.Value, f front) {
		if f.Name != "" {
			s.fronts.add(cmp.Or(service.Get("namespace").Text(), by.namespace), service.Get("name").Text(), f)
		}
	}
	add := func(by Object, service *yamldoc.Value, name, targetType string, evidence ...*yamldoc.Value) {
		file(by, service, front{Balancer: Balancer{name, by.At(evidence...)}, targetType: targetType})
	}
	albClasses := s.albClasses()
	for _, ingress := range s.others["Ingress"] {
		class, targetType := cmp.Or(ingress.Get("spec", "ingressClassName"), ingress.Annotation("kubernetes.io/ingress.class")), ingress.Annotation(albTargetType)
		classTargets, isALB := albClasses[class.Text()]
		f := front{Balancer: Balancer{balancerOfClass(class.Text()), ingress.At(targetType, class)}, targetType: cmp.Or(classTargets, targetType.Text())}
		switch {
		case isALB || f.Name == "" && targetType.Exists():
			f.Name = "alb"
		case class.Text() == "":
			f.Name, f.ifNEG = "gke", true
		}
		for _, service := range ingressBackends(ingress) {
			file(ingress, service, f)
		}
	}
	// A binding does not say which kind of balancer has its target group, so it counts as the slower.
	for _, binding := range s.others["TargetGroupBinding"] {
		service := binding.Get("spec", "serviceRef")
		add(binding, service, "nlb", binding.Get("spec", "targetType").Text(), service)
	}
	// These show GKE's Gateway where that is in another chart.
	for _, policy := range slices.Concat(s.others["HealthCheckPolicy"], s.others["GCPBackendPolicy"]) {
		if target := policy.Get("spec", "targetRef"); policy.group() == "networking.gke.io" {
			add(policy, target, "gke", "ip", target)
		}
	}
	gateways := map[string]string{}
	for _, gateway := range s.others["Gateway"] {
		gateways[gateway.Name()] = cmp.Or(balancerOfClass(gateway.Get("spec", "gatewayClassName").Text()), gateways[gateway.Name()])
	}
	for _, route := range slices.Concat(s.others["HTTPRoute"], s.others["GRPCRoute"]) {
		for _, parent := range route.Get("spec", "parentRefs").Items() {
			for _, rule := range route.Get("spec", "rules").Items() {
				for _, service := range rule.Get("backendRefs").Items() {
					add(route, service, gateways[parent.Get("name").Text()], "ip", parent)
				}
			}
		}
	}
}

// albClasses returns the IngressClasses of AWS's controllers, each with the type of target that it asks for. The default class is under "" too.
func (s *Set) albClasses() map[string]string {
	parameters, classes := map[string]string{}, map[string]string{}
	for _, o := range s.others["IngressClassParams"] {
		parameters[o.Name()] = o.Get("spec", "targetType").Text()
	}
	for _, class := range s.others["IngressClass"] {
		controller, targets := class.Get("spec", "controller").Text(), parameters[class.Get("spec", "parameters", "name").Text()]
		if controller == autoMode+"alb" {
			targets = cmp.Or(targets, "ip")
		} else if controller != "ingress.k8s.aws/alb" {
			continue
		}
		if classes[class.Name()] = targets; class.Annotation("ingressclass.kubernetes.io/is-default-class").True() {
			classes[""] = targets
		}
	}
	return classes
}

// balancerOfClass knows the usual names of Ingress and Gateway classes.
func balancerOfClass(class string) string {
	switch {
	case class == "gce" || class == "gce-internal" || strings.HasPrefix(class, "gke-l7"):
		return "gke"
	case class == "azure/application-gateway" || class == "azure-application-gateway" || strings.HasPrefix(class, "azure-alb"):
		return "azure"
	case class == "alb":
		return "alb"
	}
	return ""
}

// actionService finds the Services in the JSON of an ALB's action, whose keys may be in either case.
var actionService = lazy.Regexp(`(?i)"serviceName"\s*:\s*"([^"]+)"`)

// ingressBackends returns a map with the name of each Service.
func ingressBackends(ingress Object) []*yamldoc.Value {
	backends := []*yamldoc.Value{ingress.Get("spec", "defaultBackend", "service")}
	for _, rule := range ingress.Get("spec", "rules").Items() {
		for _, path := range rule.Get("http", "paths").Items() {
			backends = append(backends, path.Get("backend", "service"))
		}
	}
	for _, backend := range backends {
		for _, match := range actionService().FindAllStringSubmatch(ingress.Annotation(albAnnotation+"actions."+backend.Get("name").Text()).Text(), -1) {
			backends = append(backends, yamldoc.Map().Set("name", yamldoc.String(match[1])))
		}
	}
	return slices.DeleteFunc(backends, func(backend *yamldoc.Value) bool { return backend == nil })
}
