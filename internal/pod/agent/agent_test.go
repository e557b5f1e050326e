//go:build linux

package agent

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func TestAFailedAdminPortStopsTheAppInGoodOrder(t *testing.T) {
	c := config.New(false)
	c.ListenNone, c.Admin, c.TerminationLog = true, config.Address{Host: config.Loopback}, os.DevNull
	a, err := newAgent(c, "test")
	require.NoError(t, err)
	marker := filepath.Join(t.TempDir(), "app")
	go func() {
		assert.Eventually(t, func() bool { _, err := os.Stat(marker); return err == nil }, time.Minute, 10*time.Millisecond)
		assert.NoError(t, a.adminPort.Close())
	}()
	code, err := a.runChild(t.Context(), []string{"sh", "-c", `trap 'echo stopped >"$0"; exit' TERM; : >"$0"; while :; do sleep 0.1; done`, marker})
	assert.Equal(t, exitFailed, code)
	require.ErrorContains(t, err, "the admin port failed")
	said, err := os.ReadFile(marker)
	require.NoError(t, err)
	assert.Equal(t, "stopped\n", string(said))
}
