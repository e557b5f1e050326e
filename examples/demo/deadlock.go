package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

var (
	stallFlags = []string{"--grace", "300s", "--liveness", "/healthz", "--stall-timeout", "3s", "--dump-signal", "QUIT"}

	stackHeading = regexp.MustCompile(`(?m)^goroutine \d+ `)
	stuckHandler = regexp.MustCompile(`\(\*app\)\.passLock\(.*\n\s+\S*?([^/\s]+\.go:\d+)`)
	outcome      = regexp.MustCompile(`"outcome":"(\w+)"`)
)

// deadlock stops a bare and a wrapped app side by side, and watches until the wrapped one has gone.
func deadlock(ctx context.Context, out io.Writer, binary, app string) error {
	fmt.Fprintf(out, "\n2/2  Deadlock it, bare and wrapped, and then send SIGTERM\n$ shutdownproxy run %s \\\n    %s -- %s\n\n",
		strings.Join(stallFlags[:4], " "), strings.Join(stallFlags[4:], " "), app)
	ctx, cancel := context.WithTimeout(ctx, testproc.Timeout)
	defer cancel()
	addresses, err := testport.Free(4)
	if err != nil {
		return err
	}
	direct, relayed, upstream, admin := addresses[0], addresses[1], addresses[2], addresses[3]
	bare, err := start(direct, app)
	if err != nil {
		return err
	}
	defer bare.Stop(syscall.SIGKILL)
	wrapped, err := start(relayed, slices.Concat([]string{binary, "run"}, stallFlags,
		[]string{"--listen", relayed, "--upstream", upstream, "--admin", admin, "--termination-log", os.DevNull, "--", app})...)
	if err != nil {
		return err
	}
	// A kill would orphan its app, which it ends by itself within seconds.
	defer wrapped.Stop(syscall.SIGTERM)

	// An app that has never passed its probe is taken to be starting, not stuck.
	for _, call := range []load.Call{
		{URL: "http://" + admin + "/livez"},
		{Method: http.MethodPost, URL: "http://" + direct + "/deadlock"}, {Method: http.MethodPost, URL: "http://" + relayed + "/deadlock"},
	} {
		if err := awaitOK(ctx, call); err != nil {
			return fmt.Errorf("waiting for %s: %w", call.URL, err)
		}
	}
	signalled := time.Now()
	if err := errors.Join(bare.Process.Signal(syscall.SIGTERM), wrapped.Process.Signal(syscall.SIGTERM)); err != nil {
		return err
	}
	select {
	case <-wrapped.Exited():
	case <-ctx.Done():
		return fmt.Errorf("waiting for the deadlocked app to go: %w", ctx.Err())
	}
	after := time.Since(signalled).Seconds()

	select {
	case <-bare.Exited():
		return errors.New("the bare app has gone, so it was not deadlocked")
	default:
		fmt.Fprintf(out, "  bare     still there at %.1fs; a kubelet would wait the whole 300s\n", after)
	}
	log := wrapped.Output()
	report, place := outcome.FindStringSubmatch(log), stuckHandler.FindStringSubmatch(log)
	if report == nil || place == nil {
		return fmt.Errorf("the wrapped app's log lacks its report or its stacks:\n%s", log)
	}
	fmt.Fprintf(out, "  wrapped  gone after %.1fs; its report says %s\n           %d goroutine stacks in its log show where it was stuck: %s\n",
		after, report[1], len(stackHeading.FindAllString(log, -1)), place[1])
	return nil
}

func start(address string, command ...string) (*testproc.Session, error) {
	cmd := exec.Command(command[0], command[1:]...)
	// Nothing is inherited, since any SHUTDOWNPROXY_ variable would be a flag.
	cmd.Env = []string{"HOST=" + loopback, "PORT=" + testport.Port(address)}
	// In a session of its own, it does not take the user's Ctrl-C for the start of a drain.
	return testproc.Launch(cmd)
}

func awaitOK(ctx context.Context, call load.Call) error {
	for client := load.NewClient(load.Network{}, load.OnePerCall); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if reply, err := client.Do(ctx, call); err == nil && reply.Status == http.StatusOK {
			return nil
		}
	}
	return ctx.Err()
}
