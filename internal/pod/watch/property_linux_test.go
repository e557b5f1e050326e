package watch_test

import (
	"cmp"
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
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

var (
	seeds     = flag.Uint64("seeds", 144, "how many seeded shutdowns to run")
	firstSeed = flag.Uint64("first-seed", 0, "the first of them")
	lanes     = flag.Int("lanes", enoughSeeds, "how many of them run at once")
)

const (
	// Among this many, some lose requests and some are clean.
	enoughSeeds = 24
	// About one report in ten is exact. Among the default number of seeds, chance falls below this floor once in 5,000 runs.
	exactOneIn = 36
	// Each seed runs in a process and a network of its own, and leaves its result in the folder that this variable names.
	resultsVariable = "WATCH_SEED_RESULTS"
)

// Limits are short and routing lags, so that many of these shutdowns do lose requests.
func TestNoReportIsCleanWhenAClientLostARequest(t *testing.T) {
	if testing.Short() {
		t.Skip("these trials run in real time, so they are in `make e2e-full` and `make seeds`")
	}
	if os.Getenv(resultsVariable) != "" {
		seed, err := strconv.ParseUint(strings.Trim(path.Base(flag.Lookup("test.run").Value.String()), "^$"), 10, 64)
		require.NoError(t, err)
		runSeed(t, seed)
		return
	}
	folder := t.TempDir()
	t.Setenv(resultsVariable, folder)
	var running errgroup.Group
	running.SetLimit(*lanes)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		running.Go(func() error { runSeed(t, seed); return nil })
	}
	require.NoError(t, running.Wait())

	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	results := map[string]int{}
	for _, file := range files {
		_, result, _ := strings.Cut(file.Name(), " ")
		results[result]++
	}
	// Printed, so that a long run shows it without a line for each seed.
	fmt.Println("results:", results)
	if len(files) >= enoughSeeds {
		assert.Positive(t, results["lossy unknown"]+results["lossy cut"], "no seed lost anything, so nothing was tested")
		assert.GreaterOrEqual(t, results["lossless clean"]+results["lossy cut"], len(files)/exactOneIn, "never being exact is no way to be true")
	}
}

func runSeed(t *testing.T, seed uint64) {
	t.Run(fmt.Sprint(seed), func(t *testing.T) {
		if !testnet.Enter(t, "address add "+node+"/32 dev lo") {
			return
		}
		report, losses := seededShutdown(t, rand.New(rand.NewPCG(seed, 0)))
		kind := "lossless"
		if len(losses) > 0 {
			kind = "lossy"
			assert.NotEqual(t, drain.OutcomeClean, report.Outcome, "%v\n%v", losses, report)
		}
		assert.LessOrEqual(t, int(report.RequestsCut), len(losses), "it claims a loss that there was not:\n%v", report)
		require.NoError(t, os.WriteFile(filepath.Join(os.Getenv(resultsVariable), fmt.Sprintf("%d %s %s", seed, kind, report.Outcome)), nil, 0o600))
	})
}

func upTo(random *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(most)))
}

// seededShutdown returns the report, and the failures of the requests that had reached the pod before it.
func seededShutdown(t *testing.T, random *rand.Rand) (report drain.Report, losses []string) {
	secure := random.IntN(3) == 0
	old, next := startApp(t, secure), startApp(t, secure)
	old.graceful = random.IntN(3) == 0
	// The backend stops with the pod's deletion in some seeds, and in others it outlasts the app.
	stopBackend := func() {}
	if kind := random.IntN(8); kind < 3 {
		backend := old.addBackend(t, []string{"tcp", "unix", "tcp"}[kind])
		if kind < 2 {
			stopBackend = func() { backend.Close() }
		}
	}
	settings := drain.Settings{Grace: new(time.Minute), MinWait: new(upTo(random, time.Second)), MaxWait: new(time.Second + upTo(random, 4*time.Second))}
	if random.IntN(2) == 0 {
		settings.Quiet = new(300 * time.Millisecond)
	}
	budget, err := drain.NewBudget(settings)
	require.NoError(t, err)
	w := watch.New(watch.Config{Ports: []uint16{portOf(old.address())}, Meter: drain.OpaqueMeter{Quiet: settings.Quiet}})
	defer w.Stop()
	traffic := &timedWatch{Watch: w}
	var stopped time.Time
	old.onStop = func() { stopped = time.Now() }
	lifecycle := drain.New(drain.Config{
		Budget: budget, Traffic: traffic, App: old, Health: health.NewMonitor(health.Config{}), OnReport: func(r drain.Report) { report = r },
	})
	var running sync.WaitGroup
	running.Go(func() { lifecycle.Run(t.Context()) })

	router := load.NewRouter(old.address())
	clients := load.New(t.Context(), timeout)
	for range 1 + random.IntN(3) {
		network := load.Network{Dial: router.Dial, TLS: &tls.Config{InsecureSkipVerify: true}}
		if random.IntN(3) == 0 {
			fromNode := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(node)}}
			network.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
				return fromNode.DialContext(ctx, "tcp", router.Address())
			}
		}
		addClient(t, clients, random, network, secure)
	}
	time.Sleep(upTo(random, 500*time.Millisecond))
	lag := time.AfterFunc(upTo(random, 1500*time.Millisecond), func() { router.Route(next.address()) })
	defer lag.Stop()
	// Clients that keep their connections stop in the end, as a proxy's pool does, or else never.
	stop := time.AfterFunc(upTo(random, 4*time.Second), clients.Stop)
	defer stop.Stop()
	terminated := time.Now()
	stopBackend()
	lifecycle.Terminate(drain.TriggerSignal)
	running.Wait()
	clients.Stop()

	assert.GreaterOrEqual(t, stopped.Sub(terminated), budget.MinWait, "it is never weaker than a sleep")
	for _, event := range clients.Events() {
		runs := old.runsOf(event.ID)
		count := len(runs) + len(next.runsOf(event.ID))
		assert.True(t, count == 1 || count == 0 && event.Err != nil, "%s ran %d times", event.Client, count)
		// Nothing can know of a client that reaches the port only after the report.
		if event.Err != nil && (len(runs) > 0 || event.Began.Before(traffic.released) && !errors.Is(event.Err, syscall.ECONNREFUSED) || event.Ended.Before(traffic.counted)) {
			losses = append(losses, fmt.Sprintf("%s, %v before the report: %v", event.Client, traffic.counted.Sub(event.Began), event.Err))
		}
	}
	return report, losses
}

// timedWatch notes when the app was released, and when the report was counted.
type timedWatch struct {
	*watch.Watch
	released, counted time.Time
}

func (w *timedWatch) Close() {
	w.released = cmp.Or(w.released, time.Now())
	w.Watch.Close()
}

func (w *timedWatch) Counters() drain.Counters {
	w.counted = time.Now()
	return w.Watch.Counters()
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
			call.Method, call.Body = http.MethodPost, []byte(bytes(random.IntN(30_000)))
		}
		name := fmt.Sprintf("%s %s by %d of kind %d", call.Method, call.URL, callers, connections)
		t.Log(name)
		clients.Add(name, 20*time.Millisecond+upTo(random, 400*time.Millisecond), func(ctx context.Context, id string) (string, error) {
			call := call
			call.Header = http.Header{"Id": {id}}
			reply, err := client.Do(ctx, call)
			if err == nil && reply.Status != http.StatusOK {
				err = fmt.Errorf("the status was %d", reply.Status)
			}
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
	// backend is dialled for each request, if there is one.
	backend net.Addr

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

func (a *app) addBackend(t *testing.T, network string) net.Listener {
	backend, err := net.Listen(network, map[string]string{"tcp": "127.0.0.1:9000", "unix": "@backend"}[network])
	require.NoError(t, err)
	t.Cleanup(func() { backend.Close() })
	a.backend = backend.Addr()
	return backend
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	a.runs[r.Header.Get("Id")] = append(a.runs[r.Header.Get("Id")], time.Now())
	a.mu.Unlock()
	_, _ = io.Copy(io.Discard, r.Body)
	if a.backend != nil {
		conn, err := net.Dial(a.backend.Network(), a.backend.String())
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		conn.Close()
	}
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
		_, _ = io.WriteString(w, bytes(200_000))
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
