package logging

import (
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Thousands of lines, far more than a shutdown writes. Vital records have as much again.
	queueBytes = 1 << 20
	// A vital record overtakes a backlog of this size, which a slow reader might not get through before the exit.
	backlogBytes = 16 << 10
	// How long Sync waits, and how long Flush waits for a reader that takes nothing.
	syncPatience, readerPatience = 250 * time.Millisecond, 3 * time.Second
	lookAgain                    = 5 * time.Millisecond
)

// queue holds lines for a reader that may be slow. A goroutine writes them for as long as there are any.
type queue struct {
	out io.Writer

	mu             sync.Mutex
	lines          []string
	bytes, dropped int
	// overtaken counts the lines at the front that were moved there, so that those keep their own order.
	overtaken int
	writing   bool
	written   int
}

// add queues what text returns, given the number of lines that were dropped before it.
func (q *queue) add(vital bool, text func(dropped int) string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes > 2*queueBytes || q.bytes > queueBytes && !vital {
		q.dropped++
		return
	}
	line, at := text(q.dropped), len(q.lines)
	if vital && q.bytes > backlogBytes {
		at = q.overtaken
		q.overtaken++
	}
	q.lines, q.bytes, q.dropped = slices.Insert(q.lines, at, line), q.bytes+len(line), 0
	if !q.writing {
		q.writing = true
		go q.write()
	}
}

func (q *queue) write() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.lines) > 0 {
		line := q.lines[0]
		q.lines[0] = ""
		q.lines, q.bytes, q.overtaken = q.lines[1:], q.bytes-len(line), max(0, q.overtaken-1)
		q.mu.Unlock()
		_ = writeAll(q.out, line)
		q.mu.Lock()
		q.written++
	}
	q.writing = false
}

// flush counts the reader's patience in looks, so that a pause of this process does not use it up.
func (q *queue) flush(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for looks, still, before := 0, time.Duration(0), -1; still < readerPatience; looks++ {
		q.mu.Lock()
		writing, written := q.writing, q.written
		q.mu.Unlock()
		if !writing || time.Now().After(deadline) && looks >= int(syncPatience/lookAgain) {
			return
		}
		if still += lookAgain; written != before {
			still, before = 0, written
		}
		time.Sleep(lookAgain)
	}
}

// writeAll writes all of text, however long that takes. A descriptor that is shared with an app may have been
// made non-blocking behind our back, as Node does to its pipes.
func writeAll(w io.Writer, text string) error {
	for {
		n, err := io.WriteString(w, text)
		switch text = text[max(n, 0):]; {
		case text == "":
			return nil
		case errors.Is(err, unix.EAGAIN):
			awaitRoom(w)
		case n <= 0:
			return err
		}
	}
}

func awaitRoom(w io.Writer) {
	if file, ok := w.(syscall.Conn); ok {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1) })
			return
		}
	}
	time.Sleep(lookAgain)
}
