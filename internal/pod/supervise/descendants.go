package supervise

import (
	"os"
	"syscall"
)

// stopOrphans passes the stop signal one generation down, to those that a wrapper such as sh -c has left
// behind. Their own children are theirs to stop: a master may be draining workers that would die of it.
// Those that read the others' output are left for stopReaders.
func (c *Child) stopOrphans() {
	processes, known := descendants()
	if !known && !c.signalled[-c.pid] {
		c.sendStop(-c.pid, c.signals.stop())
	}
	for _, p := range processes {
		switch {
		case p.stat.PPID != os.Getpid() || c.signalled[p.PID] || c.readers[p.PID]:
		case c.pipelines.feeds(familyOf(p, processes)):
			c.readers[p.PID] = true
		default:
			c.stopOrphan(p.PID)
		}
	}
}

// stopReaders signals the readers that have not ended with their input, once nothing else is left.
func (c *Child) stopReaders() {
	if len(c.readers) == 0 || len(c.signalled) > 0 {
		return
	}
	if processes, _ := descendants(); c.lastReaders.due(processes, c.signals.stop()) {
		for pid := range c.readers {
			c.stopOrphan(pid)
		}
		clear(c.readers)
	}
}

func (c *Child) stopOrphan(pid int) {
	if reactsTo(pid, c.signals.stop()) {
		c.sendStop(pid, c.signals.stop())
	} else {
		// A shell's background job ignores INT and QUIT, and nearly everything ignores WINCH.
		c.sendStop(pid, syscall.SIGTERM)
	}
}

func (c *Child) sendStop(pid int, sig syscall.Signal) {
	c.signalled[pid] = true
	c.signal(pid, sig)
}

// survey comes before the first signal, while every process still has its pipes.
func (c *Child) survey() []process {
	processes, _ := descendants()
	c.checkPermission(processes)
	if c.pipelines == nil {
		if c.pipelines = findPipelines(processes); c.exitCode != nil {
			c.pipelines.assumeWriters(c.pid)
		}
	}
	return processes
}

// dump spares the readers, through which the stacks are to come.
func (c *Child) dump() {
	processes := c.survey()
	others := c.pipelines.exceptReaders(processes, c.pid)
	if len(others) == len(processes) {
		c.signalAll(c.signals.Dump)
		return
	}
	for _, p := range others {
		c.signalDescendant(p, c.signals.Dump)
	}
}

// signalAll reaches the process group, and the descendants that have left it.
func (c *Child) signalAll(sig syscall.Signal) {
	if c.alone {
		return
	}
	processes, known := descendants()
	c.checkPermission(processes)
	// The group's number is the child's PID, and can be given to a stranger once the child has been reaped.
	byGroup := c.exitCode == nil || !known
	if byGroup {
		c.signal(-c.pid, sig)
	}
	for _, p := range processes {
		if !byGroup || p.stat.PGRP != c.pid {
			c.signalDescendant(p, sig)
		}
	}
}

// signalDescendant uses a bare PID only for a child of this process, which keeps its PID until we reap it.
// Without pidfds (before Linux 5.3) a kill still reaches the rest, as each parent's death makes them our children.
func (c *Child) signalDescendant(p process, sig syscall.Signal) {
	if p.stat.PPID == os.Getpid() {
		c.signal(p.PID, sig)
	} else {
		// checkPermission has logged any process that we may not signal.
		_ = p.signal(sig)
	}
}
