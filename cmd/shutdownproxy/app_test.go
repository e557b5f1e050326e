//go:build linux

package main

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// runApp is the app of these tests. By default it serves HTTP on PORT and exits the moment it is signalled.
func runApp(args []string) {
	flags := flag.NewFlagSet("app", flag.ExitOnError)
	name := flags.String("name", "app", "its name in what it prints")
	host := flags.String("host", "127.0.0.1", "where it listens")
	cleanUp := flags.Duration("clean-up", 0, "how long it waits after its stop signal")
	flush := flags.Bool("flush", false, "write during the clean-up")
	sendTo := flags.String("send-to", "", "flush to this address with sendto, which /proc does not count")
	serial := flags.Bool("serial", false, "handle one request at a time")
	worker := flags.Bool("worker", false, "have a child that dies of any signal")
	keepAlive := flags.Duration("keep-alive", 0, "close idle connections after this long")
	catchQuit := flags.Bool("catch-quit", false, "take QUIT for a stop signal")
	_ = flags.Parse(args)

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGWINCH, syscall.SIGHUP, syscall.SIGUSR1)
	if *catchQuit {
		signal.Notify(signals, syscall.SIGQUIT)
	}
	// A test that fails must not leave it behind.
	time.AfterFunc(2*testproc.Timeout, func() { os.Exit(99) })
	// Real apps have timers, which keep their runtime a little busy.
	go func() {
		for {
			time.Sleep(time.Second)
		}
	}()
	if *worker {
		child := exec.Command(os.Args[0], asApp, "-name", "worker")
		child.Stdout = os.Stdout
		child.Env, child.SysProcAttr = []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		_ = child.Start()
	}
	if port := os.Getenv("PORT"); port != "" {
		listener, err := net.Listen("tcp", net.JoinHostPort(*host, port))
		if err != nil {
			panic(err)
		}
		go func() { _ = (&http.Server{Handler: appRoutes(*serial), IdleTimeout: *keepAlive}).Serve(listener) }()
	}
	fmt.Printf("%s is up as %d\n", *name, os.Getpid())

	for sig := range signals {
		fmt.Printf("%s got %v\n", *name, sig)
		if sig == syscall.SIGHUP || sig == syscall.SIGUSR1 {
			continue
		}
		go func() {
			write := func() { _ = os.WriteFile(os.DevNull, []byte("x"), 0) }
			if conn, err := net.Dial("tcp", *sendTo); err == nil {
				file, _ := conn.(*net.TCPConn).File()
				write = func() { _ = syscall.Sendto(int(file.Fd()), []byte("x"), 0, nil) }
			}
			for end := time.Now().Add(*cleanUp); *flush && time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
				write()
			}
			if !*flush {
				time.Sleep(*cleanUp)
			}
			fmt.Printf("%s has finished\n", *name)
			os.Exit(0)
		}()
	}
}

func appRoutes(serial bool) http.Handler {
	var lock sync.RWMutex
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if serial {
			lock.Lock()
			defer lock.Unlock()
		} else {
			lock.RLock()
			defer lock.RUnlock()
		}
		switch query := r.URL.Query(); r.URL.Path {
		case "/slow":
			takes, _ := time.ParseDuration(query.Get("for"))
			time.Sleep(takes)
		case "/deadlock":
			go lock.Lock()
			w.(http.Flusher).Flush()
		case "/count":
			fmt.Printf("ran %s.\n", query.Get("id"))
		case "/large-then-exit":
			size, _ := strconv.Atoi(query.Get("size"))
			conn, _, _ := w.(http.Hijacker).Hijack()
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", size, make([]byte, size))
			os.Exit(3)
		case "/environment":
			fmt.Fprint(w, os.Getenv(query.Get("name")))
		}
	})
}
