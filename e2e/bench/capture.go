//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

const appPort, haproxyPort, adminPort = 8080, 8000, 9740

// pod is a network of its own, with a backend and a proxy that lets the backend see its clients' addresses.
type pod struct {
	*testnet.Peer
	backend *server
	// front is the port that clients call.
	front   int
	command []string
}

func (p *pod) address(port int) string { return netip.AddrPortFrom(p.Far[0], uint16(port)).String() }

func (p *pod) run(words ...string) error {
	if output, err := p.Command(words...).CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", words, err, output)
	}
	return nil
}

// newPod's backend refuses a request that does not come from the client's address, which fails the measurement.
func (b *bed) newPod(ctx context.Context, name string) (*pod, error) {
	peer, err := testnet.NewPeer()
	if err != nil {
		return nil, err
	}
	p := &pod{Peer: peer}
	command, err := nginxCommand(filepath.Join(b.folder, name), fmt.Sprintf(
		`server { listen %d backlog=4096; location = / { if ($remote_addr != %v) { return 403; } return 200 %s; } }`, appPort, p.Near[0], strings.Repeat("x", smallBody)))
	if err == nil {
		p.backend, err = startServer(ctx, proxyCore, p.address(appPort), append(p.Launcher(), command...))
	}
	return p, err
}

func (p *pod) useCapture(binary string) error {
	p.front, p.command = appPort, []string{binary, "sidecar", "--hook-token", "none", "--capture", fmt.Sprint(appPort)}
	return p.run(binary, "capture", "--port", fmt.Sprint(appPort))
}

// useHAProxy routes the backend's answers back to HAProxy, which needs no connection tracking. A connection that has one
// client's address cannot serve another, so none is shared, although this load has only one address.
func (p *pod) useHAProxy(folder string) error {
	path := filepath.Join(folder, "transparent.cfg")
	p.front, p.command = haproxyPort, []string{"haproxy", "-db", "-f", path}
	return errors.Join(
		p.run("ip", "rule", "add", "ipproto", "tcp", "sport", fmt.Sprint(appPort), "lookup", "100"),
		p.run("ip", "route", "add", "local", "default", "dev", "lo", "table", "100"),
		os.WriteFile(path, fmt.Appendf(nil, `
global
  nbthread 1
  maxconn 6000
defaults
  mode http
  http-reuse never
  timeout connect 5s
  timeout client 5m
  timeout server 5m
listen relay
  bind :%d
  bind :%d
  source 0.0.0.0 usesrc clientip
  server app %s
`, haproxyPort, adminPort, p.address(appPort)), 0o600))
}

func (p *pod) startProxy(ctx context.Context, core int) (*server, error) {
	return startServer(ctx, core, p.address(adminPort), slices.Concat(p.Launcher(), p.command))
}

func (p *pod) measure(ctx context.Context, w workload, duration time.Duration) ([]figure, error) {
	proxy, err := p.startProxy(ctx, proxyCore)
	if err != nil {
		return nil, err
	}
	defer proxy.stop()
	figures, err := w.run(ctx, target{address: p.address(p.front), duration: duration, proxy: proxy})
	// A relay that had stepped aside would have been measured for requests that it never saw.
	if strings.Contains(proxy.Output(), "overloaded") {
		err = errors.Join(err, errors.New("the relay was overloaded: "+proxy.Output()))
	}
	return figures, err
}

// The backend shares the proxy's core, since a relay that has a whole core's work steps aside.
var captureWorkloads = []workload{
	{run: flood("captured HTTP/1.1 request", wrk(64, "/"))},
	{run: flood("captured request on a new connection", wrk(16, "/", "-H", "Connection: close"))},
}

// measureCapture prints a table of its own.
func (b *bed) measureCapture(ctx context.Context, out io.Writer, binary string, rounds int) error {
	field := []contender{{name: "capture"}, {name: haproxy}}
	var pods []*pod
	for _, c := range field {
		p, err := b.newPod(ctx, c.name)
		if err != nil {
			return err
		}
		defer p.backend.stop()
		pods = append(pods, p)
	}
	if err := errors.Join(pods[0].useCapture(binary), pods[1].useHAProxy(b.folder)); err != nil {
		return err
	}
	var results table
	if err := pods[0].measureIdle(ctx, rounds, func(figures []figure) { results.add(field[0].name, figures) }); err != nil {
		return err
	}
	results.print(out, field[:1])
	results = nil
	for _, w := range captureWorkloads {
		for turn := range 2 * rounds {
			i := (turn + turn/2) % 2
			figures, err := pods[i].measure(ctx, w, b.duration)
			if err != nil {
				return fmt.Errorf("%s: %w", field[i].name, err)
			}
			results.add(field[i].name, figures)
		}
	}
	fmt.Fprintln(out)
	results.print(out, field)
	fmt.Fprintln(out)
	return nil
}

// measureIdle probes as the kubelet does an injected pod: the app twice in a period, and the sidecar six times.
func (p *pod) measureIdle(ctx context.Context, rounds int, add func([]figure)) error {
	proxy, err := p.startProxy(ctx, anyCore)
	if err != nil {
		return err
	}
	defer proxy.stop()
	admin, app := p.address(adminPort), p.address(appPort)
	probes := append(slices.Repeat([]probe{{admin, "/readyz"}}, 5), probe{admin, "/ping"}, probe{app, "/"}, probe{app, "/"})
	for round := range 1 + rounds {
		figures, err := idlePeriod([]idler{{server: proxy, probes: probes}})
		if err != nil {
			return err
		} else if round > 0 {
			add(figures[0])
		}
	}
	return nil
}
