// Command stopwatch runs a container's command, and logs how long it takes until $PORT, where queue-proxy sends, gives an answer.
// That leaves out the rest of a pod's start, which varies by far more than anything in the container adds.
package main

import (
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

const pollPeriod = 2 * time.Millisecond

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	began := time.Now()
	if err := command.Start(); err != nil {
		log.Fatal(err)
	}
	go func() {
		for !answers() {
			time.Sleep(pollPeriod)
		}
		slog.New(slog.NewJSONHandler(os.Stdout, nil)).Info("first answer", "seconds", time.Since(began).Seconds())
		_ = command.Process.Signal(<-signals) // It may have ended.
	}()
	if err := command.Wait(); err != nil {
		log.Fatal(err)
	}
}

func answers() bool {
	response, err := http.Get("http://127.0.0.1:" + os.Getenv("PORT") + "/healthz")
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}
