//go:build linux

package main

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// messages returns those of the lines that are JSON from end to end, as jq's fromjson? does.
func messages(output string) (found []string) {
	for line := range strings.Lines(output) {
		var record struct{ Msg string }
		if json.Unmarshal([]byte(line), &record) == nil {
			found = append(found, record.Msg)
		}
	}
	return found
}

func TestTheReportIsNotGluedToTheAppsHalfLine(t *testing.T) {
	t.Parallel()
	s := run(t, "--listen none", "sh", "-c",
		`trap 'printf half >&2; exit' TERM; echo up; while :; do sleep 0.1; done`)
	s.AwaitOutput("up\n")
	s.terminate()
	s.Wait()
	assert.Contains(t, messages(s.Output()), "shutdown report")
}

func TestTheExitWaitsForALateReaderOfTheLog(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	capacity, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	_, err = writer.WriteString(strings.Repeat("\n", capacity))
	require.NoError(t, err)
	s := prepare(t, "run", "--listen none", "sleep", "100")
	s.Stderr = writer
	s.serving()
	writer.Close()
	s.Signal(syscall.SIGTERM)
	s.await(func(status drain.Status) bool { return status.Phase == drain.Stopped || status.Phase == "" })
	time.Sleep(time.Second)
	output, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Subset(t, messages(string(output)), []string{"starting", "draining", "stopping", "shutdown report"})
}
