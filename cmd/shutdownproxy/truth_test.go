//go:build linux

package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

var (
	truthSeeds = flag.Uint64("seeds", 32, "shutdowns whose reports are compared with what their clients saw")
	firstSeed  = flag.Uint64("first-seed", 0, "the first of them")
)

const (
	// A trial whose counts are in doubt checks little, so at least this share must be exact, in any run of enough trials.
	exactShare, fewestForShares = 0.5, 32

	trialGrace    = 4 * time.Second
	trialDeadline = 3 * time.Second
	trialLimit    = 2250 * time.Millisecond
	trialMinWait  = 600 * time.Millisecond
	trialFlags    = "--grace 4s --min-wait 600ms --quiet 300ms"
	// Half of the trials have their streams ended early. The rest have the default.
	earlyStreamFlags = " --stream-grace 0 --stream-spread 200ms"
	// The kubelet's probes come from here, and so do some clients.
	nodeAddress = "127.0.0.2"
)

// trial is one seeded shutdown of the real program, with its clients.
type trial struct {
	*instance
	dice *rand.Rand
	// harsh allows what cannot finish in time, so that not every trial is bound to lose something.
	harsh, crashes bool
	// backendStops has the app answer some requests with 502 from the start of the shutdown.
	backendStops bool
	// unseen means that some traffic is a tunnel or bypasses the relay, so that its requests cannot be counted.
	unseen, bypassed bool
	appProcess       *testproc.Process
	appPID           int
	lastID           atomic.Uint64
	// triggered is what the report counts from, which its first line of log can lag.
	triggered              time.Time
	begun                  chan struct{}
	tasks, setUp, dialling sync.WaitGroup

	mu     sync.Mutex
	sights []sight
}

func (w *trial) record(s sight) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s.ended = time.Now()
	w.sights = append(w.sights, s)
}

func (w *trial) upTo(d time.Duration) time.Duration { return time.Duration(w.dice.Int64N(int64(d))) }

func (w *trial) chance(oneIn int) bool { return w.dice.IntN(oneIn) == 0 }

// before starts a client that is under way when the shutdown begins.
func (w *trial) before(name string, act func(*client)) {
	w.setUp.Add(1)
	c := &client{trial: w, name: name, established: sync.OnceFunc(w.setUp.Done)}
	w.tasks.Go(func() {
		defer c.established()
		act(c)
	})
}

// during starts one while routing lags.
func (w *trial) during(name string, act func(*client)) {
	w.dialling.Add(1)
	c := &client{trial: w, name: name, established: func() {}, spoke: sync.OnceFunc(w.dialling.Done)}
	w.at(w.upTo(trialMinWait/2), func() {
		defer c.spoke()
		act(c)
	})
}

// addAnchor holds the drain until every client has come. On a starved machine, one could otherwise come after --min-wait.
func (w *trial) addAnchor() {
	w.before("anchor", func(c *client) {
		c.trickle(func() {
			c.established()
			<-w.begun
			w.dialling.Wait()
		})
	})
}

// addNodeTraffic adds probes, and a request that goes straight to the app from the same address.
func (w *trial) addNodeTraffic() {
	// A quick 5xx on this path could not be told from a probe's answer, so the request does not go to the backend.
	call, quick := strings.Replace(w.call(), "/backend", "/", 1), request("GET /readyz", "User-Agent: kube-probe/1.34")
	w.unseen, w.bypassed = true, true
	w.before("from the node", func(c *client) {
		prober := &client{trial: &trial{instance: w.instance}, target: w.admin, source: nodeAddress}
		prober.established = func() {}
		prober.once(quick, 1, false)
		c.target, c.source = w.upstream, nodeAddress
		c.once(request(call), 1, false)
	})
}

func (w *trial) at(delay time.Duration, act func()) {
	w.tasks.Go(func() {
		<-w.begun
		time.Sleep(delay)
		act()
	})
}

// call picks a request for the app to be quick or slow with, to stream an answer to, or never to finish.
func (w *trial) call() string {
	takes := w.upTo(800 * time.Millisecond)
	if w.harsh && w.chance(4) {
		takes = w.upTo(2 * trialGrace)
	}
	path := []string{"GET /", "POST /", "POST /tokens", "GET /lines"}[w.dice.IntN(4)]
	if w.backendStops && w.chance(2) {
		path = "GET /backend"
	}
	return fmt.Sprintf("%s?held&for=%v&size=%d", path, takes, w.dice.IntN(20_000))
}

func (w *trial) addClient() {
	call, other, n, pause, either := w.call(), w.call(), 2+w.dice.IntN(8), w.upTo(700*time.Millisecond), w.chance(2)
	download := request(fmt.Sprint("GET /?size=", w.dice.IntN(300_000)))
	when := []func(string, func(*client)){w.before, w.during}[w.dice.IntN(2)]
	unfinished := w.harsh && w.chance(2)
	switch w.dice.IntN(13) {
	case 0:
		when("plain", func(c *client) { c.once(request(call), 1, false) })
	case 1:
		when("half-closed", func(c *client) { c.once(request(fmt.Sprint("POST /?held&for=", pause*time.Duration(n))), 1, true) })
	case 2:
		when("pipelining", func(c *client) { c.once(request(fmt.Sprint("GET /?held&for=", pause/8)), n, either) })
	case 3:
		w.before("keep-alive", func(c *client) { c.keepAlive(2*pause, request(call)) })
	case 4:
		w.during("trickling", func(c *client) { c.trickle(func() { time.Sleep(pause) }) })
	case 5:
		w.during("departing", func(c *client) { c.depart(either) })
	case 6:
		w.during("slow reader", func(c *client) { c.readSlowly(download) })
	case 7:
		if w.harsh {
			w.during("stalled reader", func(c *client) { c.stall(request("GET /?size=40000"), n) })
		}
	case 8:
		w.before("WebSocket", func(c *client) { c.websocket(map[bool]string{false: "\x81\x01a", true: "\x01\x01a"}[unfinished]) })
	case 9:
		w.before("events", func(c *client) { c.events(map[bool]string{false: "data: a\n\n", true: "data: a\n"}[unfinished]) })
	case 10:
		w.unseen = true
		w.before("tunnel", (*client).tunnel)
	case 11:
		when("HTTP/2", func(c *client) { c.multiplex(false, call, other, "GET /?held") })
	default:
		stream := map[bool]string{false: "POST /calls", true: "GET /events?piece=data:a%0A%0A"}[either]
		w.before("HTTP/2 stream", func(c *client) { c.multiplex(true, stream, call) })
	}
}

// addCrowd fills the relay with idle connections, so that the requests wait to be accepted.
func (w *trial) addCrowd() {
	// The anchor is the fifth.
	for range 4 {
		w.before("idle", func(c *client) { c.keepAlive(trialGrace, request("GET /")) })
	}
	for range 12 {
		call := w.call()
		w.during("queued", func(c *client) { c.once(request(call), 1, false) })
	}
}

func (w *trial) addMishaps() {
	if w.crashes {
		w.at(w.upTo(time.Second), func() { _ = syscall.Kill(w.appPID, syscall.SIGKILL) })
	}
	pids := [][]int{nil, nil, {w.PID()}, {w.appPID}, {w.PID(), w.appPID}}[w.dice.IntN(5)]
	length := 200*time.Millisecond + w.upTo(600*time.Millisecond)
	// They come before --min-wait is over, while the IDs are certain to be theirs.
	w.at(w.upTo(trialMinWait/2), func() {
		for _, sig := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
			for _, pid := range pids {
				if pid != w.appPID || !w.crashes {
					_ = syscall.Kill(pid, sig)
				}
			}
			time.Sleep(length)
		}
	})
}

// startTrial returns the way to stop the pod.
func startTrial(t *testing.T, dice *rand.Rand, crowded bool) (w *trial, stop func()) {
	w = &trial{dice: dice, begun: make(chan struct{})}
	w.harsh = w.chance(2)
	w.crashes = w.harsh && w.chance(3)
	w.backendStops = w.harsh && w.chance(3)
	flags := trialFlags
	if w.chance(2) {
		flags += earlyStreamFlags
	}
	command := []string{os.Args[0], asVariedApp, fmt.Sprint(w.chance(2))}
	var appProcess *testproc.Process
	if w.chance(3) {
		w.instance = prepare(t, "sidecar", flags+" --hook-token none")
		appProcess = newProcess(t, command...)
		appProcess.Env = append(appProcess.Env, "PORT="+w.upstream[strings.LastIndex(w.upstream, ":")+1:])
		appProcess.Start()
		stop = func() {
			go testproc.Fetch(http.MethodGet, w.admin, "/prestop", "User-Agent", "kube-lifecycle/1.34")
			w.tasks.Go(func() {
				// It is a native sidecar, which is signalled last.
				defer func() { _ = w.Process.Process.Signal(syscall.SIGTERM) }()
				kill := time.AfterFunc(trialGrace, func() { _ = appProcess.Process.Kill() })
				defer kill.Stop()
				testproc.Fetch(http.MethodGet, w.admin, "/prestop/app")
				_ = appProcess.Process.Signal(syscall.SIGTERM)
				<-appProcess.Exited()
			})
			w.AwaitOutput(`"draining"`)
		}
	} else {
		w.instance = prepare(t, "run", flags, command...)
		appProcess, stop = w.Process, w.terminate
	}
	if crowded {
		// This leaves room for five connections.
		w.Path, w.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 74 && exec "$@"`, "sh"}, w.Args...)
	}
	w.appProcess = appProcess
	w.serving()
	appProcess.AwaitOutput("app is up as ")
	_, rest, _ := strings.Cut(appProcess.Output(), "app is up as ")
	_, err := fmt.Sscan(rest, &w.appPID)
	require.NoError(t, err)
	return w, stop
}

func TestTheReportSaysWhatTheClientsSaw(t *testing.T) {
	if testing.Short() {
		t.Skip("these trials run in real time, so they are in `make e2e-full` and `make seeds`")
	}
	var trials, clean, exact, lossless, doubted atomic.Uint64
	t.Cleanup(func() {
		// Printed, so that a long run shows it without a line for each seed.
		fmt.Printf("%d shutdowns: %d clean, %d with no count in doubt; %d lost nothing in cleartext, and %d of those were not clean\n",
			trials.Load(), clean.Load(), exact.Load(), lossless.Load(), doubted.Load())
		if trials.Load() >= fewestForShares {
			assert.GreaterOrEqual(t, float64(exact.Load()), exactShare*float64(trials.Load()), "trials with no count in doubt")
			assert.LessOrEqual(t, doubted.Load(), lossless.Load()/100, "lossless shutdowns that were not clean")
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*truthSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			crowded := seed%8 == 7
			w, stop := startTrial(t, rand.New(rand.NewPCG(seed, 0)), crowded)
			if crowded {
				w.addCrowd()
			}
			for range 6 {
				if !crowded {
					w.addClient()
				}
			}
			if seed%8 == 3 {
				w.addNodeTraffic()
			}
			w.addAnchor()
			w.addMishaps()
			w.setUp.Wait()
			stop()
			if deadline := w.status().Deadline; deadline != nil {
				w.triggered = deadline.Add(-trialDeadline)
			}
			// On a starved machine, the grace period may be over by now.
			_ = syscall.Kill(w.appPID, syscall.SIGUSR1)
			close(w.begun)
			w.Wait()
			w.tasks.Wait()

			report, isExact := w.judge()
			if trials.Add(1); report.Outcome == drain.OutcomeClean {
				clean.Add(1)
			}
			if isExact {
				exact.Add(1)
			}
			if w.lostNothingInCleartext() {
				if lossless.Add(1); report.Outcome != drain.OutcomeClean {
					doubted.Add(1)
					fmt.Printf("seed %d lost nothing, and was %s: %s\n", seed, report.Outcome, report.Advice)
				}
			}
		})
	}
}
