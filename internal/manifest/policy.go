package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// policyKinds matches what may tie traffic to a port's number: NetworkPolicy and its kin from Cilium, Calico and
// Antrea, Istio's AuthorizationPolicy, PeerAuthentication and Sidecar, and Linkerd's Server.
var policyKinds = lazy.Regexp(`(Network|Authorization|Traffic)Policy$|^(PeerAuthentication|Sidecar|Server|TargetGroupBinding)$`)

// mention is a port in a policy: a range of numbers, or else a name.
type mention struct {
	at          Place
	name        string
	first, last int
	// clients is the same for all mentions that are about the same clients.
	clients string
}

func (m mention) has(port int) bool { return m.first <= port && port <= m.last }

// linkPolicies files each mention under the workloads that it may concern.
func (s *Set) linkPolicies() {
	s.mentions, s.wideMentions = map[*yamldoc.Value][]mention{}, index[mention]{}
	for _, o := range s.sorted(policyKinds().MatchString) {
		spec := cmp.Or(o.Get("spec", "networking"), o.Get("spec"), o.Get("specs"))
		selector := cmp.Or(spec.Get("podSelector"), spec.Get("endpointSelector"), spec.Get("selector"))
		if o.kind == "NetworkPolicy" && o.group() == "networking.k8s.io" {
			s.linkNetworkPolicy(o, selector)
			continue
		}
		// Istio's root namespace holds the policies of the whole mesh, and an egress rule may be about any pod.
		namespace, isEgress := o.namespace, spec.Get("egress").Exists() || spec.Get("egressDeny").Exists()
		if namespace == "istio-system" || isEgress {
			namespace = ""
		}
		if isEgress || slices.ContainsFunc(selector.Get("matchLabels").Keys(), ciliumLabel().MatchString) {
			selector = nil
		}
		s.file(namespace, selector, mentionsIn(o, spec, false, fmt.Sprint(o.At())))
	}
}

// ciliumLabel matches the labels that Cilium makes up or qualifies, which no pod's template has.
var ciliumLabel = lazy.Regexp(`:|^io\.`)

func (s *Set) linkNetworkPolicy(o Object, own *yamldoc.Value) {
	for _, rule := range o.Get("spec", "ingress").Items() {
		from, _ := yamldoc.List(rule.Get("from").Items()...).MarshalJSON() // It cannot fail.
		s.file(o.namespace, own, mentionsIn(o, rule.Get("ports"), true, string(from)))
	}
	callers, _ := cmp.Or(own, yamldoc.Map()).MarshalJSON()
	for _, rule := range o.Get("spec", "egress").Items() {
		found := mentionsIn(o, rule.Get("ports"), true, o.namespace+string(callers))
		if rule.Get("to").Len() == 0 {
			s.file("", nil, found)
		}
		for _, peer := range rule.Get("to").Items() {
			if peer.Get("podSelector").Exists() && !peer.Get("namespaceSelector").Exists() {
				s.file(o.namespace, peer.Get("podSelector"), found)
			} else {
				s.file("", peer.Get("podSelector"), found)
			}
		}
	}
}

// file keeps a mention that concerns every pod under its port, or under "" if it is a range.
func (s *Set) file(namespace string, selector *yamldoc.Value, found []mention) {
	if selector.Get("matchLabels").Len()+selector.Get("matchExpressions").Len() > 0 {
		for _, w := range s.selected(namespace, selector) {
			s.mentions[w.Value] = append(s.mentions[w.Value], found...)
		}
		return
	}
	for _, m := range found {
		s.wideMentions.add(namespace, m.name, m)
	}
}

var portRange = lazy.Regexp(`^(\d+)[:-](\d+)$`)

// mentionsIn finds whatever stands under a key with "port" in it.
func mentionsIn(o Object, v *yamldoc.Value, isPort bool, clients string) (found []mention) {
	first, last := cmp.Or(v.Get("port"), v.Get("start"), v), cmp.Or(v.Get("endPort"), v.Get("end"), v)
	if match := portRange().FindStringSubmatch(v.Text()); match != nil {
		first, last = yamldoc.String(match[1]), yamldoc.String(match[2])
	}
	switch m := (mention{o.At(v), v.Text(), first.IntOr(0), last.IntOr(0), clients}); {
	case !IsTCP(v):
		return nil
	case isPort && m.last > m.first:
		m.name = ""
		return []mention{m}
	case isPort && m.name != "":
		return []mention{m}
	}
	for _, item := range v.Items() {
		found = append(found, mentionsIn(o, item, isPort, clients)...)
	}
	for _, key := range v.Keys() {
		// PeerAuthentication has its ports as keys.
		if number, err := strconv.Atoi(key); isPort && err == nil {
			found = append(found, mention{o.At(v.Get(key)), key, number, number, clients})
		}
		// Istio's conditions are a key, such as destination.port, and its values.
		found = append(found, mentionsIn(o, v.Get(key), isPort || strings.Contains(strings.ToLower(key+v.Get("key").Text()), "port"), clients)...)
	}
	return found
}

// PolicyAgainst finds a policy that names one port by its number, and for the same clients names neither another port nor the first one's name.
func (w *Workload) PolicyAgainst(from, to int) (at Place, found bool) {
	w.set.policiesRead.Do(w.set.linkPolicies)
	name := first(w.Containers(), func(c Container) bool { return c.Declared(from) != nil }).Declared(from).Get("name").Text()
	all := slices.Clone(w.set.mentions[w.Value])
	for _, key := range []string{"", name, strconv.Itoa(from), strconv.Itoa(to)} {
		all = append(all, w.set.wideMentions.get(w.namespace, key)...)
	}
	follows := map[string]bool{}
	for _, m := range all {
		follows[m.clients] = follows[m.clients] || m.has(to) || name != "" && m.name == name
	}
	against := first(all, func(m mention) bool { return m.has(from) && !follows[m.clients] })
	return against.at, against.has(from)
}
