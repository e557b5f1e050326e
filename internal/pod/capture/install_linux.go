package capture

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

const (
	tableName = "shutdownproxy"
	// The kernel acknowledges every rule before any acknowledgement is read.
	replyBuffer = 4 << 20
)

// The library keeps timeout policies in a map that all its callers share.
var oneAtATime sync.Mutex

// Install puts the rules for the ports in a network namespace, which is an open /proc/PID/ns/net, or nil for the caller's.
// It replaces other rules of ours in one transaction, which leaves open connections as they are. After an error
// nothing has changed. It needs CAP_NET_ADMIN, and for another namespace CAP_SYS_ADMIN too.
func Install(namespace *os.File, ports []int) (Result, error) {
	if err := layout.Validate(ports); err != nil {
		return Result{}, err
	}
	return install(namespace, ports, kernel.apply)
}

// install tries the kernel's optional parts from the best down. Which it has can only be learnt by trying.
func install(namespace *os.File, ports []int, apply func(kernel, []ruleset) (bool, error)) (Result, error) {
	oneAtATime.Lock()
	defer oneAtATime.Unlock()
	defer runtime.KeepAlive(namespace)
	k := kernel{namespace}
	if _, err := k.tables(); err != nil {
		return Result{}, err
	}
	var failures []error
	for _, families := range [][]family{{ipv4, ipv6}, {ipv4}} {
		for _, uses := range []features{{timeouts: true}, {timeouts: true, xtables: true}, {}, {xtables: true}} {
			var rulesets []ruleset
			for _, f := range families {
				rulesets = append(rulesets, ruleset{f, uses, ports})
			}
			changed, err := apply(k, rulesets)
			if err == nil {
				return Result{Changed: changed, Lacks: lacks(rulesets)}, nil
			}
			if failures = append(failures, err); !isUnsupported(err) {
				return Result{}, explainRefusal(err)
			}
		}
	}
	return Result{}, fmt.Errorf("the kernel lacks a part that capture needs (%s); load the modules nft_nat, nft_chain_nat and nft_ct, and either "+
		"nft_socket with nft_fib_ipv4, or nft_compat with xt_socket and xt_addrtype; until then the sidecar drains as a watch", firstLine(failures[0]))
}

func lacks(rulesets []ruleset) (missing []string) {
	if !rulesets[0].timeouts {
		missing = append(missing, "the kernel has no CONFIG_NF_CONNTRACK_TIMEOUT, so closed connections stay in its table for two minutes")
	}
	if len(rulesets) == 1 {
		missing = append(missing, "the kernel cannot run the rules for IPv6, so IPv6 connections are only watched")
	}
	return missing
}

func isUnsupported(err error) bool {
	return slices.ContainsFunc([]error{unix.ENOENT, unix.EOPNOTSUPP, unix.EAFNOSUPPORT, unix.EPROTONOSUPPORT}, func(cause error) bool { return errors.Is(err, cause) })
}

// explainRefusal is for a caller that was allowed to list the tables, and so has the capability.
func explainRefusal(err error) error {
	if errors.Is(err, unix.EPERM) {
		return errors.New("the kernel refused the rules, as it does in a user namespace, such as a pod's with hostUsers: false; without them the sidecar drains as a watch")
	}
	return fmt.Errorf("the kernel refused the rules: %s", firstLine(err))
}

// firstLine leaves out the errors of the rules that depended on the first to fail.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// Remove deletes the rules from a namespace, and says whether there were any. That breaks the connections that are being relayed.
func Remove(namespace *os.File) (bool, error) {
	defer runtime.KeepAlive(namespace)
	k := kernel{namespace}
	tables, err := k.tables()
	if err != nil {
		return false, err
	}
	conn := k.connect()
	for _, table := range tables {
		conn.DelTable(table)
	}
	if err := conn.Flush(); err != nil {
		return false, fmt.Errorf("cannot remove the rules: %s", firstLine(err))
	}
	return len(tables) > 0, nil
}

// kernel is the nftables of one namespace.
type kernel struct{ namespace *os.File }

// connect returns a client that opens a socket for each exchange.
func (k kernel) connect() *nftables.Conn {
	options := []nftables.ConnOption{nftables.WithSockOptions(func(socket *netlink.Conn) error {
		// A smaller buffer is enough for a few ports.
		_, _ = socket.SetReadBuffer(replyBuffer), socket.SetWriteBuffer(replyBuffer)
		return nil
	})}
	if k.namespace != nil {
		options = append(options, nftables.WithNetNSFd(int(k.namespace.Fd())))
	}
	// Only a lasting connection can fail here.
	conn, _ := nftables.New(options...)
	return conn
}

// tables lists ours.
func (k kernel) tables() ([]*nftables.Table, error) {
	tables, err := k.connect().ListTables()
	switch {
	case errors.Is(err, unix.EPERM):
		return nil, errors.New("changing the rules needs the capability NET_ADMIN; run as root, or add it to the container's securityContext.capabilities")
	case err != nil:
		return nil, fmt.Errorf("cannot use nftables (%w); the kernel needs the module nf_tables, which sandboxes such as gVisor do not have", err)
	}
	return slices.DeleteFunc(tables, func(t *nftables.Table) bool {
		return t.Name != tableName || t.Family != ipv4.id && t.Family != ipv6.id
	}), nil
}

// apply replaces our tables, unless they hold these rules already. The new hooks are registered before the old ones go,
// so connection tracking never stops, and it keeps each open connection's translation.
func (k kernel) apply(rulesets []ruleset) (changed bool, err error) {
	old, err := k.tables()
	if err != nil {
		return false, err
	}
	if len(old) == len(rulesets) && !slices.ContainsFunc(rulesets, func(r ruleset) bool { return !k.has(r) }) {
		return false, nil
	}
	conn := k.connect()
	for _, table := range old {
		conn.DelTable(table)
	}
	for _, r := range rulesets {
		table, comment := conn.AddTable(r.table()), r.comment()
		if r.timeouts {
			conn.AddObj(&nftables.NamedObj{Table: table, Name: timeoutsName, Type: nftables.ObjTypeCtTimeout, Obj: r.timeoutPolicy()})
		}
		for _, c := range r.chains() {
			c.Table = table
			conn.AddChain(&c.Chain)
			for _, rule := range c.rules {
				conn.AddRule(&nftables.Rule{Table: table, Chain: &c.Chain, Exprs: rule, UserData: comment})
			}
		}
	}
	return true, conn.Flush()
}

func (r ruleset) table() *nftables.Table { return &nftables.Table{Name: tableName, Family: r.id} }

// comment goes on every rule, and changes with any of them.
func (r ruleset) comment() []byte {
	digest := sha256.New()
	encoder := json.NewEncoder(digest)
	_ = encoder.Encode(r.timeoutPolicy())
	for _, c := range r.chains() {
		_, _ = encoder.Encode(c.Chain), encoder.Encode(c.rules)
	}
	return userdata.AppendString(nil, userdata.TypeComment, fmt.Sprintf("%.4x", digest.Sum(nil)))
}

// has compares the rules by their comments. It asks the kernel itself, since the library cannot decode all of them.
func (k kernel) has(r ruleset) bool {
	var config netlink.Config
	if k.namespace != nil {
		config.NetNS = int(k.namespace.Fd())
	}
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &config)
	if err != nil {
		return false
	}
	defer conn.Close()
	header := []byte{byte(r.id), unix.NFNETLINK_V0, 0, 0}
	ofTable, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.NFTA_RULE_TABLE, Data: []byte(tableName + "\x00")}})
	rules, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETRULE, Flags: netlink.Request | netlink.Dump},
		Data:   append(header, ofTable...),
	})
	wanted, comment := 0, r.comment()
	for _, c := range r.chains() {
		wanted += len(c.rules)
	}
	return err == nil && len(rules) == wanted && !slices.ContainsFunc(rules, func(rule netlink.Message) bool { return !bytes.Contains(rule.Data, comment) })
}
