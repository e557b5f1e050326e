package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func parsed(t *testing.T, args ...string) *config.Config {
	t.Helper()
	c := config.New(true)
	for _, arg := range args {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		require.NoError(t, c.Lookup(name).Set(value))
	}
	return c
}

func noVariables(string) string { return "" }

func TestArgumentsAndVariablesAreWrittenBackAsArguments(t *testing.T) {
	c := parsed(t, "--grace=45", "--hook-token=t")
	unknown, err := c.ReadEnvironment([]string{"SHUTDOWNPROXY_GRACE=1", "SHUTDOWNPROXY_ROUTE=1=2\n3=4/tcp\n", "SHUTDOWNPROXY_QUIET= ", "SHUTDOWNPROXY_X=1"})
	require.NoError(t, err)
	assert.Equal(t, []string{"SHUTDOWNPROXY_X"}, unknown)
	assert.Equal(t, []string{"--grace=45", "--hook-token=t", "--route=1=2", "--route=3=4/tcp"}, c.Args())

	first, faults := c.Resolve(noVariables)
	require.Empty(t, faults)
	second, _ := parsed(t, c.Args()...).Resolve(noVariables)
	assert.Equal(t, first.Ports, second.Ports)
	assert.Equal(t, first.Budget, second.Budget)
}

func TestEveryContradictionNamesItsFlags(t *testing.T) {
	_, faults := parsed(t, "--admin=8080", "--watchdog=true").Resolve(noVariables)
	require.Len(t, faults, 3)
	var collision *config.Collision
	require.ErrorAs(t, faults[0], &collision)
	assert.Equal(t, []string{"listen", "admin"}, faults[0].Flags)
	assert.Equal(t, []string{"watchdog", "liveness"}, faults[1].Flags)
	assert.ErrorIs(t, faults[2], config.ErrNoToken)
}

func TestAWatchAloneRelaysNothingAndStillWaitsForRouting(t *testing.T) {
	c := config.New(false)
	require.NoError(t, c.Lookup("watch").Set("8080,9000, 8080"))
	plan, faults := c.Resolve(func(name string) string { return map[string]string{"PORT": "8080"}[name] })
	require.Empty(t, faults)
	assert.Equal(t, []int{8080, 9000}, plan.Watch)
	assert.Empty(t, plan.Ports)
	assert.Positive(t, plan.Budget.MinWait)

	plan, faults = parsed(t, "--hook-token=t", "--watch=9000", "--listen=80").Resolve(noVariables)
	require.Empty(t, faults)
	assert.Len(t, plan.Ports, 1)
}

func TestAWatchedPortMustBeTheAppsAlone(t *testing.T) {
	for flags, want := range map[string]string{
		"--watch=9740":                              "is the admin port",
		"--watch=80 --listen=80":                    "is relayed too",
		"--watch=8081 --listen=80":                  "is relayed too",
		"--watch=2 --route=1=2":                     "is relayed too",
		"--watch=80 --envoy-admin=http://localhost": "remove --watch",
	} {
		_, faults := parsed(t, strings.Fields("--hook-token=t "+flags)...).Resolve(noVariables)
		require.Len(t, faults, 1, flags)
		require.ErrorContains(t, faults[0], want)
	}
	for _, text := range []string{"", "0", "65536", "http", "localhost:80", "80,x"} {
		assert.ErrorContains(t, config.New(true).Lookup("watch").Set(text), "not a port", text)
	}
}
