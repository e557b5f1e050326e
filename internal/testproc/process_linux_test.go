package testproc_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func TestWhatAProcessLeavesBehindIsNamedAndKilled(t *testing.T) {
	process := testproc.Start(t, exec.Command("sh", "-c", "sleep 60 & exit 3"))
	assert.Equal(t, 3, process.Wait())
	assert.Len(t, process.Leftovers(), 1)
	for _, member := range process.Members() {
		assert.True(t, member.Zombie)
	}
}

func TestAWaitEndsWithTheProcessAndItsOutputIsKept(t *testing.T) {
	process := testproc.Start(t, exec.Command("sh", "-c", "echo out; echo err >&2"))
	require.ErrorContains(t, process.Until("nothing", func() bool { return false }), "ended during the wait for nothing")
	assert.Equal(t, "out\nerr\n", process.Output())
}
