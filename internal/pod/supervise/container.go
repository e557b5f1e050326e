package supervise

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"
)

// container is one run of another container of the pod, known by its first process.
type container struct {
	// run is zero for a container that was found by its port.
	run   run
	first process
	main  handle
	own   identity
	// denialLogged keeps the error to one for each run.
	denialLogged bool
}

// findByName returns nil if the container is not running, or only the run that has ended still is.
func findByName(name string, ended run) (*container, error) {
	processes, own := oldestFirst(), identityOf(os.Getpid())
	for _, p := range processes {
		id := identityOf(p.PID)
		if found, ok := otherRun(id.runs, own.runs); ok && found.name == name && found != ended {
			return openContainer(&container{run: found, own: own}, id, processes)
		}
	}
	return nil, nil
}

// findByPort is for an app whose every process has called chroot, so that nothing shows its container's name.
// It returns the container of such a process of our pod that listens on the port, if it started after the given tick.
func findByPort(port uint16, after uint64) (*container, error) {
	processes, own, sockets := oldestFirst(), identityOf(os.Getpid()), listeningSockets(port)
	for _, p := range processes {
		id := identityOf(p.PID)
		if !id.chrooted() || len(own.runs) == 0 || !id.inSamePod(own) || p.stat.Starttime < after {
			continue
		}
		named := func(q process) bool {
			other := identityOf(q.PID)
			return len(other.runs) > 0 && other.sameContainer(id, own)
		}
		files, _ := p.FileDescriptorTargets()
		if slices.ContainsFunc(files, func(file string) bool { return sockets[file] }) && !slices.ContainsFunc(processes, named) {
			return openContainer(&container{own: own}, id, processes)
		}
	}
	return nil, nil
}

func oldestFirst() []process {
	processes, _ := listProcesses()
	slices.SortFunc(processes, func(a, b process) int {
		return cmp.Or(cmp.Compare(a.stat.Starttime, b.stat.Starttime), cmp.Compare(a.PID, b.PID))
	})
	return processes
}

// openContainer takes a handle on the oldest process of a member's container. Those of kubectl exec and of
// exec probes are in the container too, and are younger.
func openContainer(c *container, member identity, oldestFirst []process) (*container, error) {
	for _, p := range oldestFirst {
		if !c.includes(identityOf(p.PID), member) {
			continue
		}
		main, err := p.open()
		if errors.Is(err, syscall.ESRCH) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		c.first, c.main = p, main
		return c, nil
	}
	return nil, nil
}

// includes says whether a process is in the container, given one that is.
func (c *container) includes(id, member identity) bool {
	if found, ok := otherRun(id.runs, c.own.runs); ok && c.run != (run{}) {
		return found == c.run
	}
	return id.sameContainer(member, c.own)
}

// maySignal is asked afresh each time: a container's first process runs as root until the runtime has set it up.
func (c *container) maySignal() bool { return !errors.Is(c.main.signal(0), syscall.EPERM) }

func (c *container) processes() []process {
	main := identityOf(c.first.PID)
	all, _ := listProcesses()
	members := slices.DeleteFunc(all, func(p process) bool { return p.PID != c.first.PID && !c.includes(identityOf(p.PID), main) })
	// Once the first process has ended, its PID and the number of its namespace can be given to strangers.
	if !c.first.stillThere() {
		return slices.DeleteFunc(members, func(p process) bool { return !slices.Contains(identityOf(p.PID).runs, c.run) })
	}
	return members
}

// signalEach returns the PID of a process that we may not signal, or 0.
func signalEach(processes []process, sig syscall.Signal) (denied int) {
	for _, p := range processes {
		if errors.Is(p.signal(sig), syscall.EPERM) {
			denied = p.PID
		}
	}
	return denied
}
