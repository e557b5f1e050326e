package watch_test

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

var (
	seeds     = flag.Uint64("seeds", 24, "how many seeded shutdowns to run")
	firstSeed = flag.Uint64("first-seed", 0, "the first of them")
	lanes     = flag.Int("lanes", enoughSeeds, "how many of them run at once")
)

// Among this many, some lose requests and some are clean.
const enoughSeeds = 12

// Limits are short and routing lags, so that many of these shutdowns do lose requests.
func TestNoReportIsCleanWhenAClientLostARequest(t *testing.T) {
	if testing.Short() {
		t.Skip("these trials run in real time, so they are in `make e2e-full` and `make seeds`")
	}
	var mu sync.Mutex
	outcomes, withLoss, beforeLimit := map[drain.Outcome]int{}, map[drain.Outcome]int{}, map[drain.Outcome]int{}
	var running sync.WaitGroup
	room := make(chan struct{}, *lanes)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		room <- struct{}{}
		running.Go(func() {
			defer func() { <-room }()
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				report, limit, losses := seededShutdown(t, rand.New(rand.NewPCG(seed, 0)))
				mu.Lock()
				defer mu.Unlock()
				outcomes[report.Outcome]++
				t.Logf("%s after %.1f s, with %d lost", report.Outcome, report.DrainSeconds, len(losses))
				if report.DrainSeconds < (limit - 300*time.Millisecond).Seconds() {
					beforeLimit[report.Outcome]++
				}
				if len(losses) > 0 {
					withLoss[report.Outcome]++
					assert.NotEqual(t, drain.OutcomeClean, report.Outcome, "%v\n%v", losses, report)
				}
				assert.LessOrEqual(t, int(report.RequestsCut), len(losses), "it claims a loss that there was not:\n%v", report)
			})
		})
	}
	running.Wait()
	// Printed, so that a long run shows it without a line for each seed.
	fmt.Printf("outcomes: %v; of those with a loss: %v; of those that ended well before their limit: %v\n", outcomes, withLoss, beforeLimit)
	if *seeds >= enoughSeeds {
		assert.NotEmpty(t, withLoss, "no seed lost anything, so nothing was tested")
		assert.Positive(t, outcomes[drain.OutcomeClean], "never being clean is no way to be true")
	}
}

func upTo(random *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(most)))
}

// seededShutdown returns the report, the drain limit, and the failures of the requests that had reached the pod before it.
func seededShutdown(t *testing.T, random *rand.Rand) (report drain.Report, limit time.Duration, losses []string) {
	secure := random.IntN(3) == 0
	old, next := startApp(t, secure), startApp(t, secure)
	old.graceful = random.IntN(4) == 0
	quiet := 300 * time.Millisecond
	budget, err := drain.NewBudget(drain.Settings{
		Grace: new(time.Minute), MinWait: new(upTo(random, quiet)), Quiet: &quiet, MaxWait: new(quiet + upTo(random, 5*time.Second)),
	})
	require.NoError(t, err)
	t.Log("drain limit", budget.DrainLimit)
	w := watch.New(watch.Config{Ports: []uint16{portOf(old.address())}, Quiet: &quiet})
	defer w.Stop()
	traffic := &lookingWatch{Watch: w}
	var lastLook, stopped, reported time.Time
	old.onStop = func() { lastLook, stopped = traffic.lastLook, time.Now() }
	lifecycle := drain.New(drain.Config{
		Budget: budget, Traffic: traffic, App: old, Health: health.NewMonitor(health.Config{}),
		OnReport: func(r drain.Report) { report, reported = r, time.Now() },
	})
	var running sync.WaitGroup
	running.Go(func() { lifecycle.Run(t.Context()) })

	router := load.NewRouter(old.address())
	clients := load.New(t.Context(), patience)
	for range 1 + random.IntN(3) {
		addClient(t, clients, random, load.Network{Dial: router.Dial, TLS: &tls.Config{InsecureSkipVerify: true}}, secure)
	}
	time.Sleep(upTo(random, time.Second))
	lag := time.AfterFunc(upTo(random, 1500*time.Millisecond), func() { router.Route(next.address()) })
	defer lag.Stop()
	// Clients that keep their connections stop in the end, as a proxy's pool does, or else never.
	stop := time.AfterFunc(upTo(random, 5*time.Second), clients.Stop)
	defer stop.Stop()
	terminated := time.Now()
	lifecycle.Terminate(drain.TriggerSignal)
	running.Wait()
	clients.Stop()

	assert.GreaterOrEqual(t, stopped.Sub(terminated), budget.MinWait, "it is never weaker than a sleep")
	limitReached := stopped.Sub(terminated) >= budget.DrainLimit
	for _, event := range clients.Events() {
		runs := old.runsOf(event.ID)
		count := len(runs) + len(next.runsOf(event.ID))
		assert.True(t, count == 1 || count == 0 && event.Err != nil, "%s ran %d times", event.Client, count)
		if event.Err != nil && len(runs) > 0 && runs[0].Before(lastLook) {
			assert.True(t, limitReached, "%s had reached the app %v before the last look, and was not waited for: %v\n%v",
				event.Client, lastLook.Sub(runs[0]), event.Err, report)
		}
		if event.Err != nil && event.Began.Before(reported) && !errors.Is(event.Err, syscall.ECONNREFUSED) {
			losses = append(losses, fmt.Sprintf("%s, %v before the report: %v", event.Client, reported.Sub(event.Began), event.Err))
		}
	}
	return report, budget.DrainLimit, losses
}

// lookingWatch notes up to when the lifecycle knows the traffic.
type lookingWatch struct {
	*watch.Watch
	lastLook time.Time
}

func (w *lookingWatch) Load() drain.Load {
	load := w.Watch.Load()
	w.lastLook = load.AsOf
	return load
}

func addClient(t *testing.T, clients *load.Load, random *rand.Rand, network load.Network, secure bool) {
	connections := []load.Connections{load.OnePerCall, load.OnePerCall, load.KeepAlive, load.HTTP2}[random.IntN(4)]
	client := load.NewClient(network, connections)
	t.Cleanup(client.Close)
	callers := 1
	if connections == load.HTTP2 {
		callers += random.IntN(2)
	}
	for range callers {
		call := load.Call{URL: fmt.Sprintf("%s://app/%s?for=%v", map[bool]string{false: "http", true: "https"}[secure],
			[]string{"quick", "slow", "slow", "pieces", "large"}[random.IntN(5)], upTo(random, 1500*time.Millisecond))}
		if random.IntN(3) == 0 {
			call.Method, call.Body = http.MethodPost, []byte(bytes(random.IntN(100_000)))
		}
		name := fmt.Sprintf("%s %s by %d of kind %d", call.Method, call.URL, callers, connections)
		t.Log(name)
		clients.Add(name, 20*time.Millisecond+upTo(random, 400*time.Millisecond), func(ctx context.Context, id string) (string, error) {
			call := call
			call.Header = http.Header{"Id": {id}}
			reply, err := client.Do(ctx, call)
			return reply.Peer, err
		})
	}
}

// app is a real server as a [drain.App]. Its stop signal ends it at once, unless it is graceful.
type app struct {
	server   *httptest.Server
	graceful bool
	onStop   func()
	exited   atomic.Bool

	mu sync.Mutex
	// runs has, for each request's id, when the app began on it.
	runs map[string][]time.Time
}

func (a *app) runsOf(id string) []time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.runs[id]
}

func startApp(t *testing.T, secure bool) *app {
	listener, err := net.Listen("tcp", testport.Address(t))
	require.NoError(t, err)
	config := &http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	config.Protocols.SetHTTP1(true)
	config.Protocols.SetHTTP2(true)
	config.Protocols.SetUnencryptedHTTP2(true)
	a := &app{server: &httptest.Server{Listener: listener, Config: config}, runs: map[string][]time.Time{}}
	config.Handler = a
	if secure {
		// Asking for a certificate makes Go send its session tickets after the handshake, as OpenSSL does.
		a.server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"}}
		a.server.StartTLS()
	} else {
		a.server.Start()
	}
	t.Cleanup(a.Kill)
	return a
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	a.runs[r.Header.Get("Id")] = append(a.runs[r.Header.Get("Id")], time.Now())
	a.mu.Unlock()
	_, _ = io.Copy(io.Discard, r.Body)
	span, _ := time.ParseDuration(r.FormValue("for"))
	switch r.URL.Path {
	case "/slow":
		time.Sleep(span)
	case "/pieces":
		for range 4 {
			_, _ = io.WriteString(w, answer)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(span / 4)
		}
	case "/large":
		_, _ = io.WriteString(w, bytes(1<<20))
	}
	_, _ = io.WriteString(w, answer)
}

func (a *app) address() string { return a.server.Listener.Addr().String() }

func (a *app) State() drain.AppState {
	if a.exited.Load() {
		return drain.AppState{Presence: drain.Exited}
	}
	return drain.AppState{Presence: drain.Running, Killable: true}
}

func (a *app) Stop() {
	a.onStop()
	go func() {
		if a.graceful {
			_ = a.server.Config.Shutdown(context.Background())
		}
		a.Kill()
	}()
}

func (a *app) Dump() bool { return false }

func (a *app) Kill() {
	_ = a.server.Config.Close()
	a.exited.Store(true)
}
