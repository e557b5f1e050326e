package logging

import (
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
)

const (
	// Thousands of lines, far more than a shutdown writes. Vital records have as much again.
	queueBytes = 1 << 20
	// A vital record overtakes a backlog of this size, which a slow reader might not get through before the exit.
	backlogBytes = 16 << 10
	// How long Sync waits, and how long Flush waits for a reader that takes nothing.
	syncTimeout, readerTimeout = 250 * time.Millisecond, 3 * time.Second
	pollPeriod                 = 5 * time.Millisecond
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

// flush waits until the queue is empty, the reader has stopped reading, or the limit has passed. Time in which this
// process was paused counts towards the limit, but the reader always gets syncTimeout of running time.
func (q *queue) flush(limit time.Duration) {
	var pauses pause.History
	began := time.Now()
	for progressed, before := began, -1; ; time.Sleep(pollPeriod) {
		q.mu.Lock()
		writing, written := q.writing, q.written
		q.mu.Unlock()
		now := time.Now()
		if pauses.Poll(now, pollPeriod); written != before {
			progressed, before = now, written
		}
		if !writing || pauses.Since(progressed) >= readerTimeout || now.Sub(began) > limit && pauses.Since(began) >= syncTimeout {
			return
		}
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
	time.Sleep(pollPeriod)
}
