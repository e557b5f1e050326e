// Command serve runs the stand-in for Envoy as a process, for the end-to-end suite. It reads a bootstrap from
// standard input and prints one line of JSON with the address of each listener and of "admin". Like Envoy, it
// exits at once on SIGTERM.
package main

import (
	"encoding/json"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy/standin"
)

func main() { log.Fatal(run()) }

func run() error {
	app := flag.String("app", "", "the address that stands for every cluster")
	drainTime := flag.Int("drain-time-s", 600, "as in Envoy")
	flag.Parse()

	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	bootstrap, err := standin.ParseBootstrap(text)
	if err != nil {
		return err
	}
	options := &adminv3.CommandLineOptions{DrainTime: durationpb.New(time.Duration(*drainTime) * time.Second)}
	envoy, err := standin.Start(standin.Config{Bootstrap: bootstrap, Options: options, App: *app})
	if err != nil {
		return err
	}
	admin, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	addresses := map[string]string{"admin": admin.Addr().String()}
	for _, listener := range bootstrap.GetStaticResources().GetListeners() {
		addresses[listener.GetName()] = envoy.Address(listener.GetName())
	}
	if err := json.NewEncoder(os.Stdout).Encode(addresses); err != nil {
		return err
	}
	return http.Serve(admin, envoy.Admin())
}
