package config_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func TestDurationsAreGosOrBareSeconds(t *testing.T) {
	for text, want := range map[string]time.Duration{"30": 30 * time.Second, "0": 0, "0.5": 500 * time.Millisecond, "1m30s\n": 90 * time.Second} {
		got, err := config.Duration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "-1", "-1s", "5 s", "1e3", "NaN", "1,5", "99999999999999999999"} {
		_, err := config.Duration(text)
		assert.Error(t, err, text)
	}
}

func TestSignalsHaveFourSpellings(t *testing.T) {
	for _, text := range []string{"TERM", "SIGTERM", "term", "15"} {
		got, err := config.Signal(text)
		require.NoError(t, err)
		assert.Equal(t, syscall.SIGTERM, got)
	}
	for _, text := range []string{"", "SIG", "0", "-9", "65", "HALT"} {
		_, err := config.Signal(text)
		assert.Error(t, err, text)
	}
}

func TestRoutesTakeBarePortsAndIPv6(t *testing.T) {
	for text, want := range map[string]config.Route{
		"9090=9091":            {Listen: config.Address{Port: 9090}, Upstream: config.Address{Port: 9091}},
		"[::]:25=[::1]:26/tcp": {Listen: config.Address{Host: "::", Port: 25}, Upstream: config.Address{Host: "::1", Port: 26}, TCP: true},
		":80=localhost:8080":   {Listen: config.Address{Port: 80}, Upstream: config.Address{Host: "localhost", Port: 8080}},
	} {
		got, err := config.ParseRoute(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"9090", "9090=", "0=1", "1=65536", "1=2/udp", "::1:80=81", "80=http://a:81", "http=81"} {
		_, err := config.ParseRoute(text)
		assert.Error(t, err, text)
	}
}

func TestAddressesOverlapWhenTheyCanNameOneSocket(t *testing.T) {
	for hosts, want := range map[[2]string]bool{
		{"", "127.0.0.1"}: true, {"0.0.0.0", "localhost"}: true, {"localhost", "127.0.0.1"}: true, {"::", "::1"}: true,
		{"127.0.0.2", "127.0.0.1"}: false, {"", "192.0.2.1"}: false, {"", "elsewhere"}: false,
	} {
		a, b := config.Address{Host: hosts[0], Port: 80}, config.Address{Host: hosts[1], Port: 80}
		assert.Equal(t, want, a.Overlaps(b), hosts)
		assert.Equal(t, want, b.Overlaps(a), hosts)
		b.Port++
		assert.False(t, a.Overlaps(b))
	}
}
