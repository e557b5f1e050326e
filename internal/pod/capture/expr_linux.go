package capture

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// step is one condition or action of a rule. A rule ends at the first condition that fails.
type step = []expr.Any

// field is a place in a packet.
type field struct {
	base           expr.PayloadBase
	offset, length uint32
}

var (
	sourcePort      = field{expr.PayloadBaseTransportHeader, 0, 2}
	destinationPort = field{expr.PayloadBaseTransportHeader, 2, 2}
	tcpFlags        = field{expr.PayloadBaseTransportHeader, 13, 1}
)

// The bits of tcpFlags.
const syn, rst, ack = 0x02, 0x04, 0x10

// family is a version of IP. Each has its own table, since the kernel offers no xtables socket match to a table for both.
type family struct {
	id                            nftables.TableFamily
	source, destination, hopLimit field
}

var (
	ipv4 = family{nftables.TableFamilyIPv4, network(12, 4), network(16, 4), network(8, 1)}
	ipv6 = family{nftables.TableFamilyIPv6, network(8, 16), network(24, 16), network(7, 1)}
)

func network(offset, length uint32) field {
	return field{expr.PayloadBaseNetworkHeader, offset, length}
}

// Every step puts its value in the first register. Address translation takes its port from the second.
const value, portValue = 1, 2

func portBytes(port int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(port)) }

func hostOrder(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func (f field) load() step {
	return step{&expr.Payload{DestRegister: value, Base: f.base, Offset: f.offset, Len: f.length}}
}

// set leaves the checksum alone, so the field has to be put back before the packet goes on.
func (f field) set(to step) step {
	return append(to, &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: value, Base: f.base, Offset: f.offset, Len: f.length})
}

func (f field) is(want ...byte) step { return equal(f.load(), want) }

func constant(port int) step { return step{&expr.Immediate{Register: value, Data: portBytes(port)}} }

func meta(key expr.MetaKey) step { return step{&expr.Meta{Key: key, Register: value}} }

// tracked loads what connection tracking knows. An address or a port is that of the connection's first packet.
func tracked(key expr.CtKey) step { return step{&expr.Ct{Key: key, Register: value}} }

func compare(load step, op expr.CmpOp, with []byte) step {
	return append(load, &expr.Cmp{Op: op, Register: value, Data: with})
}

func equal(load step, want []byte) step { return compare(load, expr.CmpOpEq, want) }

func masked(load step, mask ...byte) step {
	return append(load, &expr.Bitwise{SourceRegister: value, DestRegister: value, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))})
}

func protocol(number byte) step { return equal(meta(expr.MetaKeyL4PROTO), []byte{number}) }

// loopback tests the interface that a packet came from or goes to. Loopback is the first in every namespace.
func loopback(key expr.MetaKey) step { return equal(meta(key), hostOrder(1)) }

func verdict(kind expr.VerdictKind, chain string) step {
	return step{&expr.Verdict{Kind: kind, Chain: chain}}
}

func (f family) redirect(address field, port int) step {
	return slices.Concat(address.load(), step{
		&expr.Immediate{Register: portValue, Data: portBytes(port)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.id), RegAddrMin: value, RegProtoMin: portValue, Specified: true},
	})
}

func (f family) comeFrom(address step) step {
	return append(address, &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.id), RegAddrMin: value})
}

// features are the optional parts of the kernel that the rules use.
type features struct {
	// xtables uses iptables' matches in place of nft_socket and nft_fib.
	xtables bool
	// timeouts needs CONFIG_NF_CONNTRACK_TIMEOUT.
	timeouts bool
}

// hasSocket holds if a socket would take the packet as it is now.
func (k features) hasSocket() step {
	if k.xtables {
		// XT_SOCKET_NOWILDCARD, despite its name, also matches a listener on every address.
		return step{&expr.Match{Name: "socket", Rev: 2, Info: &xt.Unknown{2, 0, 0, 0, 0, 0, 0, 0}}}
	}
	// Loading any property of the socket ends the rule if there is none. The comparison always holds, and lets nft print the rule.
	return compare(step{&expr.Socket{Key: expr.SocketKeyTransparent, Register: value}}, expr.CmpOpLte, []byte{1})
}

// isForThisHost holds unless the packet is only passing through.
func (k features) isForThisHost() step {
	if k.xtables {
		return step{&expr.Match{Name: "addrtype", Rev: 1, Info: &xt.AddrTypeV1{Dest: uint16(xt.AddrTypeLocal)}}}
	}
	return equal(step{&expr.Fib{Register: value, FlagDADDR: true, ResultADDRTYPE: true}}, hostOrder(unix.RTN_LOCAL))
}
