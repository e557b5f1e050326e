package rehearse_test

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestALiveRunCountsExactlyWhatTheServiceFailedEvenAfterTheCommand(t *testing.T) {
	t.Parallel()
	marker := filepath.Join(t.TempDir(), "rolled")
	var seen, afterMarker atomic.Int64
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "GET /shop?a=b", r.Method+" "+r.RequestURI)
		if r.UserAgent() == "shutdownproxy-rehearse" {
			seen.Add(1)
		}
		if _, err := os.Stat(marker); err != nil {
			return
		}
		// net/http's own client would send a GET again after such a close.
		switch n := afterMarker.Add(1); {
		case n <= 3:
			w.WriteHeader(http.StatusBadGateway)
		case 10 < n && n <= 18:
			panic(http.ErrAbortHandler)
		}
	})
	o := rehearse(t, nil, "-o", "json", "--target", server.URL+"/shop?a=b", "--settle", "3s", "--during", "sleep 1; touch "+marker)
	assert.Equal(t, 1, o.code)
	live := o.result(t).run("live")
	assert.EqualValues(t, seen.Load(), live.Sent)
	assert.Equal(t, map[string]int{"status 502": 3, "cut off": 8}, live.Failures)
	require.Len(t, live.Losses, 11)
	assert.GreaterOrEqual(t, live.Losses[0].Seconds, 1.0)
}

func TestALiveRunTakesHTTPSFromATrustedAuthorityOnly(t *testing.T) {
	t.Parallel()
	var overHTTP2 atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			overHTTP2.Add(1)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	args := []string{"--target", server.URL, "--clients", "new,keep-alive,http2", "--settle", "0", "--during", "true"}

	o := rehearse(t, nil, args...)
	assert.Equal(t, 2, o.code)
	assert.Contains(t, o.stderr, "SSL_CERT_FILE")

	o = rehearse(t, []string{"SSL_CERT_FILE=" + authority}, args...)
	assert.Zero(t, o.code)
	assert.Contains(t, o.stdout, "Nothing was lost")
	assert.Positive(t, overHTTP2.Load())
}

func TestALiveRunSendsNowhereElseAndKeepsSecrets(t *testing.T) {
	t.Parallel()
	elsewhere := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s went elsewhere", r.URL) })
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer s3cret-header", r.Header.Get("Authorization"))
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	})
	for clients, want := range map[string]string{"new,keep-alive": "No redirect is followed", "websocket": "status 307"} {
		o := rehearse(t, []string{"HTTP_PROXY=" + elsewhere.URL}, "--target", server.URL+"/?key=s3cret-query", "-H", "Authorization: Bearer s3cret-header",
			"--clients", clients, "--during", "echo s3cret-header s3cret-query; exit 5")
		assert.Equal(t, 2, o.code)
		assert.Contains(t, o.stdout+o.stderr, want)
		assert.NotContains(t, o.stdout+o.stderr, "s3cret")
		if clients != "websocket" {
			assert.Contains(t, o.stderr, "exited with code 5")
			assert.NotContains(t, o.stdout, "Nothing was lost")
		}
	}
}

func TestNothingIsRolledOutOverAServiceThatFailsAlready(t *testing.T) {
	t.Parallel()
	var seen atomic.Int64
	for want, target := range map[string]string{
		"refused":    "http://" + testport.Address(t),
		"status 404": serve(t, http.NotFound).URL,
		"status 500": serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if seen.Add(1) == 10 {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}).URL,
	} {
		marker := filepath.Join(t.TempDir(), "rolled")
		o := rehearse(t, nil, "--target", target, "--during", "touch "+marker)
		assert.Equal(t, 2, o.code)
		assert.Contains(t, o.stderr, want)
		assert.NoFileExists(t, marker)
	}
}

func TestAnInterruptedLiveRunEndsItsCommand(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "pids")
	server := serve(t, func(http.ResponseWriter, *http.Request) {})
	p := testproc.Start(t, exec.Command(product.Binary(t), "rehearse", "--target", server.URL, "--during", "sleep 120 & echo $! $$ >"+file+"; wait"))
	var pids []string
	p.Await("the command", func() bool {
		text, _ := os.ReadFile(file)
		pids = strings.Fields(string(text))
		return len(pids) == 2
	})
	p.Signal(syscall.SIGINT)
	assert.Equal(t, 130, p.Wait())
	for _, pid := range pids {
		assert.True(t, hasGone(pid))
	}
}
