//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	latencyGap    = time.Millisecond
	latencyWarmUp = 100
)

// exchange makes one request for the small body.
func exchange(conn io.ReadWriter, scratch []byte) error {
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
		return err
	}
	for got := 0; got < len(scratch); {
		n, err := conn.Read(scratch[got:])
		if err != nil {
			return err
		}
		got += n
		if head, body, whole := bytes.Cut(scratch[:got], []byte("\r\n\r\n")); whole && !bytes.HasPrefix(head, []byte("HTTP/1.1 200")) {
			return fmt.Errorf("the answer was %q", head)
		} else if len(body) == smallBody {
			return nil
		}
	}
	return io.ErrShortBuffer
}

// blocking is a socket that waits in the kernel, so that Go's scheduler adds nothing to a timing, as it would to internal/rehearse/load's.
type blocking int

func (fd blocking) Write(p []byte) (int, error) { return unix.Write(int(fd), p) }

func (fd blocking) Read(p []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(fd), p); {
		case errors.Is(err, unix.EINTR):
		case n == 0:
			return 0, io.EOF
		default:
			return max(n, 0), err
		}
	}
}

func latency(ctx context.Context, t target) ([]figure, error) {
	conn, err := net.Dial("tcp", t.address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	file, err := conn.(*net.TCPConn).File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd := int(file.Fd())
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}); err != nil {
		return nil, err
	}

	// The thread must outlive this, since the kernel stops the servers that it started when it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, core unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &allowed) }()
	core.Set(loadCore)
	err = unix.SchedSetaffinity(0, &core)

	var times []float64
	scratch := make([]byte, 4096)
	for i, start := 0, time.Now(); err == nil && ctx.Err() == nil && i < latencyWarmUp+int(t.duration/latencyGap); i++ {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(max(0, int64(time.Duration(i)*latencyGap-time.Since(start))))), nil)
		sent := time.Now()
		if err = exchange(blocking(fd), scratch); i >= latencyWarmUp {
			times = append(times, float64(time.Since(sent))/float64(time.Microsecond))
		}
	}
	if err != nil || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	slices.Sort(times)
	return []figure{
		{row: "Added latency at 1,000 requests/s, p50, µs", value: times[len(times)/2], overDirect: true},
		{row: "Added latency at 1,000 requests/s, p99, µs", value: times[len(times)*99/100], overDirect: true},
	}, nil
}
