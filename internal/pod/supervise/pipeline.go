package supervise

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// Most readers end with their input. One that does not, such as tail -f, is signalled once it has been idle for this long,
	readerIdleTimeout = 2 * time.Second
	// or has gone on for this long.
	readerLimit = 10 * time.Second
	// Pipelines and listeners are set up first. Beyond them a server may have many thousands of descriptors.
	firstDescriptors = 256
)

// pipelines records which of the app's processes read from which, when they were first signalled. One that reads another's
// output, as tee does in app | tee log, must outlive it: otherwise the app's clean-up dies on a broken pipe.
type pipelines struct {
	// reads gives each process's inputs, and writers the processes behind each. Pipes, FIFOs and files are alike,
	// and are known by their names in /proc: to ask more of a file could block.
	reads   map[int][]string
	writers map[string][]int
	servers map[int]bool
}

func findPipelines(processes []process) *pipelines {
	p := &pipelines{reads: map[int][]string{}, writers: map[string][]int{}, servers: map[int]bool{}}
	listening := listeningSockets()
	for _, each := range processes {
		folder := "/proc/" + strconv.Itoa(each.PID) + "/fd/"
		for _, fd := range firstEntries(folder) {
			name, _ := os.Readlink(folder + fd)
			p.servers[each.PID] = p.servers[each.PID] || listening[name]
			isDevice := strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name, "/dev/shm/")
			if isDevice || !strings.HasPrefix(name, "pipe:") && !strings.HasPrefix(name, "/") {
				continue
			}
			// The link's permissions are the descriptor's. A FIFO is often opened both ways, so as not to block.
			link, err := os.Lstat(folder + fd)
			if err != nil {
				continue
			}
			const writable fs.FileMode = 0o200
			if link.Mode()&writable == 0 || fd == "0" {
				p.reads[each.PID] = append(p.reads[each.PID], name)
			} else {
				p.writers[name] = append(p.writers[name], each.PID)
			}
		}
	}
	return p
}

func firstEntries(folder string) []string {
	entries, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer entries.Close()
	names, _ := entries.Readdirnames(firstDescriptors)
	return names
}

// listeningSockets returns the names in /proc of those on the given ports, or on any.
func listeningSockets(ports ...uint16) map[string]bool {
	names := map[string]bool{}
	if table, err := sockdiag.Open(ports...); err == nil {
		defer table.Close()
		_ = table.Listeners(func(socket *sockdiag.Socket) {
			names["socket:["+strconv.FormatUint(uint64(socket.Inode), 10)+"]"] = true
		})
	}
	return names
}

// assumeWriters is for an app that has already ended: who wrote to the pipes on its leftovers' stdin can no longer be seen.
func (p *pipelines) assumeWriters(app int) {
	own, _ := os.Readlink("/proc/self/fd/0")
	for pid := range p.reads {
		if input, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/0"); input != own {
			p.writers[input] = append(p.writers[input], app)
		}
	}
}

// feeds says whether a process, with its descendants, reads from one outside them. A server that is fed by
// something that is not one is the app itself, as in: cat settings | app.
func (p *pipelines) feeds(family []process) bool {
	within := func(pid int) bool { return slices.ContainsFunc(family, func(m process) bool { return m.PID == pid }) }
	serves := slices.ContainsFunc(family, func(m process) bool { return p.servers[m.PID] })
	for _, member := range family {
		for _, input := range p.reads[member.PID] {
			if slices.ContainsFunc(p.writers[input], func(writer int) bool { return !within(writer) && (!serves || p.servers[writer]) }) {
				return true
			}
		}
	}
	return false
}

// exceptReaders leaves out the processes that read others' output, and their descendants.
func (p *pipelines) exceptReaders(processes []process, main int) []process {
	spared := map[int]bool{}
	for _, each := range processes {
		// A server's workers read from their master.
		if family := familyOf(each, processes); each.PID != main && !p.servers[each.PID] && p.feeds(family) {
			for _, member := range family {
				spared[member.PID] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(processes), func(each process) bool { return spared[each.PID] })
}

// lastReaders times the readers that are left once their writers have gone.
type lastReaders struct {
	activity      health.Activity
	began, active time.Time
	pauses        pause.History
}

// due says whether the readers have been idle or waited for long enough to be signalled. The activity of one that
// handles the signal is ignored: the signal does it no harm, and it may be waiting for it.
func (l *lastReaders) due(processes []process, sig syscall.Signal) bool {
	now := time.Now()
	if l.pauses.Poll(now, descendantPoll); l.began.IsZero() {
		l.began, l.active = now, now
	}
	fragile := slices.DeleteFunc(slices.Clone(processes), func(p process) bool { return inSignalMask(p.PID, "SigCgt", sig) })
	var meter activityMeter
	defer meter.close()
	activity, _ := meter.measure(fragile)
	if activity != l.activity || slices.ContainsFunc(fragile, blockedOnOutput) {
		l.activity, l.active = activity, now
	}
	return l.pauses.Since(l.active) >= readerIdleTimeout || l.pauses.Since(l.began) >= readerLimit
}

func blockedOnOutput(p process) bool {
	where, _ := p.Wchan()
	return strings.HasSuffix(where, "pipe_write")
}
