//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// memory looks at a proxy that has been used a little, and then as it holds more and more idle connections.
func memory(_ context.Context, t target) ([]figure, error) {
	var held []net.Conn
	defer func() {
		for _, conn := range held {
			conn.Close()
		}
	}()
	residentWith := func(connections int) (float64, error) {
		for scratch := make([]byte, 4096); len(held) < connections; {
			conn, err := net.Dial("tcp", t.address)
			if err != nil {
				return 0, err
			}
			held = append(held, conn)
			_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
			if err := exchange(conn, scratch); err != nil {
				return 0, err
			}
		}
		time.Sleep(t.duration)
		memory, err := t.proxy.memory()
		return float64(memory.Rss), err
	}

	// This makes shutdownproxy load what it needs for its metrics.
	if t.admin != "" {
		if err := get(t.admin, "/metrics"); err != nil {
			return nil, err
		}
	}
	idle, err := residentWith(1)
	figures := []figure{{row: "Resident memory when idle, MB", value: idle / 1e6}}
	for _, connections := range []int{500, 5000} {
		if err != nil {
			break
		}
		var resident float64
		resident, err = residentWith(1 + connections)
		figures = append(figures, figure{row: fmt.Sprintf("Memory per idle connection, at %d, KB", connections), value: (resident - idle) / 1e3 / float64(connections)})
	}
	return figures, err
}

// get uses a new connection, as the kubelet does.
func get(address, path string) error {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
