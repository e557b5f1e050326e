package supervise

import (
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnExitIsAnnouncedWithNoPolling(t *testing.T) {
	app := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, app.Start())
	h, err := openHandle(app.Process.Pid)
	require.NoError(t, err)
	var announced atomic.Bool
	h.afterExit(t.Context(), func() { announced.Store(true) })
	h.close()
	assert.Never(t, announced.Load, 100*time.Millisecond, time.Millisecond)
	require.NoError(t, app.Process.Kill())
	assert.Eventually(t, announced.Load, waitLimit, time.Millisecond)
	assert.Error(t, app.Wait())
}
