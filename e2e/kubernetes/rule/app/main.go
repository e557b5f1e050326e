// Command app is a server with the habits that the sample app lacks. It stops gracefully, unless its flags say otherwise.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coder/websocket"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
)

var (
	secure  = flag.Bool("tls", false, "serve HTTPS")
	abrupt  = flag.Bool("abrupt", false, "exit at once on SIGTERM")
	allow   = flag.String("allow", "", "the only address that may call /echo")
	cleanUp = flag.Duration("clean-up", 0, "how long to stay after the last request")
	works   = flag.Bool("works", false, "log a line each second of the clean-up, and otherwise sleep through it")
)

func main() {
	flag.Parse()
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	a := &app{stopping: stopping}
	listener, err := net.Listen("tcp", ":8080")
	if err != nil {
		panic(err)
	}
	// The test server brings a certificate.
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: a.routes(), ReadHeaderTimeout: time.Minute}}
	if *secure {
		server.StartTLS()
	} else {
		server.Start()
	}

	<-stopping.Done()
	if !*abrupt {
		_ = server.Config.Shutdown(context.Background())
		a.sockets.Wait()
	}
	for end := time.Now().Add(*cleanUp); time.Now().Before(end); time.Sleep(time.Second) {
		if *works {
			log.Print("still cleaning up")
		}
	}
	_ = os.WriteFile("/dev/termination-log", fmt.Append(nil, "finished; deregistered: ", a.deregistered.Load()), 0o600)
}

type app struct {
	stopping              context.Context
	sockets               sync.WaitGroup
	deregistered, failing atomic.Bool
}

func (a *app) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		if a.failing.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	routes.HandleFunc("/fail", func(http.ResponseWriter, *http.Request) { a.failing.Store(true) })
	routes.HandleFunc("/deregister", func(http.ResponseWriter, *http.Request) {
		time.Sleep(5 * time.Second)
		a.deregistered.Store(true)
	})
	routes.HandleFunc("/echo", echo)
	routes.HandleFunc("/ws", a.echoMessages)
	routes.HandleFunc("/long", func(w http.ResponseWriter, _ *http.Request) {
		for range 40 {
			fmt.Fprint(w, ".")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Second)
		}
		fmt.Fprint(w, "whole")
	})
	host, _ := os.Hostname()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Served-By", host)
		routes.ServeHTTP(w, r)
	})
}

func echo(w http.ResponseWriter, r *http.Request) {
	peer, _, _ := net.SplitHostPort(r.RemoteAddr)
	local := r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
	if *allow != "" && (peer != *allow || local != os.Getenv("POD_IP")+":8080") {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	body, _ := io.ReadAll(r.Body)
	delay, _ := time.ParseDuration(r.URL.Query().Get("delay"))
	time.Sleep(delay)
	_, _ = w.Write(body)
}

func (a *app) echoMessages(w http.ResponseWriter, r *http.Request) {
	a.sockets.Add(1)
	defer a.sockets.Done()
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer context.AfterFunc(a.stopping, func() { _ = conn.Close(wire.OwnCloseCode, "restarting") })()
	for {
		kind, message, err := conn.Read(context.Background())
		if err != nil {
			return
		}
		_ = conn.Write(context.Background(), kind, message)
	}
}
