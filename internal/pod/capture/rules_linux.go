package capture

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

// chain is a chain with its rules. One with no hook is only jumped to.
type chain struct {
	nftables.Chain
	rules [][]expr.Any
}

func hooked(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	return &chain{Chain: nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: &priority}}
}

func (c *chain) add(steps ...step) { c.rules = append(c.rules, slices.Concat(steps...)) }

// ruleset is the table of one family.
type ruleset struct {
	family
	features
	ports []int
}

// chains returns all of the table. Only the first packet that connection tracking sees passes a nat chain.
func (r ruleset) chains() (chains []*chain) {
	for i := range r.ports {
		chains = append(chains, r.choose(i))
	}
	if r.family == ipv4 {
		chains = append(chains, r.questions())
	}
	return append(chains, r.invalid(), r.inbound(), r.toApp(), r.asClient(), r.guard())
}

// inbound comes after the usual priority for redirects, so that a mesh's wins.
func (r ruleset) inbound() *chain {
	c := hooked("inbound", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest+10)
	leave := verdict(expr.VerdictReturn, "")
	c.add(loopback(expr.MetaKeyIIF), leave)
	if r.timeouts {
		c.add(protocol(unix.IPPROTO_TCP), r.isForThisHost(), useTimeouts())
	}
	if r.family == ipv6 {
		// A link-local address means nothing without its interface, which the relay's connection would not have.
		for _, address := range []field{r.source, r.destination} {
			c.add(equal(masked(network(address.offset, 2).load(), 0xff, 0xc0), []byte{0xfe, 0x80}), leave)
		}
	}
	// Tracking also picks up connections that are older than the rules. Those must stay with the app, so only a SYN is captured.
	for _, port := range r.ports {
		c.add(protocol(unix.IPPROTO_TCP), destinationPort.is(portBytes(port)...), equal(masked(tcpFlags.load(), syn|ack|rst), []byte{syn}),
			r.isForThisHost(), verdict(expr.VerdictGoto, chooserOf(port)))
	}
	return c
}

func chooserOf(port int) string { return fmt.Sprint("port_", port) }

// choose sends a connection to the relay if the app, the switch and the relay all listen.
//
// The kernel can only look a socket up by the packet's own ports, so they are changed for each lookup and then put back.
// Source port 0 makes it find a listener, and never an old connection in TIME_WAIT.
func (r ruleset) choose(index int) *chain {
	port, relay := r.ports[index], layout.RelayPort(index)
	restore := slices.Concat(sourcePort.set(tracked(expr.CtKeyPROTOSRC)), destinationPort.set(constant(port)))
	c := &chain{Chain: nftables.Chain{Name: chooserOf(port)}}
	c.add(protocol(unix.IPPROTO_TCP), sourcePort.set(constant(0)), r.hasSocket(),
		destinationPort.set(constant(layout.SwitchPort)), r.hasSocket(),
		destinationPort.set(constant(relay)), r.hasSocket(),
		restore, r.redirect(r.destination, relay))
	c.add(protocol(unix.IPPROTO_TCP), restore)
	return c
}

// toApp and asClient turn the relay's connection around. The relay binds the address that the client called, and dials
// the client's address on its own port, with a hop limit of 1. The app then sees the client calling the app's port.
func (r ruleset) toApp() *chain {
	c := hooked("to_app", nftables.ChainTypeNAT, nftables.ChainHookOutput, *nftables.ChainPriorityNATDest-10)
	if r.timeouts {
		c.add(protocol(unix.IPPROTO_TCP), useTimeouts())
	}
	for i, port := range r.ports {
		c.add(r.hopLimit.is(layout.HopLimit), protocol(unix.IPPROTO_TCP), destinationPort.is(portBytes(layout.RelayPort(i))...), r.redirect(r.source, port))
	}
	return c
}

func (r ruleset) asClient() *chain {
	c := hooked("as_client", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource-10)
	for i := range r.ports {
		c.add(r.hopLimit.is(layout.HopLimit), loopback(expr.MetaKeyOIF), protocol(unix.IPPROTO_TCP),
			equal(tracked(expr.CtKeyPROTODST), portBytes(layout.RelayPort(i))), r.comeFrom(tracked(expr.CtKeyDST)))
	}
	return c
}

// guard sees every packet that leaves, so it has only two tests for most.
//
// A packet that tracking finds invalid, such as one far outside the window, is not translated. It reaches a port that
// knows nothing of its connection, and the reset that answers it would end that connection. So such resets are dropped,
// and so are the relay's own invalid packets. kube-proxy has a rule for the same reason.
func (r ruleset) guard() *chain {
	c := hooked("guard", nftables.ChainTypeFilter, nftables.ChainHookOutput, *nftables.ChainPriorityFilter)
	isInvalid := compare(masked(tracked(expr.CtKeySTATE), hostOrder(expr.CtStateBitINVALID)...), expr.CmpOpNeq, hostOrder(0))
	c.add(isInvalid, protocol(unix.IPPROTO_TCP), verdict(expr.VerdictGoto, invalidChain))
	if r.family == ipv4 {
		c.add(protocol(unix.IPPROTO_UDP), loopback(expr.MetaKeyOIF), verdict(expr.VerdictGoto, questionsChain))
	}
	return c
}

const invalidChain, questionsChain = "invalid", "questions"

func (r ruleset) invalid() *chain {
	c := &chain{Chain: nftables.Chain{Name: invalidChain}}
	drop := verdict(expr.VerdictDrop, "")
	for i, port := range r.ports {
		c.add(protocol(unix.IPPROTO_TCP), sourcePort.is(portBytes(port)...), equal(masked(tcpFlags.load(), rst), []byte{rst}), drop)
		c.add(protocol(unix.IPPROTO_TCP), sourcePort.is(portBytes(layout.RelayPort(i))...), drop)
	}
	return c
}

// questions answers [InPlace].
func (r ruleset) questions() *chain {
	const udpHeader = 8
	c := &chain{Chain: nftables.Chain{Name: questionsChain}}
	for i, port := range r.ports {
		question := layout.Question(port, i)
		c.add(field{expr.PayloadBaseTransportHeader, udpHeader, uint32(len(question))}.is(question...), verdict(expr.VerdictDrop, ""))
	}
	return c
}

const timeoutsName = "timeouts"

func useTimeouts() step {
	return step{&expr.Objref{Type: int(nftables.ObjTypeCtTimeout), Name: timeoutsName}}
}

// timeoutPolicy is for all of the pod's TCP connections, since it is these rules that have them tracked. The kernel
// keeps a closed connection's entry for two minutes, which would fill its table at 1,100 relayed connections a second,
// and a full table drops new ones. Ten seconds still let its last packets be sent again several times.
// The kernel forgets a half-closed connection after a minute or two, which would break a slow answer to a client that
// has finished sending. kube-proxy raises that to an hour too.
func (r ruleset) timeoutPolicy() *expr.CtTimeout {
	const closed, halfClosed, established = 10, 60 * 60, 5 * 24 * 60 * 60
	return &expr.CtTimeout{L3Proto: uint16(r.id), L4Proto: unix.IPPROTO_TCP, Policy: expr.CtStatePolicyTimeout{
		expr.CtStateTCPESTABLISHED: established,
		expr.CtStateTCPFINWAIT:     halfClosed, expr.CtStateTCPCLOSEWAIT: halfClosed,
		expr.CtStateTCPTIMEWAIT: closed, expr.CtStateTCPCLOSE: closed,
	}}
}
