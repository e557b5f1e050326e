package protocols_test

import (
	"encoding/xml"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const h2specPackage = "github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible"

func TestH2specPassesThroughTheRelayWhatItPassesDirectly(t *testing.T) {
	t.Parallel()
	program := installH2spec(t)
	servers := map[string]func(*testing.T) string{"Go's server": serveGoHTTP2, "Node's server": serveNodeHTTP2}
	sideBySide(t, servers, func(t *testing.T, serve func(*testing.T) string) {
		server := serve(t)
		compareH2spec(t, program, server, startSidecar(t, server))
	})
}

func compareH2spec(t *testing.T, program, server string, proxy *local.Proxy) {
	awaitDirect, awaitRelayed := startH2spec(t, program, server), startH2spec(t, program, proxy.Listen)
	direct, relayed := awaitDirect(), awaitRelayed()
	require.Len(t, relayed, len(direct))

	passed := 0
	for id, result := range direct {
		if !result.passed() {
			continue
		}
		passed++
		if !relayed[id].passed() {
			// Some cases race their second frame against the server's answer. A slow answer takes the race away.
			t.Logf("%s failed through the relay, and is run again with a slow server: %v", id, relayed[id])
			again := startH2spec(t, program, proxy.Listen, id, "--path", "/slow", "--timeout", "10")()
			require.Len(t, again, 1)
			for _, second := range again {
				require.Equal(t, result.Title, second.Title)
				assert.True(t, second.passed(), "%s: %v", id, second)
			}
		}
	}
	t.Logf("%d of %d cases pass directly", passed, len(direct))
	assert.Greater(t, passed, len(direct)*3/4, "too few cases pass directly for the comparison to mean much")
	assert.NotContains(t, proxy.Output(), `"problem":"panic"`)
}

// installH2spec builds it from source, since neither Debian nor conda-forge has it.
func installH2spec(t *testing.T) string {
	dir := filepath.Join(product.Root(t), ".tools", "h2spec")
	program := filepath.Join(dir, "h2spec")
	if _, err := os.Stat(program); err != nil {
		install := exec.Command("go", "install", h2specPackage)
		install.Env = append(install.Environ(), "GOBIN="+dir)
		output, err := install.CombinedOutput()
		require.NoError(t, err, "cannot install %s as %s:\n%s", h2specPackage, program, output)
	}
	return program
}

type h2specCase struct {
	Title   string   `xml:"classname,attr"`
	Errors  []string `xml:"error"`
	Failed  []string `xml:"failure"`
	Skipped []string `xml:"skipped"`
}

func (c h2specCase) passed() bool {
	return c.Title != "" && len(c.Errors)+len(c.Failed)+len(c.Skipped) == 0
}

// startH2spec returns a function that waits for the cases, and gives them by the names that select them.
func startH2spec(t *testing.T, program, address string, arguments ...string) (await func() map[string]h2specCase) {
	path := filepath.Join(t.TempDir(), "junit.xml")
	host, port, _ := net.SplitHostPort(address)
	process := testproc.Start(t, exec.Command(program,
		append(arguments, "--strict", "--host", host, "--port", port, "--junit-report", path)...))
	return func() map[string]h2specCase {
		process.Wait()
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		var report struct {
			Suites []struct {
				Name  string       `xml:"package,attr"`
				Cases []h2specCase `xml:"testcase"`
			} `xml:"testsuite"`
		}
		// h2spec copies a frame's payload into its report unescaped.
		printable := func(r rune) rune { return max(r, ' ') }
		require.NoError(t, xml.Unmarshal([]byte(strings.Map(printable, string(text))), &report))
		cases := map[string]h2specCase{}
		for _, suite := range report.Suites {
			for i, each := range suite.Cases {
				cases[fmt.Sprintf("%s/%d", suite.Name, i+1)] = each
			}
		}
		return cases
	}
}

func serveGoHTTP2(t *testing.T) string { return serveGoHTTP2On(t, listen(t)) }

func serveGoHTTP2On(t *testing.T, listener net.Listener) string {
	server := &http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/slow" {
			time.Sleep(time.Second)
		}
		_, _ = io.WriteString(w, "hello, world")
	})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func serveNodeHTTP2(t *testing.T) string {
	testproc.Require(t, "node")
	address := testport.Address(t)
	testproc.Start(t, exec.Command("node", "testdata/server.js", testport.Port(address))).AwaitOutput("listening")
	return address
}
