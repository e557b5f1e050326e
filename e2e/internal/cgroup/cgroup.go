// Package cgroup gives a test's processes a container's limits, under either version of cgroups.
package cgroup

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var parent = flag.String("cgroup", "", "folder of the cgroup in which to make ones with limits (default: the test's own)")

// Group is a child of the test's own cgroup, so that whatever limits the test limits it too.
// Make it before starting what is to run inside. Where none can be made, the test is skipped.
type Group struct {
	t   *testing.T
	dir string
	v1  bool
}

// LimitMemory returns a group that may have this many bytes.
func LimitMemory(t *testing.T, bytes int) *Group {
	g := newGroup(t, "memory")
	g.limit(g.file("memory.limit_in_bytes", "memory.max"), bytes)
	// The file is missing where the kernel has no swap.
	_ = os.WriteFile(g.file("memory.swappiness", "memory.swap.max"), []byte("0"), 0)
	// Version 1 counts sockets' buffers apart, and only once they have a limit. This one is never reached.
	_ = os.WriteFile(filepath.Join(g.dir, "memory.kmem.tcp.limit_in_bytes"), []byte("16G"), 0)
	return g
}

// LimitCPU returns a group that is throttled as the kubelet would have it, in periods of 100 ms.
func LimitCPU(t *testing.T, millicores int) *Group {
	g := newGroup(t, "cpu")
	g.limit(g.file("cpu.cfs_quota_us", "cpu.max"), 100*millicores)
	return g
}

func newGroup(t *testing.T, controller string) *Group {
	text, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	g, own := &Group{t: t}, "/sys/fs/cgroup"
	for line := range strings.FieldsSeq(string(text)) {
		fields := strings.SplitN(line, ":", 3)
		if g.v1 = slices.Contains(strings.Split(fields[1], ","), controller); g.v1 {
			own = filepath.Join("/sys/fs/cgroup", controller, fields[2])
			break
		}
		if fields[1] == "" {
			own = filepath.Join("/sys/fs/cgroup", fields[2])
		}
	}
	if g.dir, err = os.MkdirTemp(cmp.Or(*parent, own), "shutdownproxy-test-"); err != nil {
		t.Skipf("a %s limit needs root or a delegated cgroup: %v", controller, err)
	}
	t.Cleanup(func() {
		assert.Eventually(t, func() bool { return os.Remove(g.dir) == nil }, 10*time.Second, 20*time.Millisecond, "removing %s", g.dir)
	})
	return g
}

func (g *Group) file(v1, v2 string) string {
	if g.v1 {
		return filepath.Join(g.dir, v1)
	}
	return filepath.Join(g.dir, v2)
}

func (g *Group) limit(file string, value int) {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		g.t.Skipf("there is no %s; name a cgroup that gives its children that controller with -cgroup", file)
	}
	require.NoError(g.t, os.WriteFile(file, fmt.Append(nil, value), 0))
}

// Launcher starts a command inside the group, so that all that it uses is charged there.
func (g *Group) Launcher() []string {
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(g.dir, "cgroup.procs")}
}

// Peak is the most memory that has been used. It is zero on kernels that do not record it.
func (g *Group) Peak() float64 { return number(g.file("memory.max_usage_in_bytes", "memory.peak")) }

// UncountedSocketPeak is what version 1 leaves out of the peak, and version 2 would kill for.
func (g *Group) UncountedSocketPeak() float64 {
	return number(filepath.Join(g.dir, "memory.kmem.tcp.max_usage_in_bytes"))
}

func number(file string) float64 {
	text, _ := os.ReadFile(file)
	bytes, _ := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	return bytes
}

// OOMKills counts the processes that were killed for lack of memory.
func (g *Group) OOMKills() (kills int) {
	text, err := os.ReadFile(g.file("memory.oom_control", "memory.events"))
	require.NoError(g.t, err)
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	_, err = fmt.Sscan(rest, &kills)
	require.NoError(g.t, err)
	return kills
}
