package protocols_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestAWatchCountsClientsThatNeverLeave(t *testing.T) {
	t.Parallel()
	for name, caller := range map[string]func(testing.TB, *fleet.Router) fleet.Caller{"HTTP1": fleet.HTTP1Stubborn, "gRPC": fleet.GRPC} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const clients = 3
			old := fleet.StartPod(t, fleet.Sidecar, local.Config{Watch: true, Flags: []string{"--min-wait", "1s", "--max-wait", "4s"}})
			next := fleet.StartPod(t, fleet.Bare, local.Config{})
			router, load := fleet.NewRouter(old.Endpoint), fleet.NewLoad(t)
			for range clients {
				load.Add(caller(t, router), 1, 100*time.Millisecond)
			}
			load.AwaitFirst()
			old.Terminate()
			router.Route(next.Endpoint)
			old.Wait()
			load.AwaitAnswer(next)

			audit, report := load.Audit(old, next), old.Proxy.Report()
			t.Log(audit, string(old.Proxy.Record("shutdown report")))
			// A sleep breaks each connection once too.
			assert.LessOrEqual(t, audit.Failed, clients, audit.Causes)
			assert.NotEqual(t, "clean", report.Outcome)
			assert.Equal(t, clients, report.PersistentClients)
		})
	}
}

func TestAWatchedGRPCServerIsReleasedOnceItsCallersHaveMoved(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	old := fleet.StartPod(t, fleet.Run, local.Config{Watch: true, Flags: []string{"--min-wait", "1s", "--stream-grace", "0", "--stream-spread", "0", "--grace", "60s"}})
	load := fleet.NewLoad(t)
	load.Add(fleet.GRPC(t, fleet.NewRouter(old.Endpoint)), 4, 20*time.Millisecond)
	load.AwaitAnswer(old)
	old.Terminate()
	// A client-side balancer stops calling, and keeps its connection.
	time.Sleep(4 * time.Second)
	load.Audit(old).AssertLossless(t)
	old.Wait()

	report := old.Proxy.Report()
	t.Log(string(old.Proxy.Record("shutdown report")))
	assert.Contains(t, []string{"clean", "unknown"}, report.Outcome)
	assert.Greater(t, report.DrainSeconds, 4.0)
	assert.Less(t, report.DrainSeconds, 30.0, "it did not wait for its limit")
}
