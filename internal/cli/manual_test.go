package cli

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/admin"
)

// manualRows maps the first cell of the manual's table rows that start with the prefix to their second.
func manualRows(t *testing.T, prefix string) map[string]string {
	page, err := os.ReadFile("../../docs/flags.md")
	require.NoError(t, err)
	rows := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `("+prefix+"[^`]+)` \\| ?(.*?) \\|").FindAllStringSubmatch(string(page), -1) {
		rows[row[1]] = row[2]
	}
	return rows
}

func TestTheManualListsEveryFlagWithItsDefault(t *testing.T) {
	rows := manualRows(t, "--")
	unseen := manualRows(t, "--")
	for _, cmd := range []*cobra.Command{newRunCommand(), newSidecarCommand()} {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			documented, found := rows["--"+flag.Name]
			assert.True(t, found, flag.Name)
			delete(unseen, "--"+flag.Name)
			if flag.DefValue == "false" {
				assert.Equal(t, "off", documented, flag.Name)
			} else if flag.DefValue != "" {
				assert.Equal(t, "`"+flag.DefValue+"`", documented, flag.Name)
			}
		})
	}
	assert.Empty(t, unseen, "documented flags that do not exist")
}

func TestTheManualListsEveryRoute(t *testing.T) {
	assert.ElementsMatch(t, admin.Routes(), slices.Collect(maps.Keys(manualRows(t, "/"))))
}
