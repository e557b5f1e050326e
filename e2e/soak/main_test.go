// Package soak_test holds the long and the hostile tests of the real binary.
//
// A pod here is two processes: shutdownproxy, and an app that dies at once on SIGTERM. The test stands in for the kubelet,
// and for a Service whose routing lags. Each call has an id, which the app writes down, so a loss or a repeat shows.
// The suite needs Linux, an open-file limit of 12,000 and about half an hour. Its memory limits need root, or a delegated cgroup.
package soak_test

import (
	"flag"
	"log"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
)

var (
	seed         = flag.Uint64("seed", 1, "seed of the random choices")
	terminations = flag.Int("terminations", 1000, "terminations at random moments, rounded up to tens")
	lanes        = flag.Int("lanes", 12, "rollouts that run at the same time")
	churnTime    = flag.Duration("churn", 10*time.Minute, "length of the connection churn")
	connections  = flag.Int("connections", 5000, "connections in the large drain, and in each flood of heads")
	capture      = flag.Bool("capture", false, "capture the pods' ports, each pod in a network of its own; needs root")
)

func TestMain(m *testing.M) {
	fleet.ServeIfApp()
	if flag.Parse(); *capture {
		if err := testnet.Isolate(); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func startPod(t *testing.T, form fleet.Form, config local.Config) *fleet.Pod {
	if *capture {
		config.Network = testnet.Join(t)
	}
	return fleet.StartPod(t, form, config)
}

// random gives each part of a test its own sequence, so that it can be run again alone.
func random(part int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(part))) }

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

func megabytes(bytes float64) float64 { return bytes / (1 << 20) }
