//go:build linux

package main

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func TestBadInputGetsOneLineWithCauseAndFixAndStartsNothing(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	inUse := taken.Addr().String()

	for _, c := range []struct{ command, flags, variable, want string }{
		{"run", "--min-wiat 5", "", `unknown flag "min-wiat"; did you mean --min-wait?`},
		{"run", "--hook-token=secret", "", `unknown flag "hook-token"; shutdownproxy run --help`},
		{"run", "--grace soon", "", `--grace "soon": not a duration; write it as 30`},
		{"run", "", "SHUTDOWNPROXY_GRACE=1\n2", `SHUTDOWNPROXY_GRACE "1\n2": not a duration`},
		{"run", "", "SHUTDOWNPROXY_WATCHDOG=yes", "give true or false"},
		{"run", "--grace 10 --min-wait 20", "", "(grace 10s - margin 1s - stop timeout 2.25s); lower it, or in an injected pod, set a longer --max-wait"},
		{"run", "--listen " + inUse, "", "address already in use; stop what is using that port, or change --listen"},
		{"run", "--admin " + inUse, "", "address already in use; stop what is using that port, or change --admin"},
		{"run", "--listen 8080 --upstream localhost:8080", "", "--listen :8080 and --upstream localhost:8080 are the same port"},
		{"run", "--listen 8080 --admin 8080", "", "--listen :8080 and --admin :8080 are the same port"},
		{"run", "--listen 8080 --route 9000=8080", "", "would connect to itself"},
		{"run", "--listen 8080 --liveness http://localhost:8080/?secret", "", "point it at the app's port"},
		{"run", "--listen none --liveness /healthz", "", "--liveness: a path needs an upstream"},
		{"run", "--notify secret", "", "--notify: not an HTTP URL"},
		{"run", "--probe-header secret", "", "write it as 'Name: value'"},
		{"run", "--protocol udp", "", "give auto or tcp"},
		{"run", "--stop-signal CHLD", "", "cannot stop an app"},
		{"run", "--forwarded-for true", "", "write a switch as --NAME or --NAME=true"},
		{"run", "--watchdog", "", "set --liveness"},
		{"run", "--envoy-admin http://127.0.0.1:9901", "", "remove --listen"},
		{"sidecar", "", "", "set --hook-token to a random string"},
		{"sidecar", "--hook-token x --watchdog --liveness /", "", "set --app-container"},
		{"sidecra", "", "", "did you mean sidecar?"},
	} {
		marker := filepath.Join(t.TempDir(), "started")
		var child []string
		if c.command == "run" {
			child = []string{"touch", marker}
		}
		s := prepare(t, c.command, c.flags, child...)
		s.Env = append(s.Env, c.variable)
		assert.Equal(t, 2, s.Start().Wait(), c.flags)
		assert.Contains(t, s.Output(), c.want)
		assert.Equal(t, 1, s.Count("\n"), s.Output())
		assert.Zero(t, s.Count("secret"))
		assert.NoFileExists(t, marker)
	}
}

func TestACommandThatCannotRunGivesAShellsExitCode(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(folder+"/text", []byte("hello"), 0o644))
	require.NoError(t, os.Symlink("/etc", folder+"/folder"))
	for _, c := range []struct {
		command []string
		code    int
		want    string
	}{
		{nil, 2, "no command to run; put it after --"},
		{[]string{"npm start"}, 127, "give its arguments as separate words"},
		{[]string{folder + "/absent"}, 127, "not found"},
		{[]string{folder + "/text"}, 126, "execute permission"},
		{[]string{folder + "/folder"}, 126, "is a directory"},
	} {
		s := prepare(t, "run", "", c.command...)
		assert.Equal(t, c.code, s.Start().Wait())
		assert.Contains(t, s.Output(), c.want)
		assert.Equal(t, 1, s.Count("\n"))
	}
}

func TestVariablesYieldToFlagsAndThoseOfAServiceAreIgnored(t *testing.T) {
	t.Parallel()
	s := prepare(t, "run", "--min-wait 0", app()...)
	s.Env = append(s.Env, "SHUTDOWNPROXY_LISTEN=", "PORT="+s.listen, "SHUTDOWNPROXY_MIN_WAIT=9", "SHUTDOWNPROXY_GRACE=45", "SHUTDOWNPROXY_QUIET=0",
		"SHUTDOWNPROXY_PORT=tcp://10.0.0.1:80", "SHUTDOWNPROXY_ADMIN_SERVICE_HOST=10.0.0.1", "SHUTDOWNPROXY_PORT_80_TCP_ADDR=10.0.0.1", "SHUTDOWNPROXY_GRAEC=1")
	s.serving()
	assert.Positive(t, s.Count(`"grace":"45s","grace_assumed":false,"min_wait":"0s"`))
	assert.Positive(t, s.Count(`"variables":["SHUTDOWNPROXY_GRAEC"]`))
	_, statusURL := testproc.Fetch(http.MethodGet, s.listen, "/environment?name=SHUTDOWNPROXY_STATUS_URL")
	assert.Equal(t, "http://"+s.admin+"/status", statusURL)
	assert.Equal(t, http.StatusNotFound, code(http.MethodGet, s.admin, "/prestop/app"), "run has no hooks")
	s.terminate()
	assert.Zero(t, s.Wait())
}

func TestAWorkerIsNotifiedOnceAndASlowAnswerDelaysNothing(t *testing.T) {
	t.Parallel()
	notices := make(chan drain.Status, 9)
	consumer := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var status drain.Status
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&status))
		notices <- status
		<-r.Context().Done()
	}))
	defer consumer.Close()
	s := run(t, "--listen none --min-wait 2 --notify "+consumer.URL+"/?key=secret", app()...)
	pidOf(s.Process, "app")
	s.terminate()
	notice := <-notices
	s.terminate()
	assert.Equal(t, drain.Draining, notice.Phase)
	assert.NotNil(t, notice.Deadline)
	assert.Less(t, s.report().DrainSeconds, 5.0, "the notification's own timeout")
	assert.Empty(t, notices)
	assert.Zero(t, s.Count("secret"))
}

func TestTheReportFollowsTheAppsOwnTerminationMessage(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "termination-log")
	require.NoError(t, os.WriteFile(path, []byte("the app's own"), 0o644))
	s := run(t, "--grace 30 --stop-timeout 27 --min-wait 1 --termination-log "+path, app()...)
	cut := s.slowRequest("1h&token=secret")
	s.terminate()
	assert.Zero(t, <-cut)
	assert.Equal(t, drain.OutcomeCut, s.report().Outcome)
	message, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(message), "the app's own\nshutdown report: cut"), string(message))
	assert.Contains(t, string(message), `cut: "POST /slow" after`)
	assert.NotContains(t, string(message)+s.Output(), "secret")
}

func TestCopyPutsARunnableProgramInPlaceAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	for _, destination := range []string{folder, folder + "/shutdownproxy"} {
		assert.Zero(t, newProcess(t, os.Args[0], asProgram, "copy", destination).Start().Wait())
	}
	copied := newProcess(t, folder+"/shutdownproxy", asProgram, "version").Start()
	assert.Zero(t, copied.Wait())
	assert.Regexp(t, `^shutdownproxy \S+ \(go`, copied.Output())
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, entries, 1)

	failed := newProcess(t, os.Args[0], asProgram, "copy", folder+"/absent/").Start()
	assert.Equal(t, 1, failed.Wait())
	assert.Contains(t, failed.Output(), "give a path in a writable volume")
}

func TestAWrapperCanLeavePortAndACrashsMessageAlone(t *testing.T) {
	t.Parallel()
	for script, written := range map[string]bool{`test "$PORT" = 3000 && exit 7`: false, "true": true} {
		path := filepath.Join(t.TempDir(), "termination-log")
		require.NoError(t, os.WriteFile(path, nil, 0o644))
		s := prepare(t, "run", "--keep-port --fallback-to-logs --termination-log "+path, "sh", "-c", script)
		s.Env = append(s.Env, "PORT=3000")
		assert.Equal(t, map[bool]int{false: 7}[written], s.Start().Wait())
		message, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, written, len(message) > 0)
	}
}
