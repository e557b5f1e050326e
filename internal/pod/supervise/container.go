package supervise

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// container is one run of another container of the pod, known by its first process.
type container struct {
	name string
	// run tells this run from the container's earlier and later ones.
	run  string
	pid  int
	main handle
	// denialLogged keeps the error to one for each run.
	denialLogged bool
}

// runOf returns which run of the named container a process belongs to, or "".
func runOf(pid int, name string) string {
	return runInMounts(mountsOf(pid), name)
}

func mountsOf(pid int) []byte {
	mounts, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/mountinfo")
	return mounts
}

var podMount = regexp.MustCompile(`/pods/[^/ ]+/containers/`)

// inSamePod matters with hostPID, where other pods have containers of the same name. Their runs are in another pod's folder.
// A process that the kubelet has mounted nothing for cannot tell, and goes by the name.
func inSamePod(run string, ownMounts []byte) bool {
	containers := path.Dir(path.Dir(run))
	return bytes.Contains(ownMounts, []byte(" "+containers+"/")) || !podMount.Match(ownMounts)
}

// runInMounts finds the termination log, which the kubelet mounts from .../containers/NAME/RUN with a
// new RUN at each start. That is the only trace of a container's name that its neighbours can read.
func runInMounts(mountinfo []byte, name string) string {
	const rootField = 3
	for line := range bytes.Lines(mountinfo) {
		fields := strings.Fields(string(line))
		if len(fields) <= rootField {
			continue
		}
		parts := strings.Split(fields[rootField], "/")
		if n := len(parts); n >= 4 && parts[n-3] == "containers" && parts[n-2] == name && parts[n-1] != "" {
			return fields[rootField]
		}
	}
	return ""
}

// findContainer returns nil if the container is not running, or only the run that has ended still is.
func findContainer(name, endedRun string) (*container, error) {
	processes, _ := listProcesses()
	// Processes of kubectl exec and of exec probes are in the container too, and are younger.
	slices.SortFunc(processes, func(a, b process) int {
		return cmp.Or(cmp.Compare(a.stat.Starttime, b.stat.Starttime), cmp.Compare(a.PID, b.PID))
	})
	ownMounts := mountsOf(os.Getpid())
	own := runInMounts(ownMounts, name)
	for _, p := range processes {
		run := runOf(p.PID, name)
		if run == "" || run == endedRun || run == own || !inSamePod(run, ownMounts) {
			continue
		}
		c := &container{name: name, run: run, pid: p.PID}
		var ok bool
		var err error
		if c.main, ok, err = c.open(p.PID); !ok {
			return nil, err
		}
		return c, nil
	}
	return nil, nil
}

// open takes a handle on a process, and only then checks that it is the container's, since a PID can be used again.
func (c *container) open(pid int) (h handle, ok bool, err error) {
	if h, err = openHandle(pid); errors.Is(err, syscall.ESRCH) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	if runOf(pid, c.name) != c.run {
		h.close()
		return 0, false, nil
	}
	return h, true, nil
}

// maySignal is asked afresh each time: a container's first process runs as root until the runtime has set it up.
func (c *container) maySignal() bool { return !errors.Is(c.main.signal(0), syscall.EPERM) }

func (c *container) processes() []process {
	all, _ := listProcesses()
	return slices.DeleteFunc(all, func(p process) bool { return runOf(p.PID, c.name) != c.run })
}

// signalAll returns the PID of a process that refused, or 0.
func (c *container) signalAll(processes []process, sig syscall.Signal) (refused int) {
	for _, p := range processes {
		if h, ok, _ := c.open(p.PID); ok {
			if errors.Is(h.signal(sig), syscall.EPERM) {
				refused = p.PID
			}
			h.close()
		}
	}
	return refused
}
