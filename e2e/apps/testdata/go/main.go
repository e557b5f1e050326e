// A graceful Go server. PEM names a file with a key and its certificate.
package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	server := &http.Server{Addr: "127.0.0.1:" + os.Getenv("PORT"), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		work, _ := time.ParseDuration(r.URL.Query().Get("seconds") + "s")
		time.Sleep(work)
		_, _ = w.Write(body)
	})
	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		if pem := os.Getenv("PEM"); pem != "" {
			log.Print(server.ListenAndServeTLS(pem, pem))
		} else {
			log.Print(server.ListenAndServe())
		}
	}()
	<-signalled.Done()
	_ = server.Shutdown(context.Background())
}
