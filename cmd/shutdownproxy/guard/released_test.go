//go:build linux

package guard_test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// releasedFile has a line for each thing that users may depend on. Whatever can change apart has a line apart.
const releasedFile = "testdata/released.txt"

var record = flag.Bool("record", false, "add all that the checkout offers to "+releasedFile+", at a release")

func TestAllThatWasReleasedIsStillThere(t *testing.T) {
	text, err := os.ReadFile(releasedFile)
	require.NoError(t, err)
	released := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	present := slices.Concat(reportFields(), words(t), observeProgram(t, released))

	for _, line := range released {
		if !slices.Contains(present, line) {
			t.Errorf("gone or changed: %s%s", line, successors(line, present))
		}
	}
	if *record && !t.Failed() {
		slices.Sort(present)
		require.NoError(t, os.WriteFile(releasedFile, []byte(strings.Join(slices.Compact(present), "\n")+"\n"), 0o644))
		return
	}
	require.NotEmpty(t, released)
}

// successors shows what has the same name now. A line is a name, and then perhaps a colon and a type.
func successors(line string, present []string) (text string) {
	name, _, _ := strings.Cut(line, ": ")
	for _, each := range present {
		if strings.HasPrefix(each, name+": ") {
			text += "\n         is now: " + each
		}
	}
	return text
}
