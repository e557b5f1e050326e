package proxy

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// CPU is judged over windows of this length, and is short after two bad ones in a row. One alone may be a pause of the whole machine.
	cpuWindow = 500 * time.Millisecond
	// After a round with events the loop waits for 5 ms at most, so a longer gap than this is time in which it was not let run.
	stallAfter = 20 * time.Millisecond
	// A window is bad if this much of it went in stalls, as under a CPU limit, or this much in work, since the loop has one thread.
	mostStalled, mostBusy = 0.25, 0.9
	// A relay that does less work than lightWork in a window may be waiting its turn on a busy node, as its app is, and stepping aside would
	// only cost it its clients. It does so only if it is throttled or all but stopped, and never with less work than leastWork.
	lightWork, leastWork, allButStopped = 50 * time.Millisecond, time.Millisecond, 0.8
)

// cpuMeter finds out whether the loop gets the CPU that it needs. It has no timer, so an idle relay pays nothing for it.
type cpuMeter struct {
	// last is the end of the latest round, if that had events.
	last time.Time
	// The window began at began, when the process had used this much CPU.
	began         time.Time
	used, stalled time.Duration
	wasBad        bool
	// throttled may be nil, and throttles is what it last returned.
	throttled func() uint64
	throttles uint64
}

// isShort is called after each round.
func (m *cpuMeter) isShort(hadEvents bool) bool {
	if !hadEvents && m.last.IsZero() {
		return false
	}
	return m.note(time.Now(), hadEvents, cpuUsed)
}

func (m *cpuMeter) note(now time.Time, hadEvents bool, cpuUsed func() time.Duration) (short bool) {
	if gap := now.Sub(m.last); !m.last.IsZero() && gap > stallAfter {
		m.stalled += gap
	}
	if m.last = now; !hadEvents {
		m.last = time.Time{}
	}
	length := now.Sub(m.began)
	if length < cpuWindow {
		return false
	}
	used := cpuUsed()
	busy, stalledShare := used-m.used, m.stalled.Seconds()/length.Seconds()
	heldBack := busy > leastWork && stalledShare > mostStalled && (busy > lightWork || stalledShare > allButStopped || m.wasThrottled())
	bad := heldBack || busy.Seconds() > mostBusy*length.Seconds()
	short = bad && m.wasBad
	m.began, m.used, m.stalled, m.wasBad = now, used, 0, bad
	return short
}

func (m *cpuMeter) wasThrottled() bool {
	before := m.throttles
	if m.throttled != nil {
		m.throttles = m.throttled()
	}
	return m.throttles > before
}

func cpuUsed() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}

// trackingIsNearlyFull says whether the namespace has used half of the entries that connection tracking allows it.
// A relayed connection takes two, and one that goes straight to the app takes one. A full table drops new connections.
func trackingIsNearlyFull() bool {
	read := func(name string) int {
		text, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_" + name)
		n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return n
	}
	most := read("max")
	return most > 0 && read("count") > most/2
}
