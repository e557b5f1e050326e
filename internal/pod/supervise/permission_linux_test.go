package supervise

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

const (
	waitLimit = 20 * time.Second
	// It cannot be killed, so it ends with its stdin.
	asNobody = "setpriv --reuid 65534 cat"
)

func withoutCapKill(t *testing.T) bool {
	return isolated(t, "setpriv", "--bounding-set", "-kill", "--inh-caps", "-kill")
}

// isolated runs the test again as root, under a wrapper, with mounts, PIDs and a network of its own. It returns true there.
func isolated(t *testing.T, wrapper ...string) bool {
	t.Parallel()
	const inside = "ISOLATED"
	if os.Getenv(inside) != "" {
		return true
	}
	if exec.Command("unshare", "--mount", "setpriv", "--bounding-set", "-kill", "--reuid", "65534", "true").Run() != nil {
		t.Skip("needs root, setpriv and unshare")
	}
	// The shell is PID 1, as a pod's pause container is.
	unshare := []string{"--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", `"$@"; exit`, "-"}
	again := exec.Command("unshare", slices.Concat(unshare, wrapper, []string{os.Args[0], "-test.v", "-test.run", "^" + t.Name() + "$"})...)
	again.Env, again.WaitDelay = append(os.Environ(), inside+"=1"), time.Second/10
	_, err := again.StdinPipe()
	require.NoError(t, err)
	output, _ := again.CombinedOutput()
	require.Contains(t, string(output), "--- PASS: "+t.Name(), "%s", output)
	return false
}

func requireDenied(t *testing.T, app drain.App, logs *observer.ObservedLogs, killable bool, fix string) {
	errors := func() []observer.LoggedEntry { return logs.FilterLevelExact(zap.ErrorLevel).All() }
	require.Eventually(t, func() bool { return len(errors()) > 0 }, waitLimit, time.Millisecond, "before any signal is due")
	assert.Equal(t, drain.AppState{Presence: drain.Running, Killable: killable}, app.State())
	app.Stop()
	app.Kill()
	require.Len(t, errors(), 1)
	assert.Contains(t, errors()[0].Message, "it runs as user 65534, and shutdownproxy as user 0 without CAP_KILL")
	assert.Contains(t, errors()[0].Message, fix)
}

func TestAChildThatCannotBeSignalledIsNamedEarly(t *testing.T) {
	for name, script := range map[string]string{"itself": "exec " + asNobody, "descendant": asNobody + "; true"} {
		t.Run(name, func(t *testing.T) {
			if !withoutCapKill(t) {
				return
			}
			core, logs := observer.New(zap.InfoLevel)
			child, err := StartChild([]string{"sh", "-c", script}, os.Environ(), Signals{}, zap.New(core))
			require.NoError(t, err)
			go child.WatchPermission(t.Context())
			requireDenied(t, child, logs, name == "descendant", "add KILL")
		})
	}
}

func TestAnAppContainerThatCannotBeSignalledIsNamedEvenIfItCameLate(t *testing.T) {
	if !withoutCapKill(t) {
		return
	}
	p := newPod(t, "pods/0a1b")
	app, logs := p.supervise("app", 0)
	require.Eventually(t, func() bool { return logs.FilterMessageSnippet("in sight").Len() > 0 }, waitLimit, time.Millisecond)
	p.start("app", "1", strings.Fields(asNobody)...)
	requireDenied(t, app, logs, false, "run this sidecar as the app's user")
}
