package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// timesThrottled counts the times that this container's CPU limit has stopped it. It is 0 if the kernel does not say.
func timesThrottled() uint64 {
	self, _ := procfs.Self()
	groups, _ := self.Cgroups()
	for _, group := range groups {
		// Version 2 of cgroups names no controllers.
		if len(group.Controllers) > 0 && !slices.Contains(group.Controllers, "cpu") {
			continue
		}
		// A container that has no cgroup namespace may still have its own group mounted as the root.
		for _, path := range []string{group.Path, "/"} {
			text, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", strings.Join(group.Controllers, ","), path, "cpu.stat"))
			if _, rest, found := strings.Cut(string(text), "nr_throttled "); found {
				number, _, _ := strings.Cut(rest, "\n")
				count, _ := strconv.ParseUint(number, 10, 64)
				return count
			}
		}
	}
	return 0
}
