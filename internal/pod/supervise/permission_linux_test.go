package supervise

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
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

// withoutCapKill runs the test again as a root that has dropped CAP_KILL, and returns true there.
func withoutCapKill(t *testing.T) bool {
	const inside = "WITHOUT_CAP_KILL"
	if os.Getenv(inside) != "" {
		return true
	}
	if exec.Command("unshare", "--mount", "setpriv", "--bounding-set", "-kill", "--reuid", "65534", "true").Run() != nil {
		t.Skip("needs root, setpriv and unshare")
	}
	again := exec.Command("setpriv", "--bounding-set", "-kill", "--inh-caps", "-kill", os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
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
	core, logs := observer.New(zap.InfoLevel)
	name := "app-" + strconv.Itoa(os.Getpid())
	container := NewAppContainer(t.Context(), AppContainerConfig{Name: name, Log: zap.New(core), OnChange: func() {}, Phase: func() drain.Phase { return drain.Serving }})
	go container.Run(t.Context())
	// As a lifecycle does.
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(userPoll) {
			container.State()
		}
	}()
	require.Eventually(t, func() bool { return logs.FilterMessageSnippet("in sight").Len() > 0 }, waitLimit, time.Millisecond)

	// A mount like the kubelet's makes it a container. That gets its name only once mount has gone, which could be taken for the app.
	containers := filepath.Join(t.TempDir(), "containers")
	run := filepath.Join(containers, "unnamed", "1")
	require.NoError(t, os.MkdirAll(run, 0o700))
	app := exec.Command("unshare", append([]string{"--mount", "sh", "-c", `mount --bind "$0" "$0" && echo && exec "$@"`, run}, strings.Fields(asNobody)...)...)
	app.Stdin, app.SysProcAttr = os.Stdin, &syscall.SysProcAttr{Setsid: true}
	mounted, err := app.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, app.Start())
	_, err = mounted.Read(make([]byte, 1))
	require.NoError(t, err)
	require.NoError(t, os.Rename(filepath.Dir(run), filepath.Join(containers, name)))
	requireDenied(t, container, logs, false, "run this sidecar as the app's user")
}
