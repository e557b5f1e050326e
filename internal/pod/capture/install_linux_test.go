package capture

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// kernelWithout stands for a kernel that lacks what some rules need. For those, the real one is asked for a match
// that does not exist, and gives the error that it gives for any missing module.
func kernelWithout(needsIt func(ruleset) bool) func(kernel, []ruleset) (bool, error) {
	return func(k kernel, rulesets []ruleset) (bool, error) {
		if !slices.ContainsFunc(rulesets, needsIt) {
			return k.apply(rulesets)
		}
		conn := k.connect()
		table := conn.AddTable(rulesets[0].table())
		chain := conn.AddChain(&nftables.Chain{Name: "any", Table: table})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: step{&expr.Match{Name: "missing", Info: &xt.Unknown{0, 0, 0, 0}}}})
		return true, conn.Flush()
	}
}

// servePeerAddress listens on port 8080, and tells each client the address that it sees.
func servePeerAddress(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", ":8080")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, conn.RemoteAddr().(*net.TCPAddr).IP.String())
			_ = conn.Close()
		}
	}()
	return listener
}

func visit(client *testnet.Peer, family int) (seenAs string, err error) {
	err = client.Do(func() error {
		conn, err := net.Dial("tcp", netip.AddrPortFrom(client.Near[family], 8080).String())
		if err != nil {
			return err
		}
		defer conn.Close()
		said, err := io.ReadAll(conn)
		seenAs = string(said)
		return err
	})
	return seenAs, err
}

func TestInstallMakesDoWithWhatTheKernelHas(t *testing.T) {
	for name, c := range map[string]struct {
		needsIt func(ruleset) bool
		lacks   string
		relayed uint64
	}{
		"no nft_socket":       {func(r ruleset) bool { return !r.xtables }, "", 2},
		"no timeout policies": {func(r ruleset) bool { return r.timeouts }, "CONFIG_NF_CONNTRACK_TIMEOUT", 2},
		"no IPv6":             {func(r ruleset) bool { return r.family == ipv6 }, "IPv6", 1},
	} {
		t.Run(name, func(t *testing.T) {
			if !testnet.EnterAsRoot(t) {
				return
			}
			client, app := testnet.Join(t), servePeerAddress(t)
			for _, changed := range []bool{true, false} {
				result, err := install(nil, []int{8080}, kernelWithout(c.needsIt))
				require.NoError(t, err)
				assert.Equal(t, changed, result.Changed)
				if c.lacks == "" {
					assert.Empty(t, result.Lacks)
				} else if assert.Len(t, result.Lacks, 1) {
					assert.Contains(t, result.Lacks[0], c.lacks)
				}
			}
			visitBoth := func() {
				for family, address := range client.Far {
					seenAs, err := visit(client, family)
					require.NoError(t, err)
					assert.Equal(t, address.String(), seenAs)
				}
			}
			visitBoth()

			relay, err := proxy.New(proxy.Config{Capture: []int{8080}})
			require.NoError(t, err)
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { relay.Run(ctx) })
			defer running.Wait()
			defer stop()
			visitBoth()
			require.NoError(t, app.Close())
			_, err = visit(client, 0)
			require.ErrorContains(t, err, "connection refused")
			assert.Equal(t, c.relayed, relay.Stats().Accepted)
		})
	}
}

func TestInstallChangesNothingOnAKernelThatLacksTooMuch(t *testing.T) {
	if !testnet.EnterAsRoot(t) {
		return
	}
	_, err := install(nil, []int{8080}, kernelWithout(func(ruleset) bool { return true }))
	require.ErrorContains(t, err, "nft_socket")
	tables, err := kernel{}.connect().ListTables()
	require.NoError(t, err)
	assert.Empty(t, tables)
}

func TestInstallReachesAnotherNamespaceAndInPlaceKnowsItsPorts(t *testing.T) {
	if !testnet.EnterAsRoot(t) {
		return
	}
	pod := testnet.Join(t)
	var most []int
	for port := range 32 {
		most = append(most, 8000+port)
	}
	_, err := Install(pod.Namespace, most)
	require.NoError(t, err)
	inPod := func(ports ...int) (inPlace bool) {
		require.NoError(t, pod.Do(func() (err error) {
			inPlace, err = InPlace(ports)
			return err
		}))
		return inPlace
	}
	assert.True(t, inPod(most...))
	assert.False(t, inPod(8001, 8000), "another order")
	here, err := InPlace(most)
	require.NoError(t, err)
	assert.False(t, here, "the caller's own namespace")

	removed, err := Remove(pod.Namespace)
	require.NoError(t, err)
	assert.True(t, removed)
	assert.False(t, inPod(most...))
}
