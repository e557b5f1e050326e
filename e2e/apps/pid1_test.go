package apps_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// startAsPID1 also returns the ID that shutdownproxy has outside its namespace.
func startAsPID1(t *testing.T) (p pod, pid int) {
	unshare := []string{"unshare", "--pid", "--mount-proc", "--kill-child"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	if output, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("cannot make a PID namespace here: %v: %s", err, output)
	}
	p = gunicorn("one worker", "--workers 1").startWrapped(t, local.Config{Launcher: unshare, Flags: []string{"--quiet", "1s"}})
	pid = onlyChild(t, p, p.PID())
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	require.Regexp(t, `(?m)^NSpid:.*\t1$`, string(status))
	return p, pid
}

func members(p pod, matches func(testproc.Member) bool) []testproc.Member {
	return slices.DeleteFunc(p.Members(), func(m testproc.Member) bool { return !matches(m) })
}

func children(p pod, parent int) []testproc.Member {
	return members(p, func(m testproc.Member) bool { return m.Parent == parent })
}

func onlyChild(t *testing.T, p pod, parent int) int {
	found := children(p, parent)
	require.Len(t, found, 1)
	return found[0].PID
}

// The kernel drops any signal that PID 1 has no handler for.
func TestAsPID1ItForwardsOtherSignalsAndDrainsOnTERM(t *testing.T) {
	t.Parallel()
	p, pid := startAsPID1(t)
	master := onlyChild(t, p, pid)
	require.NoError(t, syscall.Kill(pid, syscall.SIGTTIN))
	p.Await("gunicorn to add a worker", func() bool { return len(children(p, master)) == 2 })
	require.NoError(t, syscall.Kill(pid, syscall.SIGTTOU))
	p.Await("gunicorn to remove a worker", func() bool { return len(children(p, master)) == 1 })

	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	p.proxy.AwaitPhase("draining")
	require.NoError(t, once(p.address, http.MethodPost, "/", "late"))
	assert.Zero(t, p.Wait())
	assert.Equal(t, 1, strings.Count(p.Output(), "Handling signal: term"))
	assert.Equal(t, "clean", p.proxy.Report().Outcome)
}

func TestAsPID1ItReapsOrphansWithoutTakingThemForTheApp(t *testing.T) {
	t.Parallel()
	p, pid := startAsPID1(t)
	const count = 10
	for range count {
		require.NoError(t, get(p.address, "/orphan"))
	}
	orphans := func() []testproc.Member {
		return members(p, func(m testproc.Member) bool { return m.Name == "sleep" && m.Parent == pid })
	}
	p.Await("the orphans' adoption", func() bool { return len(orphans()) == count })
	// Deaths this close together share a SIGCHLD. One orphan stays, for the shutdown to deal with.
	for _, orphan := range orphans()[1:] {
		require.NoError(t, syscall.Kill(orphan.PID, syscall.SIGKILL))
	}
	p.Await("the zombies to go", func() bool { return len(orphans()) == 1 })
	assert.Equal(t, "serving", p.proxy.Status().Phase)

	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	assert.Zero(t, p.Wait())
	assert.Equal(t, "clean", p.proxy.Report().Outcome)
}
