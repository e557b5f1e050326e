package apps_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// server is a third party's program, with an app from testdata.
type server struct {
	name, folder string
	command      []string
	// stopSignal is what the STOPSIGNAL of its usual image has a container runtime send.
	stopSignal syscall.Signal
	// recipe is its heading in docs/platforms.md.
	recipe     string
	keepsAlive bool
	// grace is for start, and is a minute by default.
	grace string
}

// gunicorn binds all interfaces when it finds PORT, so a shell spells the address out.
func gunicorn(name, arguments string) server {
	return server{
		name: name, folder: "gunicorn", recipe: "gunicorn", stopSignal: syscall.SIGTERM,
		command: []string{"sh", "-c", `exec gunicorn --bind "127.0.0.1:$PORT" ` + arguments + " app:app"},
	}
}

func servers() []server {
	threaded := gunicorn("gunicorn with threads", "--threads 8")
	threaded.keepsAlive = true
	return []server{
		gunicorn("gunicorn with sync workers", "--workers 2"),
		threaded,
		{
			name: "nginx", folder: "nginx", command: []string{"nginx", "-p", ".", "-c", "nginx.conf", "-g", "daemon off;"},
			stopSignal: syscall.SIGQUIT, recipe: "nginx", keepsAlive: true,
		},
		{name: "npm start", folder: "node", recipe: "Node", command: []string{"npm", "start"}, stopSignal: syscall.SIGTERM, keepsAlive: true},
	}
}

// pod is a running server.
type pod struct {
	*testproc.Process
	// proxy is nil for a bare server.
	proxy        *local.Proxy
	address, dir string
}

var environment = []string{"npm_config_update_notifier=false", "npm_config_logs_max=0"}

// unpack returns a working directory from which the server listens on address.
func (s server) unpack(t *testing.T, address string) string {
	testproc.Require(t, s.folder, s.command[0])
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", s.folder))))
	if s.folder == "nginx" {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "listen.conf"), []byte("listen "+address+";\n"), 0o644))
	}
	return dir
}

func (s server) startBare(t *testing.T) pod {
	p := pod{address: testport.Address(t)}
	p.dir = s.unpack(t, p.address)
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir, cmd.Env = p.dir, slices.Concat(os.Environ(), environment, []string{"PORT=" + testport.Port(p.address)})
	p.Process = testproc.Start(t, cmd)
	p.Await("an answer", func() bool { return get(p.address, "/healthz") == nil })
	return p
}

// startWrapped fills in the rest of config. Its flags override those of the recipe.
func (s server) startWrapped(t *testing.T, config local.Config) pod {
	config.Upstream = testport.Address(t)
	config.Dir, config.Env = s.unpack(t, config.Upstream), environment
	config.Command, config.Flags = s.command, slices.Concat(recipes(t)[s.recipe].runFlags(), config.Flags)
	proxy := local.Start(t, config)
	proxy.AwaitPhase("serving")
	// A master process accepts connections before its workers have booted.
	proxy.Await("an answer", func() bool { return get(proxy.Upstream, "/healthz") == nil })
	return pod{Process: proxy.Process, proxy: proxy, address: proxy.Listen, dir: config.Dir}
}

// record returns the IDs of the requests that the app says it ran.
func (p pod) record(t *testing.T) []string {
	text, err := os.ReadFile(filepath.Join(p.dir, "record"))
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, err)
	}
	return strings.Fields(string(text))
}
