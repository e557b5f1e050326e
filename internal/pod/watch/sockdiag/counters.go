package sockdiag

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

var errNoCounter = errors.New("the kernel's TCP counters are incomplete")

// ReadOpens returns the counts so far.
func ReadOpens() (Opens, error) {
	counts, err := readTCP("PassiveOpens", "ActiveOpens")
	return Opens{Accepted: counts[0], Dialled: counts[1]}, err
}

// ReadResets counts the resets that the namespace has sent, over all ports, less those that broke an open
// connection and those of its own dials that failed. The kernel keeps no count of refusals alone.
func ReadResets() (int64, error) {
	counts, err := readTCP("OutRsts", "EstabResets", "AttemptFails")
	return int64(counts[0] - counts[1] - counts[2]), err
}

// An idle watch reads this every second. Opening it and parsing all of it, as procfs does, was a third of that watch's cost.
var openCounters = sync.OnceValues(func() (int, error) {
	const path = "/proc/self/net/snmp"
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("open "+path, err)
})

// readTCP returns a count for each name, even with an error.
func readTCP(names ...string) ([]uint64, error) {
	counts := make([]uint64, len(names))
	fd, err := openCounters()
	if err != nil {
		return counts, err
	}
	var text [8 << 10]byte
	n, err := unix.Pread(fd, text[:], 0)
	if err != nil {
		return counts, err
	}
	// One line has the names, and the next their values.
	_, rest, _ := bytes.Cut(text[:n], []byte("\nTcp:"))
	header, rest, _ := bytes.Cut(rest, []byte("\nTcp:"))
	row, _, whole := bytes.Cut(rest, []byte("\n"))
	columns, values := bytes.Fields(header), bytes.Fields(row)
	for i, name := range names {
		column := slices.IndexFunc(columns, func(c []byte) bool { return string(c) == name })
		if !whole || column < 0 || column >= len(values) {
			return counts, errNoCounter
		}
		if counts[i], err = strconv.ParseUint(string(values[column]), 10, 64); err != nil {
			return counts, err
		}
	}
	return counts, nil
}

// OnHostNetwork says whether this is the machine's own namespace, whose counters are every program's. Only that has this setting.
func OnHostNetwork() bool {
	_, err := os.Stat("/proc/sys/net/core/netdev_max_backlog")
	return err == nil
}
