package manifest

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

func selects(selector, labels *yamldoc.Value) bool {
	for _, expression := range selector.Get("matchExpressions").Items() {
		label := labels.Get(expression.Get("key").Text())
		listed := label != nil && slices.Contains(Texts(expression.Get("values")), label.Text())
		holds := map[string]bool{"In": listed, "NotIn": !listed, "Exists": label != nil, "DoesNotExist": label == nil}
		if !holds[expression.Get("operator").Text()] {
			return false
		}
	}
	return hasLabels(labels, selector.Get("matchLabels"))
}

// portRule is a rule of a NetworkPolicy.
type portRule struct {
	policy Object
	// peers are the rule's from, or for egress the policy's own pods. With none, it is for every client.
	peers  *yamldoc.Value
	egress bool
	ports  []rulePort
}

// rulePort is a range of numbers, or a name.
type rulePort struct {
	at          *yamldoc.Value
	first, last int
}

const highestPort = 65535

func newPortRule(policy Object, rule, peers *yamldoc.Value, egress bool) portRule {
	r := portRule{policy: policy, peers: peers, egress: egress}
	if rule.Get("ports").Len() == 0 {
		r.ports = []rulePort{{rule, 1, highestPort}}
	}
	for _, port := range rule.Get("ports").Items() {
		switch number := port.Get("port"); {
		case !IsTCP(port):
		case !number.Exists():
			r.ports = append(r.ports, rulePort{port, 1, highestPort})
		default:
			r.ports = append(r.ports, rulePort{number, number.IntOr(0), port.Get("endPort").IntOr(number.IntOr(0))})
		}
	}
	return r
}

func (r portRule) admits(port int, names []string) *yamldoc.Value {
	for _, p := range r.ports {
		if p.first <= port && port <= p.last || p.first == 0 && slices.Contains(names, p.at.Text()) {
			return p.at
		}
	}
	return nil
}

// covers reports whether r is for at least the clients of other.
func (r portRule) covers(other portRule) bool {
	if r.egress {
		return other.egress && r.policy.sharesNamespace(other.policy) && (r.peers.Len() == 0 || r.peers.Equal(other.peers))
	}
	return !other.egress && (r.peers.Len() == 0 || r.peers.Equal(other.peers))
}

func (s *Set) linkPolicies() {
	s.mentions = map[int][]mention{}
	for _, o := range s.sorted(policyKinds.MatchString) {
		switch {
		case o.kind == "NetworkPolicy" && slices.Contains([]string{"networking.k8s.io", "extensions", ""}, o.group()):
			s.linkNetworkPolicy(o)
		case o.kind == "TargetGroupBinding":
			s.findMentions(o, o.Get("spec", "networking"), false)
		default:
			s.findMentions(o, cmp.Or(o.Get("spec"), o.Get("specs")), false)
		}
	}
}

func (s *Set) linkNetworkPolicy(policy Object) {
	give := func(selector *yamldoc.Value, anyNamespace bool, rule portRule) {
		for _, w := range s.labelled(selector.Get("matchLabels")) {
			if (anyNamespace || w.sharesNamespace(policy)) && selects(selector, w.Labels()) {
				w.rules = append(w.rules, rule)
			}
		}
	}
	own := policy.Get("spec", "podSelector")
	for _, rule := range policy.Get("spec", "ingress").Items() {
		give(own, false, newPortRule(policy, rule, rule.Get("from"), false))
	}
	for _, rule := range policy.Get("spec", "egress").Items() {
		r, wide := newPortRule(policy, rule, own, true), rule.Get("to").Len() == 0
		for _, peer := range rule.Get("to").Items() {
			if selector := peer.Get("podSelector"); selector.Exists() {
				give(selector, peer.Get("namespaceSelector").Exists(), r)
			} else {
				wide = true
			}
		}
		if wide {
			s.wideRules = append(s.wideRules, r)
		}
	}
}

// policyKinds matches what may tie traffic to a port's number: Cilium's, Calico's and Antrea's policies, the
// AdminNetworkPolicy, Istio's AuthorizationPolicy, PeerAuthentication and Sidecar, and Linkerd's Server.
var policyKinds = regexp.MustCompile(`(Network|Authorization|Traffic)Policy$|^(PeerAuthentication|Sidecar|Server|TargetGroupBinding)$`)

// mention is a port's number in a policy whose rules we do not follow.
type mention struct {
	policy Object
	at     *yamldoc.Value
}

var portRange = regexp.MustCompile(`^(\d+)[:-](\d+)$`)

// findMentions files numbers under themselves, and ranges under 0.
func (s *Set) findMentions(policy Object, v *yamldoc.Value, isPort bool) {
	if number, ok := v.Int(); isPort && ok {
		s.mentions[number] = append(s.mentions[number], mention{policy, v})
	} else if first, _ := rangeOf(v); isPort && first > 0 {
		s.mentions[0] = append(s.mentions[0], mention{policy, v})
	}
	for _, item := range v.Items() {
		s.findMentions(policy, item, isPort)
	}
	for _, key := range v.Keys() {
		// PeerAuthentication has its ports as keys.
		if number, err := strconv.Atoi(key); isPort && err == nil {
			s.mentions[number] = append(s.mentions[number], mention{policy, v.Get(key)})
		}
		// Istio's conditions are a key, such as destination.port, and its values.
		s.findMentions(policy, v.Get(key), isPort || strings.Contains(strings.ToLower(key+v.Get("key").Text()), "port"))
	}
}

func rangeOf(v *yamldoc.Value) (first, last int) {
	if match := portRange.FindStringSubmatch(v.Text()); match != nil {
		return yamldoc.String(match[1]).IntOr(0), yamldoc.String(match[2]).IntOr(0)
	}
	return cmp.Or(v.Get("port"), v.Get("start")).IntOr(0), cmp.Or(v.Get("endPort"), v.Get("end")).IntOr(0)
}

func (m mention) has(port int) bool {
	first, last := rangeOf(m.at)
	return first <= port && port <= last
}

// concerns is false only where a policy is plainly for other pods.
func (m mention) concerns(w *Workload) bool {
	spec := m.policy.Get("spec")
	if spec.Get("egress").Exists() || spec.Get("egressDeny").Exists() {
		return true
	}
	labels := cmp.Or(spec.Get("endpointSelector"), spec.Get("podSelector"), spec.Get("selector")).Get("matchLabels")
	// Istio's root namespace holds the policies of the whole mesh.
	return (w.sharesNamespace(m.policy) || m.policy.namespace == "istio-system") && !slices.ContainsFunc(labels.Keys(), func(key string) bool {
		// Cilium has labels with a source, and some of its own making.
		plain := !strings.Contains(key, ":") && !strings.HasPrefix(key, "io.")
		return plain && w.Labels().Get(key).Text() != labels.Get(key).Text()
	})
}

// PolicyAgainst finds a policy that treats a port by its number, and would treat another differently.
// It is understood if it is a NetworkPolicy, which admits the first and blocks the second.
func (w *Workload) PolicyAgainst(from, to int) (at Place, understood, found bool) {
	var names []string
	for _, c := range w.Containers() {
		for _, port := range c.Ports() {
			if port.Number == from {
				names = append(names, port.Name)
			}
		}
	}
	lists := [][]portRule{w.rules, w.set.wideRules}
	for _, rules := range lists {
		for _, r := range rules {
			if port := r.admits(from, nil); port != nil && r.admits(to, names) == nil && !slices.ContainsFunc(lists, func(others []portRule) bool {
				return slices.ContainsFunc(others, func(other portRule) bool { return other.admits(to, names) != nil && other.covers(r) })
			}) {
				return r.policy.At(port), true, true
			}
		}
	}
	naming := func(port int) []mention {
		return slices.Concat(w.set.mentions[port], slices.DeleteFunc(slices.Clone(w.set.mentions[0]), func(m mention) bool { return !m.has(port) }))
	}
	others := naming(to)
	for _, m := range naming(from) {
		if m.concerns(w) && !slices.ContainsFunc(others, func(other mention) bool { return other.policy.Value == m.policy.Value }) {
			return m.policy.At(m.at), false, true
		}
	}
	return Place{}, false, false
}
