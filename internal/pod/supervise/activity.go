package supervise

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// Probes go on coming to a deadlocked app, which may still accept them. So a connection on which the app has
	// sent nothing is no sign of life, until it has brought more than this.
	longestRequestHead = 16 << 10
	// The kernel stops announcing the ends of connections this long after the last measurement.
	followEndsFor = 5 * time.Second
)

// activityMeter measures what an app's processes do. The zero value is ready, for one goroutine in the app's network.
type activityMeter struct {
	// ends follows the ports on which the app listens, and answered is what it has sent on their connections that have ended.
	ends     *sockdiag.Ends
	ports    []uint16
	answered uint64
}

// measure returns false if any of the processes' I/O is hidden: work that cannot be seen is not idleness.
func (m *activityMeter) measure(processes []process) (total health.Activity, known bool) {
	sockets := map[uint32]bool{}
	for _, p := range processes {
		io, err := p.IO()
		if errors.Join(err, p.addSockets(sockets)) != nil {
			return total, false
		}
		total.Read += io.RChar
		total.Written += io.WChar
		total.CPU += time.Duration(int(p.stat.UTime+p.stat.STime)+p.stat.CUTime+p.stat.CSTime) * clockTick
	}
	// The kernel's counts for a process leave out send and recv, which Python and most C clients use.
	return total, len(processes) > 0 && (len(sockets) == 0 || m.addTCP(&total, sockets) == nil)
}

func (p process) addSockets(inodes map[uint32]bool) error {
	descriptors, err := p.FileDescriptors()
	for _, fd := range descriptors {
		file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", p.PID, fd))
		if number, isSocket := strings.CutPrefix(file, "socket:["); isSocket {
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
			inodes[uint32(inode)] = true
		}
	}
	return err
}

func (m *activityMeter) addTCP(total *health.Activity, inodes map[uint32]bool) error {
	table, err := sockdiag.Open()
	if err != nil {
		return err
	}
	defer table.Close()
	var ports []uint16
	listErr := errors.Join(table.Listeners(func(socket *sockdiag.Socket) {
		if inodes[socket.Inode] {
			ports = append(ports, socket.Local.Port())
		}
	}), table.Connections(func(socket *sockdiag.Socket) {
		switch {
		case !inodes[socket.Inode]:
		case socket.Sent > 0 || socket.Received > longestRequestHead:
			total.Transferred += socket.Acknowledged + socket.Received
		default:
			total.Unanswered += socket.Received
		}
	}))
	err = m.readEnds(ports)
	total.Transferred += m.answered
	return errors.Join(listErr, err)
}

// readEnds finds the answers on connections that came and went between two measurements.
func (m *activityMeter) readEnds(ports []uint16) (err error) {
	if slices.ContainsFunc(ports, func(port uint16) bool { return !slices.Contains(m.ports, port) }) {
		m.close()
		if m.ends, err = sockdiag.FollowEnds(ports...); err != nil {
			return err
		}
		m.ports = ports
	}
	if m.ends == nil {
		return nil
	}
	return errors.Join(m.ends.Read(func(socket *sockdiag.Socket) { m.answered += socket.Sent }), m.ends.FollowFor(followEndsFor))
}

func (m *activityMeter) close() {
	m.ends.Close()
	m.ends, m.ports = nil, nil
}
