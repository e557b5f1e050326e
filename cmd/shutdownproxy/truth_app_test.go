//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	asVariedApp = "as-varied-app"
	beat        = 40 * time.Millisecond
)

// runVariedApp answers in every way that the relay tells apart. It dies of TERM, unless it is graceful.
func runVariedApp(graceful bool) {
	// A test that fails must not leave it behind.
	time.AfterFunc(testproc.Timeout, func() { os.Exit(99) })
	released, stopping := make(chan struct{}), make(chan struct{})
	// Each open WebSocket holds this for reading. Unlike a WaitGroup, it may be taken while the exit waits.
	var sockets sync.RWMutex
	server := &http.Server{Handler: variedRoutes(released, stopping, &sockets), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	signals := make(chan os.Signal, 2)
	if signal.Notify(signals, syscall.SIGUSR1); graceful {
		signal.Notify(signals, syscall.SIGTERM)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		panic(err)
	}
	go func() { _ = server.Serve(listener) }()
	fmt.Printf("app is up as %d\n", os.Getpid())
	for <-signals == syscall.SIGUSR1 {
		close(released)
	}
	close(stopping)
	// Shutdown checks less and less often whether it is done, which suits a grace period of 30 s and not one of 4 s.
	for err := context.DeadlineExceeded; errors.Is(err, context.DeadlineExceeded); {
		ctx, cancel := context.WithTimeout(context.Background(), beat)
		err = server.Shutdown(ctx)
		cancel()
	}
	sockets.Lock()
	os.Exit(0)
}

// variedRoutes keep on whether or not the client is there, as most apps do.
func variedRoutes(released, stopping <-chan struct{}, sockets *sync.RWMutex) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, id := r.URL.Query(), r.Header.Get("Id")
		fmt.Printf("app ran %s.\n", id)
		defer func() { fmt.Printf("app finished %s at %d\n", id, time.Now().UnixNano()) }()
		if query.Has("held") {
			<-released
		}
		takes, _ := time.ParseDuration(query.Get("for"))
		repeat := func(contentType, piece string, length time.Duration) {
			w.Header().Set("Content-Type", contentType)
			for end := time.Now().Add(length); time.Now().Before(end) && r.Context().Err() == nil; time.Sleep(beat) {
				fmt.Fprint(w, piece)
				w.(http.Flusher).Flush()
			}
		}
		switch r.URL.Path {
		case "/tokens":
			repeat("text/event-stream", "data: token\n\n", takes)
		case "/lines":
			repeat("application/x-ndjson", "{}\n", takes)
		case "/events":
			repeat("text/event-stream", query.Get("piece"), testproc.Timeout)
		case "/calls":
			repeat("application/grpc", "\x00\x00\x00\x00\x00", testproc.Timeout)
		case "/upgrade":
			conn, _, _ := w.(http.Hijacker).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n%s", r.Header.Get("Upgrade"), query.Get("piece"))
			if r.Header.Get("Upgrade") == "websocket" {
				sockets.RLock()
				go func() {
					defer sockets.RUnlock()
					<-stopping
					fmt.Fprint(conn, serviceRestart)
				}()
			}
			_, _ = io.Copy(io.Discard, conn)
		case "/backend":
			w.Header().Set("Backend", "stopped")
			w.WriteHeader(http.StatusBadGateway)
		default:
			time.Sleep(takes)
			size, _ := strconv.Atoi(query.Get("size"))
			w.Header().Set("Content-Length", strconv.Itoa(size+1))
			_, _ = w.Write(make([]byte, size+1))
		}
	})
}
