//go:build linux

package guard_test

import (
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOurPackagesAllocateLittleBeforeMain(t *testing.T) {
	// One small pattern takes about a tenth of this.
	const most = 32 << 10
	start := exec.Command(build(t), "version")
	start.Env = []string{"GODEBUG=inittrace=1"}
	trace, err := start.CombinedOutput()
	require.NoError(t, err)
	ours := regexp.MustCompile(`(?m)^init `+regexp.QuoteMeta(module)+`.* (\d+) bytes`).FindAllSubmatch(trace, -1)
	require.NotEmpty(t, ours)
	total := 0
	for _, line := range ours {
		bytes, _ := strconv.Atoi(string(line[1]))
		total += bytes
	}
	assert.Less(t, total, most, "every pod pays for this; use internal/lazy\n%s", trace)
}
