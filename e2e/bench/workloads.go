//go:build linux

package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// target is a running contender.
type target struct {
	address string
	// admin is set for shutdownproxy, and proxy for all but no proxy.
	admin    string
	proxy    *server
	duration time.Duration
}

type workload struct {
	name       string
	http2      bool
	withDirect bool
	run        func(context.Context, target) ([]figure, error)
}

var workloads = []workload{
	{name: "http1", withDirect: true, run: flood("HTTP/1.1 request", wrk(64, "/"))},
	{name: "http2", withDirect: true, http2: true, run: flood("HTTP/2 request", h2load)},
	{name: "large", run: largeBodies},
	{name: "connect", withDirect: true, run: flood("request on a new connection", wrk(16, "/", "-H", "Connection: close"))},
	{name: "latency", withDirect: true, run: latency},
	{name: "memory", run: memory},
}

// generator is a program that sends load, and how to read its output.
type generator struct {
	command   func(address, seconds string) []string
	succeeded *regexp.Regexp
	failed    *regexp.Regexp
}

func wrk(connections int, path string, flags ...string) generator {
	return generator{
		command: func(address, seconds string) []string {
			return append([]string{"wrk", "-t1", "-c", strconv.Itoa(connections), "-d", seconds, "--timeout", "30", "http://" + address + path}, flags...)
		},
		succeeded: regexp.MustCompile(`(\d+) requests in`),
		failed:    regexp.MustCompile(`Non-2xx|Socket errors`),
	}
}

var h2load = generator{
	command: func(address, seconds string) []string {
		return []string{"h2load", "-t1", "-c16", "-m10", "-D", seconds, "http://" + address + "/"}
	},
	succeeded: regexp.MustCompile(`(\d+) succeeded`),
	failed:    regexp.MustCompile(`[1-9]\d* (failed|errored|5xx)`),
}

// drive returns how many requests succeeded, and the CPU time that the proxy took for them.
func (g generator) drive(ctx context.Context, t target) (requests float64, cpu time.Duration, err error) {
	var before, after usage
	if t.proxy != nil {
		if before, err = t.proxy.usage(); err != nil {
			return 0, 0, err
		}
	}
	output, err := pinned(ctx, loadCore, g.command(t.address, strconv.Itoa(int(t.duration.Seconds())))...).CombinedOutput()
	if count := g.succeeded.FindSubmatch(output); count != nil {
		requests, _ = strconv.ParseFloat(string(count[1]), 64)
	}
	if err != nil || requests == 0 || g.failed.Match(output) {
		return 0, 0, fmt.Errorf("the load failed (%v):\n%s", err, output) //nolint:errorlint // It may be nil.
	}
	if t.proxy != nil {
		after, err = t.proxy.usage()
	}
	return requests, after.cpu - before.cpu, err
}

func flood(what string, g generator) func(context.Context, target) ([]figure, error) {
	return func(ctx context.Context, t target) ([]figure, error) {
		requests, cpu, err := g.drive(ctx, t)
		rate := figure{row: "&nbsp; thousands a second (" + what + ")", value: requests / t.duration.Seconds() / 1000, informative: true}
		if t.proxy == nil {
			return []figure{rate}, err
		}
		return []figure{{row: "CPU per " + what + ", µs", value: float64(cpu.Microseconds()) / requests}, rate}, err
	}
}

func largeBodies(ctx context.Context, t target) ([]figure, error) {
	requests, cpu, err := wrk(4, "/large").drive(ctx, t)
	return []figure{{row: "CPU per GB of large bodies, ms", value: cpu.Seconds() * 1000 / (requests * largeBody / 1e9)}}, err
}
