//go:build linux

// Command bench compares shutdownproxy with HAProxy, nginx, Go's ReverseProxy and no proxy, on loopback.
// docs/results.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

// The proxy has one core to itself; the load and the backend share the other.
const loadCore, proxyCore, anyCore = 0, 1, -1

func main() {
	if len(os.Args) > 1 && os.Args[1] == reverseProxyCommand {
		serveReverseProxy(os.Args[2:])
	}
	// Capture needs a pod's network, which only root can make.
	if os.Getuid() == 0 {
		if err := testnet.Isolate(); err != nil {
			log.Fatal(err)
		}
	}
	binaries := flag.String("shutdownproxy", "bin/shutdownproxy", "the binary; several, with commas, are compared")
	rounds := flag.Int("rounds", 5, "rounds, in each of which every contender runs once")
	duration := flag.Duration("duration", 2*time.Second, "length of one measurement")
	work := flag.String("work", "", "regular expression for the workloads to run")
	peers := flag.String("peers", "", "regular expression for the other contenders to run, beside HAProxy and no proxy")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, strings.Split(*binaries, ","), *rounds, *duration, *work, *peers)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, binaries []string, rounds int, duration time.Duration, work, peers string) error {
	wantedWork, workErr := regexp.Compile(work)
	wantedPeers, peersErr := regexp.Compile(peers)
	switch {
	case workErr != nil || peersErr != nil:
		return errors.Join(workErr, peersErr)
	case rounds < 1 || duration < time.Second:
		return errors.New("give at least one round of at least 1s")
	case runtime.NumCPU() < 2:
		return errors.New("two cores are needed: one for the proxy and one for the load")
	}
	b, err := newBed(ctx, duration)
	if err != nil {
		return err
	}
	defer b.close()
	field := contenders(binaries, wantedPeers)

	// This comes first because the rest fill the kernel's table with closed connections, which a watch's poll has to pass over.
	if wantedWork.MatchString("idle") {
		if err := measureIdle(ctx, os.Stdout, field, rounds); err != nil {
			return err
		}
	}
	if wantedWork.MatchString("capture") && os.Getuid() == 0 {
		if err := b.measureCapture(ctx, os.Stdout, binaries[0], rounds); err != nil {
			return err
		}
	}
	var results table
	for _, w := range workloads {
		if !wantedWork.MatchString(w.name) {
			continue
		}
		for round := range rounds {
			fmt.Fprintf(os.Stderr, "%s: round %d of %d\n", w.name, round+1, rounds)
			// A different one goes first each time, so that drift and leftovers favour none.
			for i := range field {
				c := field[(i+round)%len(field)]
				if c.name == direct && !w.withDirect {
					continue
				}
				figures, err := b.measure(ctx, c, w)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", w.name, c.name, err)
				}
				results.add(c.name, figures)
			}
		}
	}
	if len(results) > 0 {
		results.print(os.Stdout, field)
	}
	if wantedWork.MatchString("watch") {
		return b.measureWatch(ctx, os.Stdout, binaries[0], rounds)
	}
	return nil
}
