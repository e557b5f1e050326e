package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func TestHold_IsReadAsItWasWritten(t *testing.T) {
	for _, want := range []config.Hold{{Container: "web"}, {Container: "a-1", Sleep: time.Hour, Gap: 5 * time.Second}} {
		path, query, _ := strings.Cut(want.Target(), "?")
		got, err := config.ParseHold(query)
		require.NoError(t, err)
		assert.Equal(t, config.HoldPath, path)
		assert.Equal(t, want, got)
	}
}

func TestHold_KeepsWhatIsValidOfABadQuery(t *testing.T) {
	for query, cause := range map[string]string{"sleep=5&gap=soon": "its gap: not a duration", "sleep=5&container=%1b": "its container", "sleep=5&%": "its query"} {
		got, err := config.ParseHold(query)
		require.ErrorContains(t, err, cause)
		assert.Equal(t, config.Hold{Sleep: 5 * time.Second}, got)
	}
}
