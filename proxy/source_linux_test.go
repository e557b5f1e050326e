package proxy_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/proxy"
)

const podV4, podV6, localV4, localV6, meshV4 = "192.0.2.7", "2001:db8::7", "127.0.0.1", "::1", "127.0.0.6"

// servePeers answers each request with the address that it came from.
func servePeers(t *testing.T, network, address string) {
	listener, err := net.Listen(network, address)
	require.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, netip.MustParseAddrPort(r.RemoteAddr).Addr().String())
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

func relayFrom(t *testing.T, source proxy.Source, upstream string) *observer.ObservedLogs {
	core, logs := observer.New(zap.InfoLevel)
	relay, err := proxy.New(proxy.Config{Routes: []proxy.Route{{Listen: ":8080", Upstream: upstream}}, Source: source, Log: zap.New(core)})
	require.NoError(t, err)
	ended := make(chan struct{})
	go func() { relay.Run(t.Context()); close(ended) }()
	t.Cleanup(func() { <-ended })
	require.Eventually(t, func() bool { return relay.Load().Open }, time.Minute, time.Millisecond)
	return logs
}

// seenAs sends a request from an address, and returns the one that the app saw.
func seenAs(t *testing.T, client string) string {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(client)}}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dialer.DialContext(ctx, network, net.JoinHostPort(client, "8080"))
	}}
	response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get("http://app/")
	require.NoError(t, err)
	defer response.Body.Close()
	peer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(peer)
}

func enterPod(t *testing.T, addresses ...string) bool {
	t.Parallel()
	var commands []string
	for _, address := range addresses {
		commands = append(commands, "address add "+address+" dev lo nodad")
	}
	return testnet.Enter(t, commands...)
}

func TestSource_WhatTheAppSees(t *testing.T) {
	type seen = map[string]string
	v4, v6, both := []string{podV4}, []string{podV6}, []string{podV4, podV6}
	for name, c := range map[string]struct {
		source        proxy.Source
		pod           []string
		app, upstream string
		want          seen
	}{
		"IPv4":             {proxy.ByClient, v4, ":8081", ":8081", seen{podV4: podV4, localV4: localV4, localV6: localV4, meshV4: meshV4}},
		"IPv6":             {proxy.ByClient, v6, ":8081", ":8081", seen{podV6: podV6, localV4: localV4}},
		"dual-stack":       {proxy.ByClient, both, ":8081", ":8081", seen{podV4: podV4, podV6: podV4, localV4: localV4}},
		"app-on-127.0.0.1": {proxy.ByClient, v4, "127.0.0.1:8081", ":8081", seen{podV4: podV4, localV4: localV4}},
		"app-on-::1":       {proxy.ByClient, both, "[::1]:8081", ":8081", seen{podV4: podV6, meshV4: podV6, localV4: localV6}},
		"app-on-the-pod":   {proxy.ByClient, v4, podV4 + ":8081", ":8081", seen{podV4: podV4, localV4: podV4}},
		"localhost":        {proxy.ByClient, v4, ":8081", "localhost:8081", seen{podV4: podV4}},
		"0.0.0.0":          {proxy.ByClient, v4, ":8081", "0.0.0.0:8081", seen{podV4: podV4, localV4: localV4}},
		"link-local":       {proxy.ByClient, []string{"169.254.8.1"}, ":8081", ":8081", seen{"169.254.8.1": "169.254.8.1", localV4: localV4}},
		"loopback":         {proxy.FromLoopback, v4, ":8081", ":8081", seen{podV4: localV4, meshV4: localV4}},
		"pod":              {proxy.FromPod, v4, ":8081", ":8081", seen{podV4: podV4, localV4: podV4, meshV4: podV4}},
	} {
		t.Run(name, func(t *testing.T) {
			if !enterPod(t, c.pod...) {
				return
			}
			servePeers(t, "tcp", c.app)
			logs := relayFrom(t, c.source, c.upstream)
			for client, want := range c.want {
				assert.Equal(t, want, seenAs(t, client), "a client on %s", client)
			}
			assert.Empty(t, logs.FilterLevelExact(zap.WarnLevel).All())
		})
	}
}

func TestSource_AnAppOfTheOtherFamilyIsServedFromLoopbackOnlyUntilItOpensASecondSocket(t *testing.T) {
	for name, source := range map[string]proxy.Source{"auto": proxy.ByClient, "pod": proxy.FromPod} {
		t.Run(name, func(t *testing.T) {
			if !enterPod(t, podV4) {
				return
			}
			servePeers(t, "tcp6", "[::]:8081")
			began := time.Now()
			logs := relayFrom(t, source, ":8081")
			assert.Equal(t, localV6, seenAs(t, podV4))
			assert.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond, "the client waits for a second socket first")
			logged := func(message string, times int) {
				require.Eventually(t, func() bool { return logs.FilterMessageSnippet(message).Len() == times }, time.Minute, time.Millisecond)
			}
			logged("sees every client as loopback", 1)
			servePeers(t, "tcp4", "0.0.0.0:8081")
			logged("relaying", 2)
			assert.Equal(t, podV4, seenAs(t, podV4))
		})
	}
}
