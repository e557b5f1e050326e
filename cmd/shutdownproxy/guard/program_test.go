//go:build linux

package guard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/admin"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

var (
	commandsInHelp = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
	flagInHelp     = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)(?: (\S+))?  `)
	typeInScrape   = regexp.MustCompile(`(?m)^# TYPE (\S+) (\S+)$`)
	reportLine     = regexp.MustCompile(`(?m)^(.*?)\{"`)
	labelInSample  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

func build(t *testing.T) (binary string) {
	binary = filepath.Join(t.TempDir(), "shutdownproxy")
	goTool(t, "build", "-o", binary, "./"+program)
	return binary
}

// observeProgram describes the built binary, from outside.
func observeProgram(t *testing.T, released []string) []string {
	binary := build(t)
	return append(commandsAndFlags(t, binary), observeSidecar(t, binary, routesToTry(released))...)
}

func commandsAndFlags(t *testing.T, binary string, words ...string) []string {
	help, err := exec.Command(binary, slices.Concat(words, []string{"--help"})...).Output()
	require.NoError(t, err)
	command := strings.Join(append([]string{"shutdownproxy"}, words...), " ")
	lines := []string{"command " + command}
	for _, match := range flagInHelp.FindAllStringSubmatch(string(help), -1) {
		short, long, value := match[1], match[2], strings.ToLower(match[3])
		if value == "" {
			value = "no value"
		}
		lines = append(lines, fmt.Sprintf("flag %s %s: %s", command, long, value))
		if short != "" {
			lines = append(lines, fmt.Sprintf("flag %s %s: %s", command, short, long))
		}
	}
	if list := commandsInHelp.FindSubmatch(help); list != nil {
		for line := range strings.Lines(string(list[1])) {
			lines = append(lines, commandsAndFlags(t, binary, slices.Concat(words, strings.Fields(line)[:1])...)...)
		}
	}
	return lines
}

// routesToTry leaves out the one that is only for the node agent, and never finishes its answer.
func routesToTry(released []string) []string {
	routes := slices.DeleteFunc(admin.Routes(), func(route string) bool { return route == config.RestartsPath })
	for _, line := range released {
		if route, ok := strings.CutPrefix(line, "route "); ok {
			routes = append(routes, route)
		}
	}
	return routes
}

func observeSidecar(t *testing.T, binary string, routes []string) (lines []string) {
	address := testport.Address(t)
	message := filepath.Join(t.TempDir(), "termination-log")
	require.NoError(t, os.WriteFile(message, nil, 0o600))
	// The hooks are called without their token, so they start no drain.
	sidecar := testproc.Start(t, exec.Command(binary, "sidecar", "--hook-token", "unsent", "--termination-log", message,
		"--min-wait", "0", "--max-wait", "1s", "--admin", address, "--listen", testport.Address(t), "--upstream", testport.Address(t)))
	get := func(route string) (status int, body string) { return testproc.Fetch(http.MethodGet, address, route) }
	sidecar.Await("its admin port", func() bool { status, _ := get("/no/such/route"); return status == http.StatusNotFound })

	for _, route := range routes {
		if status, _ := get(route); status != 0 && status != http.StatusNotFound {
			lines = append(lines, "route "+route)
		}
	}
	_, scrape := get("/metrics")
	_, status := get("/status")
	sidecar.Signal(syscall.SIGTERM)
	require.Zero(t, sidecar.Wait())
	report := regexp.MustCompile(`.*"msg":"shutdown report".*`).FindString(sidecar.Output())
	// Which advice this idle sidecar gives is no promise.
	logged := slices.DeleteFunc(jsonValues("logged report ", report), func(line string) bool { return strings.Contains(line, "advice") })
	text, err := os.ReadFile(message)
	require.NoError(t, err)
	for _, match := range reportLine.FindAllSubmatch(text, -1) {
		lines = append(lines, fmt.Sprintf("report line %q", match[1]))
	}
	return slices.Concat(lines, metrics(scrape), jsonValues("status ", status), logged)
}

func metrics(scrape string) (lines []string) {
	for _, family := range typeInScrape.FindAllStringSubmatch(scrape, -1) {
		name, kind := family[1], family[2]
		for _, sample := range regexp.MustCompile(`(?m)^`+name+`(?:_count)?[{ ].*`).FindAllString(scrape, -1) {
			var labels []string
			for _, label := range labelInSample.FindAllStringSubmatch(sample, -1) {
				if labels = append(labels, label[1]); label[1] != "version" {
					lines = append(lines, fmt.Sprintf("metric %s{%s}", name, label[0]))
				}
			}
			lines = append(lines, fmt.Sprintf("metric %s: %s %v", name, kind, labels))
		}
	}
	return lines
}

// jsonValues gives nothing for text that is no object, so that each field is reported as gone.
func jsonValues(prefix, object string) (lines []string) {
	var fields map[string]any
	_ = json.Unmarshal([]byte(object), &fields)
	for name, value := range fields {
		lines = append(lines, fmt.Sprintf("%s%s: %T", prefix, name, value))
	}
	return lines
}
