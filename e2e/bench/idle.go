//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

// The kubelet's default.
const probePeriod = 10 * time.Second

// idler is a sidecar with both probes and no traffic, beside an app of its own.
type idler struct {
	name string
	*server
	// probes are those of one period. Idlers that run side by side have as many.
	probes []probe
}

type probe struct{ address, path string }

// measureIdle prints a table of its own. Its sidecars run side by side, and each round is one period of their probes.
func measureIdle(ctx context.Context, out io.Writer, field []contender, rounds int) error {
	var idlers []idler
	var columns []contender
	for i, c := range field {
		for _, form := range []string{"relay", "watch"} {
			// An earlier revision may have no watch.
			if c.binary == "" || i > 0 && form == "watch" {
				continue
			}
			app := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			defer app.Close()
			started, err := startIdler(ctx, c, form, app.Listener.Addr().String())
			if err != nil {
				return err
			}
			defer started.stop()
			idlers, columns = append(idlers, started), append(columns, contender{name: started.name})
		}
	}
	var results table
	// The first period has the start in it.
	for round := range 1 + rounds {
		fmt.Fprintf(os.Stderr, "idle: round %d of %d\n", round, rounds)
		figures, err := idlePeriod(idlers)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		for i := 0; round > 0 && i < len(idlers); i++ {
			results.add(idlers[i].name, figures[i])
		}
	}
	results.print(out, columns)
	fmt.Fprintln(out)
	return nil
}

func startIdler(ctx context.Context, c contender, form, app string) (idler, error) {
	addresses, err := testport.Free(2)
	if err != nil {
		return idler{}, err
	}
	command := []string{
		c.binary, "sidecar", "--hook-token", "none", "--admin", addresses[0],
		"--liveness", "http://" + app + "/live", "--readiness", "http://" + app + "/ready", "--probe-period", probePeriod.String(),
	}
	if _, port, _ := net.SplitHostPort(app); form == "watch" {
		command = append(command, "--watch", port)
	} else {
		command = append(command, "--listen", addresses[1], "--upstream", app)
	}
	started, err := startServer(ctx, anyCore, addresses[0], command)
	if err == nil {
		err = get(addresses[0], "/metrics")
	}
	return idler{c.name + ", " + form, started, []probe{{addresses[0], "/livez"}, {addresses[0], "/readyz"}}}, err
}

// idlePeriod plays the kubelet for one period.
func idlePeriod(idlers []idler) ([][]figure, error) {
	before := make([]usage, len(idlers))
	var errs []error
	for i, each := range idlers {
		used, err := each.usage()
		before[i], errs = used, append(errs, err)
	}
	gap := probePeriod / time.Duration(len(idlers[0].probes))
	for i := range idlers[0].probes {
		time.Sleep(gap / 2)
		for _, each := range idlers {
			errs = append(errs, get(each.probes[i].address, each.probes[i].path))
		}
		time.Sleep(gap / 2)
	}
	figures := make([][]figure, len(idlers))
	for i, each := range idlers {
		used, usageErr := each.usage()
		memory, memoryErr := each.memory()
		errs = append(errs, usageErr, memoryErr)
		figures[i] = []figure{
			{row: "An idle sidecar's CPU, millicores", value: 1000 * (used.cpu - before[i].cpu).Seconds() / probePeriod.Seconds()},
			{row: "Its threads' wake-ups a second", value: float64(used.runs-before[i].runs) / probePeriod.Seconds()},
			{row: "Its private memory, MB", value: float64(memory.Anonymous) / 1e6},
			{row: "Its resident memory, MB", value: float64(memory.Rss) / 1e6},
		}
	}
	return figures, errors.Join(errs...)
}
