// A graceful Go server. PEM names a file with a key and its certificate, and ABRUPT makes it exit at once instead.
package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

func main() {
	signalled := context.Background()
	if os.Getenv("ABRUPT") == "" {
		signalled, _ = signal.NotifyContext(signalled, syscall.SIGTERM)
	}
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		work, _ := time.ParseDuration(r.URL.Query().Get("seconds") + "s")
		time.Sleep(work)
		_, _ = w.Write(body)
	})
	var sockets sync.WaitGroup
	http.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			sockets.Go(func() {
				<-signalled.Done()
				_ = conn.Close(4000, "the app's own")
			})
		}
	})
	http.Handle("/app/Stream", grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		_ = stream.SendMsg(new(emptypb.Empty))
		<-signalled.Done()
		return status.Error(codes.Aborted, "the app's own")
	})))

	server := &http.Server{Addr: "127.0.0.1:" + os.Getenv("PORT"), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		if pem := os.Getenv("PEM"); pem != "" {
			log.Print(server.ListenAndServeTLS(pem, pem))
		} else {
			log.Print(server.ListenAndServe())
		}
	}()
	<-signalled.Done()
	_ = server.Shutdown(context.Background())
	sockets.Wait()
}
