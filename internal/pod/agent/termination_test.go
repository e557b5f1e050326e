package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

func TestTheLatestLineForProgramsSurvivesTheKubeletsCuts(t *testing.T) {
	long := drain.Report{Outcome: drain.OutcomeCut, Pod: strings.Repeat("p", 253), Advice: strings.Repeat("advice ", 100)}
	for _, apps := range []string{"", "half a line", strings.Repeat("a", 159), strings.Repeat("a", 900), strings.Repeat("a", 9000) + "its end"} {
		log := &terminationLog{path: filepath.Join(t.TempDir(), "log")}
		require.NoError(t, os.WriteFile(log.path, []byte(apps), 0o600))
		require.NoError(t, log.write(drain.Report{Outcome: drain.OutcomeClean}.String()))
		require.NoError(t, log.write(long.String()))

		file, err := os.ReadFile(log.path)
		require.NoError(t, err)
		read := string(file[max(0, len(file)-4096):])
		kept := read[:min(len(read), 12<<10/12)]
		assert.Contains(t, kept, "\n"+strings.Split(long.String(), "\n")[1]+"\n")
		assert.Equal(t, 1, strings.Count(read, drain.LinePrefix))
		assert.Contains(t, string(file), apps)
		assert.Contains(t, read, apps[max(0, len(apps)-1000):])
	}
}

func TestTheTerminationMessageCannotDriveATerminal(t *testing.T) {
	log := &terminationLog{path: filepath.Join(t.TempDir(), "log")}
	require.NoError(t, os.WriteFile(log.path, nil, 0o600))
	require.NoError(t, log.write(drain.Report{Pod: "a\u009b", Advice: "b\x1b[2J", Stall: &drain.Stall{Evidence: "c\u202e"}}.String()))
	message, err := os.ReadFile(log.path)
	require.NoError(t, err)
	for _, escaped := range []string{`"a\u009b"`, `b\u001b[2J`, `c\u202e`} {
		assert.Contains(t, string(message), escaped)
	}
}
