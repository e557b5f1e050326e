package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// patience bounds every wait. Only a failure uses it up.
const patience = 30 * time.Second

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
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	addresses, err := freeAddresses(4)
	if err != nil {
		return err
	}
	direct, relayed, upstream, admin := addresses[0], addresses[1], addresses[2], addresses[3]
	bare, err := start(direct, app)
	if err != nil {
		return err
	}
	defer bare.end(syscall.SIGKILL)
	wrapped, err := start(relayed, slices.Concat([]string{binary, "run"}, stallFlags,
		[]string{"--listen", relayed, "--upstream", upstream, "--admin", admin, "--termination-log", os.DevNull, "--", app})...)
	if err != nil {
		return err
	}
	// A kill would orphan its app, which it ends by itself within seconds.
	defer wrapped.end(syscall.SIGTERM)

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
	case <-wrapped.exited:
	case <-ctx.Done():
		return fmt.Errorf("waiting for the deadlocked app to go: %w", ctx.Err())
	}
	after := time.Since(signalled).Seconds()

	select {
	case <-bare.exited:
		return errors.New("the bare app has gone, so it was not deadlocked")
	default:
		fmt.Fprintf(out, "  bare     still there at %.1fs; a kubelet would wait the whole 300s\n", after)
	}
	log := wrapped.log.String()
	report, place := outcome.FindStringSubmatch(log), stuckHandler.FindStringSubmatch(log)
	if report == nil || place == nil {
		return fmt.Errorf("the wrapped app's log lacks its report or its stacks:\n%s", log)
	}
	fmt.Fprintf(out, "  wrapped  gone after %.1fs; its report says %s\n           %d goroutine stacks in its log show where it was stuck: %s\n",
		after, report[1], len(stackHeading.FindAllString(log, -1)), place[1])
	return nil
}

type process struct {
	*exec.Cmd
	// log may be read once exited is closed.
	log    bytes.Buffer
	exited chan struct{}
}

func start(address string, command ...string) (*process, error) {
	p := &process{Cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	// Nothing is inherited, since any SHUTDOWNPROXY_ variable would be a flag.
	p.Env = []string{"HOST=" + loopback, "PORT=" + strings.TrimPrefix(address, loopback+":")}
	p.Stdout, p.Stderr = &p.log, &p.log
	// In a group of its own, it does not take the user's Ctrl-C for the start of a drain.
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	return p, nil
}

func (p *process) end(sig syscall.Signal) {
	_ = p.Process.Signal(sig)
	select {
	case <-p.exited:
	case <-time.After(patience):
		_ = p.Process.Kill()
	}
}

func freeAddresses(count int) (addresses []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func awaitOK(ctx context.Context, call load.Call) error {
	for client := load.NewClient(load.Network{}, load.OnePerCall); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if reply, err := client.Do(ctx, call); err == nil && reply.Status == http.StatusOK {
			return nil
		}
	}
	return ctx.Err()
}
