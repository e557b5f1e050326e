package rehearse_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func TestPythonsServerLosesBareAndNotRelayedAndASleepIsEnough(t *testing.T) {
	t.Parallel()
	// This would stop `run` from starting, if it were passed on.
	o := rehearse(t, []string{"SHUTDOWNPROXY_GRACE=nonsense"}, append([]string{"--"}, python...)...)
	require.Zero(t, o.code)
	assert.Regexp(t, `(?m)^  bare +\d+ +[1-9]\d* .* refused`, o.stdout)
	for _, form := range []string{"sleep", "watch", "relay"} {
		assert.Regexp(t, `(?m)^  `+form+` +[1-9]\d* +0 `, o.stdout)
	}
	assert.Regexp(t, `(?m)^  bare +━.*x.*·$`, o.stdout)
	assert.Contains(t, o.stdout, "A sleep is enough")
	assert.NotContains(t, o.stdout+o.stderr, "\x1b")
}

func TestAnAppsOwnFaultIsNamedWithTheEndOfItsOutput(t *testing.T) {
	t.Parallel()
	node := func(handler string) []string {
		return []string{"node", "-e", `let n = 0; console.log("last words"); require("http").createServer((q, r) => {` + handler + `}).listen(process.env.PORT, "127.0.0.1")`}
	}
	for want, c := range map[string]struct {
		flags, command []string
		output         string
	}{
		"exited with code 127":   {nil, []string{"no-such-program"}, "not found"},
		"exited with code 3":     {nil, []string{"sh", "-c", "seq 100000; echo last words; exit 3"}, "last words"},
		"stay in the foreground": {nil, []string{"echo", "last words"}, "last words"},
		"never listened":         {[]string{"--timeout=1s"}, []string{"sh", "-c", "echo last words; exec sleep 60"}, "last words"},
		"ignores PORT":           {[]string{"--timeout=4s"}, []string{"python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"}, "Serving HTTP"},
		"as --port":              {[]string{"--timeout=4s"}, []string{"node", "-e", `console.log("last words"); for (const _ of "ab") require("net").createServer().listen(0, "127.0.0.1")`}, "last words"},
		"status 404":             {[]string{"--path=/missing?key=s3cret-s3cret"}, python, "/missing?[hidden]"},
		"status 500":             {[]string{"--timeout=4s"}, node(`r.statusCode = 500; r.end()`), "last words"},
		"status 503":             {nil, node(`r.statusCode = ++n % 20 ? 200 : 503; r.end()`), "last words"},
		"timed out":              {[]string{"--timeout=4s"}, node(``), "last words"},
		"code 7, without any":    {nil, node(`if (++n > 20) process.exit(7); r.end()`), "last words"},
		"did not start again":    {nil, slices.Concat([]string{"sh", "-c", `mkdir "$0" && exec "$@"`, filepath.Join(t.TempDir(), "lock")}, python), "exists"},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			o := rehearse(t, nil, slices.Concat(c.flags, []string{"--"}, c.command)...)
			assert.Equal(t, 2, o.code)
			assert.Contains(t, o.stderr, want)
			assert.Contains(t, o.stderr, c.output)
			assert.NotContains(t, o.stderr, "s3cret")
			assert.Less(t, len(o.stderr), 2000)
			assert.Empty(t, o.stdout)
		})
	}
}

func TestAPortThatIsTakenGetsNoLoad(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another server got a request") }))
	defer other.Close()
	_, port, _ := net.SplitHostPort(other.Listener.Addr().String())
	o := rehearse(t, nil, "--port", port, "--", "sleep", "60")
	assert.Equal(t, 2, o.code)
	assert.Contains(t, o.stderr, "something already listens on port "+port)
}

func TestNoProcessIsLeftHoweverARehearsalEnds(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			file := filepath.Join(t.TempDir(), "pids")
			// The app ignores TERM, and has a helper that has left its session.
			script := `trap '' TERM; setsid sleep 120 & echo $! $$ $PPID >>"$0"; exec "$@"`
			p := testproc.Start(t, exec.Command(product.Binary(t), slices.Concat([]string{"rehearse", "--", "sh", "-c", script, file}, python)...))
			var pids []string
			p.Await("the app", func() bool {
				text, _ := os.ReadFile(file)
				pids = strings.Fields(string(text))
				return len(pids) == 3
			})
			left := func() []string { return slices.DeleteFunc(slices.Clone(pids), hasGone) }
			require.Equal(t, pids, left())
			p.Signal(sig)
			if code := p.Wait(); sig == syscall.SIGKILL {
				assert.Eventually(t, func() bool { return len(left()) == 0 }, testproc.Timeout, 20*time.Millisecond)
			} else {
				assert.Equal(t, 130, code)
				assert.Empty(t, left())
			}
		})
	}
}

func hasGone(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func TestOnlyTheRelayKeepsEveryKindOfClient(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	app, err := product.Build("app", "examples/app")
	require.NoError(t, err)
	o := rehearse(t, []string{"HOST=127.0.0.1"}, "-o", "json", "-X", "POST", "--body", "text", "--path", "/echo?delay=250ms", "-H", "Delay: 250ms",
		"--clients", "new,keep-alive,http2,grpc=/example.Echo/Echo,websocket=/ws", "--", app)
	r := o.result(t)
	assert.Zero(t, o.code)
	for _, run := range r.Runs {
		assert.Equal(t, run.Form != "relay", run.Lost > 0, run.Form)
	}
	assert.Equal(t, "relay", r.Best)

	inject := exec.Command(product.Binary(t), strings.Fields(r.Advice[0].Use)[1:]...)
	inject.Dir = "../apps/testdata"
	output, err := inject.CombinedOutput()
	require.NoError(t, err, "the advice must run as it is printed: %s", output)
	assert.Regexp(t, `--stream-grace[=\s-]+5s`, string(output))
}

func TestTheDemo(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	app, err := product.Build("app", "examples/app")
	require.NoError(t, err)
	demo, err := product.Build("demo", "examples/demo")
	require.NoError(t, err)
	output, err := exec.Command(demo, product.Binary(t), app).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, `(?s)bare +\d+ +[1-9].*relay +\d+ +0 .*Use the relay.*where it was stuck`, string(output))
	assert.NotContains(t, string(output), "\x1b")
}
