//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

const (
	watchedConnections = 10_000
	// By now a watch has polled the load, and chosen how closely to follow it.
	watchWarmUp = 2 * time.Second
)

// watchRow is one measurement of a watch on the backend's own port.
type watchRow struct {
	name    string
	measure func(context.Context) (float64, error)
}

// measureWatch prints a table of its own, since a watch has no peer but its absence. It shares the backend's core, so all its cost shows.
func (b *bed) measureWatch(ctx context.Context, out io.Writer, binary string, rounds int) error {
	kept, dialling := wrk(64, "/"), wrk(16, "/", "-H", "Connection: close")
	throughput := func(g generator) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) { return b.watchedThroughput(ctx, binary, g) }
	}
	share := func(draining bool, connections int, g generator) func(context.Context) (float64, error) {
		return func(ctx context.Context) (float64, error) {
			return b.watchsShare(ctx, binary, draining, connections, g)
		}
	}
	fmt.Fprint(out, "\n| A watch | Median (range) |\n|---|---|\n")
	for _, row := range []watchRow{
		{"Throughput with it ÷ without, on kept connections", throughput(kept)},
		{"Throughput with it ÷ without, on new connections", throughput(dialling)},
		{"Share of a core while serving new connections", share(false, 0, dialling)},
		{"Share of a core in a drain, with new connections", share(true, 0, dialling)},
		{fmt.Sprintf("Share of a core in a drain, with %d connections", watchedConnections), share(true, watchedConnections, kept)},
	} {
		values := make([]float64, rounds)
		for round := range values {
			fmt.Fprintf(os.Stderr, "%s: round %d of %d\n", row.name, round+1, rounds)
			var err error
			if values[round], err = row.measure(ctx); err != nil {
				return fmt.Errorf("%s: %w", row.name, err)
			}
		}
		fmt.Fprintf(out, "| %s | %.3f (%.3f–%.3f) |\n", row.name, median(values), slices.Min(values), slices.Max(values))
	}
	return nil
}

func (b *bed) startWatch(ctx context.Context, binary string) (*server, error) {
	addresses, err := testport.Free(2)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(b.http1)
	return startServer(ctx, loadCore, addresses[0], []string{
		binary, "sidecar", "--hook-token", "none", "--watch", port, "--admin", addresses[0], "--grace", "1h", "--min-wait", "30m",
	})
}

// watchedThroughput measures without a watch before and after, which cancels any drift.
func (b *bed) watchedThroughput(ctx context.Context, binary string, g generator) (float64, error) {
	load := target{address: b.http1, duration: b.duration}
	before, _, err := g.drive(ctx, load)
	if err != nil {
		return 0, err
	}
	watch, err := b.startWatch(ctx, binary)
	if err != nil {
		return 0, err
	}
	var watched float64
	if _, _, err = g.drive(ctx, target{address: b.http1, duration: watchWarmUp}); err == nil {
		watched, _, err = g.drive(ctx, load)
	}
	watch.stop()
	if err != nil {
		return 0, err
	}
	after, _, err := g.drive(ctx, load)
	return 2 * watched / (before + after), err
}

func (b *bed) watchsShare(ctx context.Context, binary string, draining bool, connections int, g generator) (float64, error) {
	for range connections {
		conn, err := net.Dial("tcp", b.http1)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
			return 0, err
		}
	}
	watch, err := b.startWatch(ctx, binary)
	if err != nil {
		return 0, err
	}
	defer watch.stop()
	if draining {
		if err := watch.Process.Signal(syscall.SIGTERM); err != nil {
			return 0, err
		}
	}
	if _, _, err = g.drive(ctx, target{address: b.http1, duration: watchWarmUp}); err != nil {
		return 0, err
	}
	_, cpu, err := g.drive(ctx, target{address: b.http1, duration: b.duration, proxy: watch})
	return cpu.Seconds() / b.duration.Seconds(), err
}
