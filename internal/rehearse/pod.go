package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	loopback = "127.0.0.1"
	// An app may take this many times --timeout to listen.
	startTimeouts = 3

	portFix = "give the port that it always uses as --port, or make it listen on loopback at $PORT, or put {port} in its arguments"
)

// pod is a copy of the app, in one of the forms.
type pod struct {
	*process
	// port is the app's. address is where its clients connect, and admin is set if shutdownproxy is there.
	port, address, admin string
}

// startPod returns once the pod has answered each kind of client.
func (r *rehearsal) startPod(ctx context.Context, form Form) (*pod, error) {
	ports, err := freePorts(3)
	if err != nil {
		return nil, err
	}
	p := &pod{port: ports[0]}
	if r.Port != 0 {
		// The load must reach nothing but the app that we start.
		if p.port = strconv.Itoa(r.Port); loopbackOf(p.port) != "" {
			return nil, fmt.Errorf("something already listens on port %s, which the app needs; stop it first", p.port)
		}
	}
	command := make([]string, len(r.Command))
	for i, word := range r.Command {
		command[i] = strings.ReplaceAll(word, "{port}", p.port)
	}
	if form == watch || form == relay {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		p.admin = net.JoinHostPort(loopback, ports[1])
		source := []string{"--watch", p.port}
		if form == relay {
			p.address = net.JoinHostPort(loopback, ports[2])
			source = []string{"--listen", p.address, "--upstream", net.JoinHostPort(r.host, p.port)}
		}
		command = slices.Concat([]string{self, "run", "--admin", p.admin, "--platform", "kubernetes", "--termination-log", os.DevNull},
			source, r.runFlags(), []string{"--"}, command)
	}
	// Any variable of ours would be a flag, and the advice would then not be what was tried.
	environment := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SHUTDOWNPROXY_") })
	if p.process, err = startProcess(killLeftovers, command, append(environment, "PORT="+p.port)); err != nil {
		return nil, err
	}
	if err = r.awaitListening(ctx, p); err == nil {
		err = r.awaitAnswers(ctx, p)
	}
	if err != nil {
		defer p.close()
		return nil, r.blame(p, err)
	}
	return p, nil
}

func freePorts(count int) (ports []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

func accepts(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

// loopbackOf returns the loopback address on which a port accepts connections, or "".
func loopbackOf(port string) string {
	for _, host := range []string{loopback, "::1"} {
		if accepts(net.JoinHostPort(host, port)) {
			return host
		}
	}
	return ""
}

func (p *pod) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, p.address)
}

func (r *rehearsal) awaitListening(ctx context.Context, p *pod) error {
	began, polled := time.Now(), time.Now()
	var elsewhere []netip.AddrPort
	var elsewhereSince time.Time
	return poll(ctx, func() (bool, error) {
		if host := loopbackOf(p.port); host != "" {
			r.host, p.address = host, cmp.Or(p.address, net.JoinHostPort(host, p.port))
			return true, nil
		}
		if p.admin == "" && time.Since(polled) > r.Timeout/10 {
			if polled = time.Now(); len(elsewhere) == 0 {
				elsewhereSince = polled
			}
			elsewhere = p.listening()
		}
		switch {
		case p.hasEnded() && p.exitCode() == 0:
			return false, errors.New("the app exited with code 0 before it listened; it must be a server, and stay in the foreground")
		case p.hasEnded() && r.host != "":
			return false, fmt.Errorf("the app did not start again: it exited with code %d before it listened; it is started four times, so one run must leave nothing in the way of the next", p.exitCode())
		case p.hasEnded():
			return false, fmt.Errorf("the app did not start: it exited with code %d before it listened", p.exitCode())
		// An app may open its metrics port well before its main one.
		case len(elsewhere) > 0 && time.Since(elsewhereSince) > r.Timeout:
			return false, r.adoptPort(p, elsewhere)
		case time.Since(began) > startTimeouts*r.Timeout:
			return false, fmt.Errorf("the app never listened on its PORT, %s, in %v; %s. If it is only slow, raise --timeout", p.port, startTimeouts*r.Timeout, portFix)
		}
		return false, nil
	})
}

// adoptPort takes the only port of an app that ignores PORT for its fixed one.
func (r *rehearsal) adoptPort(p *pod, listening []netip.AddrPort) error {
	port := listening[0].Port()
	several := slices.ContainsFunc(listening, func(other netip.AddrPort) bool { return other.Port() != port })
	if r.Port != 0 || r.host != "" || several {
		return fmt.Errorf("the app ignores PORT: it was given %s, and listens on %v; %s", p.port, listening, portFix)
	}
	r.Port, p.port = int(port), strconv.Itoa(int(port))
	if loopbackOf(p.port) == "" {
		return fmt.Errorf("the app listens only on %v; make it listen on loopback too", listening)
	}
	r.traffic.note(fmt.Sprintf("The app ignores PORT, so it was rehearsed on its own port. Give --port %d to skip the wait for that.", port))
	return nil
}

// awaitAnswers gives an app that listens before it is ready the time of one request to become so.
func (r *rehearsal) awaitAnswers(ctx context.Context, p *pod) error {
	const pause = 500 * time.Millisecond
	var due time.Time
	deadline := time.Now().Add(r.Timeout)
	return poll(ctx, func() (bool, error) {
		if time.Now().Before(due) {
			return false, nil
		}
		err := p.checkReadiness(ctx)
		if err == nil {
			err, due = r.traffic.check(ctx, r.traffic.network(p.dial)), time.Now().Add(pause)
		}
		if err == nil || isRejection(err) || p.hasEnded() || time.Now().After(deadline) {
			return true, err
		}
		return false, nil
	})
}

// checkReadiness matters because a pod that has never been ready has no drain.
func (p *pod) checkReadiness(ctx context.Context) error {
	if p.admin == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reply, err := load.NewClient(load.Network{}, load.OnePerCall).Do(ctx, load.Call{URL: "http://" + p.admin + config.ReadyPath})
	if err != nil || reply.Status != http.StatusOK || !accepts(p.address) {
		return errors.New("shutdownproxy did not become ready in front of the app")
	}
	return nil
}

var errExited = errors.New("the app exited")

// blame explains a fault of a pod that nobody has told to stop.
func (r *rehearsal) blame(p *pod, err error) error {
	if _, failed := errors.AsType[*failure](err); failed || errors.Is(err, errExited) {
		// A crash reaches the clients first.
		select {
		case <-p.ended:
			err = fmt.Errorf("the app exited with code %d, without any shutdown", p.exitCode())
		case <-time.After(200 * time.Millisecond):
		}
	}
	return p.withOutput(r.traffic.explain("the app", err), r.traffic.quote)
}
