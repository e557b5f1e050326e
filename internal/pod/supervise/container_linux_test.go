package supervise

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// Children are also tested through the whole program in cmd/shutdownproxy, and containers on a real kubelet in e2e/kubernetes.

const asChrootedApp = "as-chrooted-app"

// TestMain can also play an app. That listens on a port, and calls chroot at SIGUSR1.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == asChrootedApp {
		asked := make(chan os.Signal, 1)
		signal.Notify(asked, syscall.SIGUSR1)
		listener, err := net.Listen("tcp", ":"+os.Args[2])
		if err != nil {
			panic(err)
		}
		defer listener.Close()
		fmt.Println()
		<-asked
		if err := syscall.Chroot("/usr/bin"); err != nil {
			panic(err)
		}
		time.Sleep(time.Hour)
	}
	m.Run()
}

// pod has mounts like the kubelet's, on a filesystem of its own. The test's process is its sidecar.
type pod struct {
	t      *testing.T
	folder string
}

func newPod(t *testing.T, folder string) pod {
	require.NoError(t, syscall.Mount("none", "/mnt", "tmpfs", 0, ""))
	p := pod{t, filepath.Join("/mnt", folder)}
	own := filepath.Join(p.folder, "containers/shutdownproxy/0")
	require.NoError(t, os.MkdirAll(own, 0o700))
	require.NoError(t, os.Mkdir("/mnt/own", 0o700))
	require.NoError(t, syscall.Mount(own, "/mnt/own", "", syscall.MS_BIND, ""))
	return p
}

type started struct {
	*exec.Cmd
	output io.Reader
}

func (p pod) start(name, id string, command ...string) started {
	// The container gets its name only once mount has gone, which could be taken for the app.
	log := filepath.Join(p.folder, "containers/unnamed", id)
	require.NoError(p.t, os.MkdirAll(log, 0o700))
	const script = `umount /mnt/own && mount --bind "$0" /mnt/own && echo && exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, log}, command...)...)
	cmd.Stdin = os.Stdin
	output, err := cmd.StdoutPipe()
	require.NoError(p.t, err)
	require.NoError(p.t, cmd.Start())
	_, err = output.Read(make([]byte, 1))
	require.NoError(p.t, err)
	require.NoError(p.t, os.MkdirAll(filepath.Join(p.folder, "containers", name), 0o700))
	require.NoError(p.t, os.Rename(log, filepath.Join(p.folder, "containers", name, id)))
	return started{cmd, output}
}

func (p pod) startServer(name, id string, port int) started {
	server := p.start(name, id, os.Args[0], asChrootedApp, strconv.Itoa(port))
	_, err := server.output.Read(make([]byte, 1))
	require.NoError(p.t, err)
	return server
}

func (p pod) chroot(server started) started {
	require.NoError(p.t, server.Process.Signal(syscall.SIGUSR1))
	require.Eventually(p.t, func() bool { return identityOf(server.Process.Pid).chrooted() }, waitLimit, time.Millisecond)
	require.Empty(p.t, identityOf(server.Process.Pid).runs)
	return server
}

func (p pod) supervise(name string, port uint16) (*AppContainer, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	ctx := p.t.Context()
	app := NewAppContainer(ctx, AppContainerConfig{Name: name, Port: port, Log: zap.New(core), OnChange: func() {}, Phase: func() drain.Phase { return drain.Serving }})
	go app.Run(ctx)
	// A lifecycle does the same.
	go func() {
		for ; ctx.Err() == nil; time.Sleep(fastPoll) {
			app.State()
		}
	}()
	return app, logs
}

// requireKills waits until the app's container has been found, kills it, and checks who died.
func requireKills(t *testing.T, app *AppContainer, victim started, spared ...started) {
	require.Eventually(t, func() (found bool) {
		app.withCurrent(func(c *container) { found = c.first.PID == victim.Process.Pid })
		return found
	}, waitLimit, time.Millisecond)
	_, measured := app.Activity()
	assert.True(t, measured)
	app.Kill()
	require.EqualError(t, victim.Wait(), "signal: killed")
	for _, each := range spared {
		require.NoError(t, each.Process.Signal(syscall.SIGTERM))
		require.EqualError(t, each.Wait(), "signal: terminated")
	}
}

func TestAppContainer_SparesAnotherPodWhenThePodsFolderIsAFilesystem(t *testing.T) {
	if !isolated(t) {
		return
	}
	p := newPod(t, ourUID)
	stranger := pod{t, "/mnt" + otherUID}.start("app", "1", "cat")
	app, _ := p.supervise("app", 0)
	requireKills(t, app, p.start("app", "2", "cat"), stranger)
}

func TestAppContainer_KillsAnAppThatCallsChrootOnceFound(t *testing.T) {
	if !isolated(t) {
		return
	}
	p := newPod(t, ourUID)
	other, server := p.chroot(p.startServer("other", "1", 9000)), p.startServer("app", "2", 8080)
	app, _ := p.supervise("app", 0)
	requireKills(t, app, p.chroot(server), other)
}

func TestAppContainer_FindsAChrootedAppByItsPort(t *testing.T) {
	if !isolated(t) {
		return
	}
	p := newPod(t, ourUID)
	other, server := p.chroot(p.startServer("other", "1", 9000)), p.chroot(p.startServer("app", "2", 8080))
	app, _ := p.supervise("app", 8080)
	requireKills(t, app, server, other)
	require.Eventually(t, func() bool { return app.State().Presence == drain.Exited }, waitLimit, time.Millisecond)
	requireKills(t, app, p.chroot(p.startServer("app", "3", 8080)))
}

func TestAppContainer_PrefersTheNamedContainerToAChrootedOneOnItsPort(t *testing.T) {
	if !isolated(t) {
		return
	}
	p := newPod(t, ourUID)
	front := p.chroot(p.startServer("front", "1", 8080))
	app, _ := p.supervise("app", 8080)
	requireKills(t, app, p.start("app", "2", "cat"))
	assert.Never(t, func() bool { return app.State().Killable }, slowPoll/2, fastPoll, "the front is not the app's next run")
	requireKills(t, app, p.start("app", "3", "cat"), front)
}

func TestChild_SparesAStrangerThatHasTakenAGrandchildsPID(t *testing.T) {
	for want, startedEarlier := range map[string]uint64{"signal: killed": 0, "signal: terminated": 1} {
		sleeper := exec.CommandContext(t.Context(), "sleep", "600")
		require.NoError(t, sleeper.Start())
		all, _ := listProcesses()
		listed := all[slices.IndexFunc(all, func(p process) bool { return p.PID == sleeper.Process.Pid })]
		// This is how an earlier grandchild with the same PID would have been listed.
		listed.stat.PPID, listed.stat.Starttime = -1, listed.stat.Starttime-startedEarlier
		new(Child).signalDescendant(listed, syscall.SIGKILL)
		require.NoError(t, sleeper.Process.Signal(syscall.SIGTERM))
		require.EqualError(t, sleeper.Wait(), want)
	}
}
