package supervise

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/shutdownproxy/shutdownproxy/health"
)

// NodeContainer is the ID of any container on the node, for a process that can see them all.
// Every runtime puts that ID in the name of the container's cgroup.
type NodeContainer string

// includes leaves out CRI-O's monitor, whose cgroup has the ID too.
func (c NodeContainer) includes(pid int) bool {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	cgroups := string(text)
	return c != "" && strings.Contains(cgroups, string(c)) && !strings.Contains(cgroups, "conmon-"+string(c))
}

func (c NodeContainer) processes() (members []process) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if !c.includes(proc.PID) {
			continue
		}
		// The second question shows that the start time is not that of a stranger who has been given the PID since the first.
		if stat, err := proc.Stat(); err == nil && isAlive(stat) && c.includes(proc.PID) {
			members = append(members, process{proc, stat})
		}
	}
	return members
}

var errNoProcess = errors.New("its container has no process on this node, as under gVisor or Kata, or has just ended")

// OpenNetwork opens the network namespace of the container's first process.
func (c NodeContainer) OpenNetwork() (*os.File, error) {
	members := c.processes()
	if len(members) == 0 {
		return nil, errNoProcess
	}
	first := slices.MinFunc(members, func(a, b process) int { return cmp.Compare(a.stat.Starttime, b.stat.Starttime) })
	file, err := os.Open("/proc/" + strconv.Itoa(first.PID) + "/ns/net")
	if err == nil && !first.stillThere() {
		return nil, errors.Join(errNoProcess, file.Close())
	}
	return file, err
}

// Meter returns a function that measures the container's processes, on a thread that is in its network, and one to call afterwards.
func (c NodeContainer) Meter() (measure func() (health.Activity, bool), done func()) {
	var meter activityMeter
	return func() (health.Activity, bool) { return meter.measure(c.processes()) }, meter.close
}

// Kill sends SIGKILL to each of the container's processes.
func (c NodeContainer) Kill() { signalEach(c.processes(), syscall.SIGKILL) }
