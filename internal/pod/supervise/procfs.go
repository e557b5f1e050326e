// Package supervise starts, watches and signals the app's processes: a child, or another container of the pod.
package supervise

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// clockTick is USER_HZ, the same on every Linux architecture that Go supports.
const clockTick = 10 * time.Millisecond

// process is a live entry of /proc.
type process struct {
	procfs.Proc
	stat procfs.ProcStat
}

// open returns a handle on the process, or ESRCH if it has ended. Its PID may have been given to another
// since it was listed, so its start time is checked once the handle has been taken.
func (p process) open() (handle, error) {
	h, err := openHandle(p.PID)
	if err != nil {
		return h, err
	}
	if !p.stillThere() {
		h.close()
		return 0, syscall.ESRCH
	}
	return h, nil
}

func (p process) stillThere() bool {
	now, err := p.Stat()
	return err == nil && now.Starttime == p.stat.Starttime
}

func (p process) signal(sig syscall.Signal) error {
	h, err := p.open()
	if err != nil {
		return err
	}
	defer h.close()
	return h.signal(sig)
}

// ticksSinceBoot is the present time, in the unit of a process's start time.
func ticksSinceBoot() uint64 {
	text, _ := os.ReadFile("/proc/uptime")
	seconds, _, _ := strings.Cut(string(text), " ")
	uptime, _ := time.ParseDuration(seconds + "s")
	return uint64(uptime / clockTick)
}

// listProcesses returns false where there is no /proc, or one of another PID namespace, whose numbers would name strangers.
func listProcesses() ([]process, bool) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, false
	}
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, false
	}
	var processes []process
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && isAlive(stat) {
			processes = append(processes, process{proc, stat})
		}
	}
	return processes, true
}

// isAlive allows for a process whose first thread has ended, which shows as a zombie while its other threads run.
func isAlive(stat procfs.ProcStat) bool { return stat.State != "Z" || stat.NumThreads > 1 }

// descendants lists this process's children, theirs, and so on.
func descendants() ([]process, bool) {
	all, known := listProcesses()
	return descendantsOf(os.Getpid(), all), known
}

func familyOf(head process, all []process) []process {
	return append(descendantsOf(head.PID, all), head)
}

func descendantsOf(pid int, all []process) []process {
	children := map[int][]process{}
	for _, p := range all {
		children[p.stat.PPID] = append(children[p.stat.PPID], p)
	}
	found := children[pid]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
		delete(children, found[i].PID)
	}
	return found
}

// reactsTo says whether a signal has any effect on a process. If that cannot be read, it is taken to.
func reactsTo(pid int, sig syscall.Signal) bool {
	// A blocked signal may be one that the process waits for.
	return statusField(pid, "SigIgn") == "" ||
		!inSignalMask(pid, "SigIgn", sig) && (sig != syscall.SIGWINCH || inSignalMask(pid, "SigCgt", sig) || inSignalMask(pid, "SigBlk", sig))
}

func inSignalMask(pid int, name string, sig syscall.Signal) bool {
	return hasBit(pid, name, int(sig)-1)
}

func mayKillAnyone() bool {
	const capKill = 5
	return hasBit(os.Getpid(), "CapEff", capKill)
}

func hasBit(pid int, name string, bit int) bool {
	mask, _ := strconv.ParseUint(statusField(pid, name), 16, 64)
	return mask&(1<<bit) != 0
}

// statusField returns the first value on a line of a process's status, or "".
func statusField(pid int, name string) string {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	return rest[:max(0, strings.IndexAny(rest, "\t\n"))]
}
