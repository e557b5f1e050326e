//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/procfs"
)

// memory measures a proxy that has been used a little, and then as it holds more and more idle connections.
func memory(_ context.Context, t target) ([]figure, error) {
	var held []net.Conn
	defer func() {
		for _, conn := range held {
			conn.Close()
		}
	}()
	memoryWith := func(connections int) (none procfs.ProcSMapsRollup, _ error) {
		for scratch := make([]byte, 4096); len(held) < connections; {
			conn, err := net.Dial("tcp", t.address)
			if err != nil {
				return none, err
			}
			held = append(held, conn)
			_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
			if err := exchange(conn, scratch); err != nil {
				return none, err
			}
		}
		time.Sleep(t.duration)
		return t.proxy.memory()
	}

	// This makes shutdownproxy load what it needs for its metrics.
	if t.admin != "" {
		if err := get(t.admin, "/metrics"); err != nil {
			return nil, err
		}
	}
	idle, err := memoryWith(1)
	// Anonymous pages are those that each pod pays for. The rest are of the program's file, which a node holds once.
	figures := []figure{
		{row: "Private memory when idle, MB", value: float64(idle.Anonymous) / 1e6},
		{row: "Resident memory when idle, MB", value: float64(idle.Rss) / 1e6},
	}
	for _, connections := range []int{500, 5000} {
		if err != nil {
			break
		}
		var busy procfs.ProcSMapsRollup
		busy, err = memoryWith(1 + connections)
		growth := float64(busy.Anonymous) - float64(idle.Anonymous)
		figures = append(figures, figure{row: fmt.Sprintf("Memory per idle connection, at %d, KB", connections), value: growth / 1e3 / float64(connections)})
	}
	return figures, err
}

// get uses a new connection, as the kubelet does.
func get(address, path string) error {
	request, _ := http.NewRequest(http.MethodGet, "http://"+address+path, nil) // The address is our own.
	request.Header.Set("User-Agent", "kube-probe/1.34")
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
