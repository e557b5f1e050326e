package testnet

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Isolate is [Enter] for a whole program: it starts the program again in a new network, and returns there. It needs root.
func Isolate() error {
	if os.Getenv(insideVariable) != "" {
		return runIP(nil, "link set lo up")
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("cannot make a network namespace, which needs root: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return unix.Exec(self, os.Args, append(os.Environ(), insideVariable+"=program"))
}

// EnterAsRoot is [Enter] for a test of the capture rules, which the kernel refuses in a user namespace.
func EnterAsRoot(t *testing.T) bool {
	t.Helper()
	if os.Getuid() != 0 {
		t.Skip("the capture rules need root")
	}
	return Enter(t)
}

// Peer is another network namespace, joined to the caller's by a veth pair as a pod is to its node.
type Peer struct {
	Namespace *os.File
	// Far has the peer's IPv4 and IPv6 address, and Near the caller's on the same link.
	Far, Near [2]netip.Addr
}

var peers atomic.Uint32

// NewPeer makes a peer of the network that [Enter] or [Isolate] made. Closing its Namespace removes it.
func NewPeer() (*Peer, error) {
	if os.Getenv(insideVariable) == "" {
		return nil, errors.New("a peer would change the host's network; call Enter or Isolate first")
	}
	n, p := peers.Add(1), new(Peer)
	for host, addresses := range []*[2]netip.Addr{&p.Near, &p.Far} {
		addresses[0] = netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), byte(host + 1)})
		addresses[1] = netip.MustParseAddr(fmt.Sprintf("2001:db8:%x::%d", n, host+1))
	}
	if err := onAnotherThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			p.Namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}); err != nil {
		return nil, err
	}
	configure := func(link string, addresses [2]netip.Addr) string {
		return fmt.Sprintf("address add %[2]v/24 dev %[1]s\naddress add %[3]v/64 dev %[1]s nodad\nlink set %[1]s up\n", link, addresses[0], addresses[1])
	}
	// The kernel takes up to a second to bring up a pair whose ends have the same index.
	link := fmt.Sprint("peer", n)
	near := runIP(nil, fmt.Sprintf("link add %s index %d type veth peer name eth0 netns %s\n", link, 100+n, p.path())+configure(link, p.Near))
	return p, cmp.Or(near, runIP(p.Launcher(), "link set lo up\n"+configure("eth0", p.Far)))
}

// Join is NewPeer for a test.
func Join(t testing.TB) *Peer {
	t.Helper()
	p, err := NewPeer()
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Namespace.Close() })
	return p
}

func (p *Peer) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.Namespace.Fd()) }

// Launcher is the start of a command that is to run in the peer.
func (p *Peer) Launcher() []string { return []string{"nsenter", "--net=" + p.path()} }

// Command returns a command that runs in the peer.
func (p *Peer) Command(words ...string) *exec.Cmd {
	return exec.Command("nsenter", append(p.Launcher()[1:], words...)...)
}

// Do runs a function in the peer. The sockets that it opens stay there.
func (p *Peer) Do(do func() error) error {
	return onAnotherThread(func() error {
		if err := unix.Setns(int(p.Namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return do()
	})
}

// onAnotherThread lets a function change its thread's network, and changes that back, since the thread may be the main one.
func onAnotherThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		own, err := os.Open("/proc/thread-self/ns/net")
		if err == nil {
			defer own.Close()
			if err = do(); unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}
		done <- err
	}()
	return <-done
}

func runIP(launcher []string, commands string) error {
	launcher = append(launcher, "ip", "-batch", "-")
	ip := exec.Command(launcher[0], launcher[1:]...)
	ip.Stdin = strings.NewReader(commands + "\n")
	if output, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}
