package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHostThatWasNotGivenStaysSoUnlessTheSearchCouldFindUs(t *testing.T) {
	for flags, want := range map[string]string{
		"":                          ":8081",
		"--upstream=3000":           ":3000",
		"--upstream=127.0.0.1:3000": "127.0.0.1:3000",
		"--listen=192.0.2.7:8080 --upstream=8080":                  "127.0.0.1:8080",
		"--listen=none --readiness=tcp://:3000":                    ":3000",
		"--listen=none --readiness=tcp://[::1]:3000":               "[::1]:3000",
		"--listen=none --admin=[::1]:3000 --readiness=tcp://:3000": "127.0.0.1:3000",
	} {
		plan, faults := parsed(t, strings.Fields("--hook-token=t "+flags)...).Resolve(noVariables)
		require.Empty(t, faults, flags)
		assert.Equal(t, want, plan.PresenceAddress(), flags)
		assert.Equal(t, "tcp://"+want, plan.ReadinessProbe.String(), flags)
	}
}
