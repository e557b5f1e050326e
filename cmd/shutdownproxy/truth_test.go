//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math"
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
	trialGrace    = 4 * time.Second
	trialDeadline = 3 * time.Second
	trialLimit    = 2250 * time.Millisecond
	trialMinWait  = 600 * time.Millisecond
	trialFlags    = "--grace 4s --min-wait 600ms --quiet 300ms --stream-grace 0 --stream-spread 200ms"
)

// trial is one seeded shutdown of the real program, with its clients.
type trial struct {
	*instance
	dice *rand.Rand
	// harsh allows what cannot finish in time, so that not every trial is bound to lose something.
	harsh, crashes bool
	appProcess     *testproc.Process
	appPID         int
	lastID         atomic.Uint64
	// triggered is what the report counts from, which its first line of log can lag.
	triggered    time.Time
	begun        chan struct{}
	tasks, setUp sync.WaitGroup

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
	w.at(w.upTo(trialMinWait/2), func() { act(&client{trial: w, name: name, established: func() {}}) })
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
		w.during("trickling", func(c *client) { c.trickle(pause) })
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
	for range 5 {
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
	command := []string{os.Args[0], asVariedApp, fmt.Sprint(w.chance(2))}
	var appProcess *testproc.Process
	if w.chance(3) {
		w.instance = prepare(t, "sidecar", trialFlags+" --hook-token none")
		appProcess = newProcess(t, command...)
		appProcess.Env = append(appProcess.Env, "PORT="+w.upstream[strings.LastIndex(w.upstream, ":")+1:])
		appProcess.Start()
		stop = func() {
			go testproc.Fetch(http.MethodGet, w.admin, "/prestop")
			w.tasks.Go(func() {
				kill := time.AfterFunc(trialGrace, func() { _ = appProcess.Process.Kill() })
				defer kill.Stop()
				testproc.Fetch(http.MethodGet, w.admin, "/prestop/app")
				_ = appProcess.Process.Signal(syscall.SIGTERM)
				<-appProcess.Exited()
			})
			w.AwaitOutput(`"draining"`)
		}
	} else {
		w.instance = prepare(t, "run", trialFlags, command...)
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

// logged returns the time of the last record with one of these messages, and the report in it.
func (w *trial) logged(messages ...string) (at time.Time, report drain.Report) {
	for line := range strings.Lines(w.Output()) {
		for _, message := range messages {
			if start := strings.Index(line, `{"level"`); start >= 0 && strings.Contains(line, `"msg":"`+message+`"`) {
				var record struct{ TS time.Time }
				require.NoError(w.T, json.Unmarshal([]byte(line[start:]), &record))
				require.NoError(w.T, json.Unmarshal([]byte(line[start:]), &report))
				at = record.TS
			}
		}
	}
	require.False(w.T, at.IsZero(), "no record of %q", messages)
	return at, report
}

// bounds are what a count may be. They differ only by what the clients cannot be sure of.
type bounds struct{ least, most uint64 }

func (b *bounds) add(sure bool) {
	if b.most++; sure {
		b.least++
	}
}

// judge compares the report with what the clients saw, and says whether that left no doubt at all.
func (w *trial) judge() (report drain.Report, exact bool) {
	began, _ := w.logged("draining")
	reported, report := w.logged("shutdown report", "shutdown ended after its report")
	triggered := cmp.Or(w.triggered, began)
	drained := triggered.Add(time.Duration(report.DrainSeconds * float64(time.Second)))
	appDied := w.crashes || report.Outcome == drain.OutcomeAppExited
	var total, inDrain, cut, closed, broken bounds
	for _, s := range w.sights {
		// The relay cannot know of what is sent as it closes, and its kernel here goes on delivering after its exit.
		late, afterExit := s.sent.After(drained.Add(-beat)), s.ended.After(reported) && s.client == "slow reader"
		// Nor, at the deadline, can it wait for an acknowledgement that is delayed.
		afterExit = afterExit || s.ended.Sub(triggered) > trialDeadline-5*beat && s.ended.After(reported.Add(-5*beat))
		switch s.end {
		case served:
			if total.add(!afterExit); s.ended.After(began) && !s.sent.IsZero() {
				inDrain.add(!afterExit)
			}
			if afterExit {
				cut.add(false)
			}
		case lost:
			cut.add(!late)
		case streamClosed:
			// An app's death ends a tunnel with the same FIN as the relay would.
			if closed.add(!s.unsure && !afterExit && (s.client != "tunnel" || !appDied)); s.unsure || afterExit {
				broken.add(false)
			}
		case streamBroken:
			broken.add(true)
		case departed:
			// It may have been answered, or refused, before it had gone.
			if s.unsure {
				total.add(false)
				inDrain.add(false)
			}
			if appDied || late || s.unsure {
				cut.add(false)
			}
		case refused:
			assert.True(w.T, appDied || s.sent.Sub(triggered) > trialMinWait-beat, "%s was refused within --min-wait", s.client)
		}
	}
	exact = true
	for name, c := range map[string]struct {
		bounds
		reported uint64
	}{
		"requests_total": {total, report.RequestsTotal}, "requests_served": {inDrain, report.RequestsServed}, "requests_cut": {cut, report.RequestsCut},
		"streams_closed": {closed, report.StreamsClosed}, "streams_cut": {broken, report.StreamsCut},
	} {
		assert.True(w.T, c.least <= c.reported && c.reported <= c.most, "%s is %d, and the clients saw %v", name, c.reported, c.bounds)
		exact = exact && c.least == c.most
	}
	if cut.least+broken.least > 0 {
		assert.NotEqual(w.T, drain.OutcomeClean, report.Outcome)
	}
	w.assertPromises(triggered, drained, report)
	for _, s := range w.sights {
		if w.T.Failed() {
			w.T.Logf("%s %d: %s, sent at %v, ended at %v", s.client, s.id, []string{"served", "lost", "closed", "broken", "departed", "refused"}[s.end],
				s.sent.Sub(began), s.ended.Sub(began))
		}
	}
	return report, exact
}

// assertPromises checks that the app ran nothing twice, and that only its crash or the drain's end lost anything.
func (w *trial) assertPromises(triggered, drained time.Time, report drain.Report) {
	// What a starved relay may need to pass something on.
	const margin = 750 * time.Millisecond
	ledger, inTime := w.appProcess.Output(), triggered.Add(trialLimit-margin)
	runs := func(id uint64) int { return strings.Count(ledger, fmt.Sprintf("app ran %d.\n", id)) }
	for id := range w.lastID.Load() {
		assert.LessOrEqual(w.T, runs(id+1), 1, "runs of request %d", id+1)
	}
	assert.True(w.T, w.crashes || report.Outcome != drain.OutcomeAppExited, "the app did not end by itself")
	limitReached := report.DrainSeconds >= trialLimit.Seconds()
	for _, s := range w.sights {
		switch {
		case s.end == served:
			assert.Equal(w.T, 1, runs(s.id), "runs of request %d, which was answered", s.id)
		case w.crashes:
		case s.end == streamBroken:
			assert.True(w.T, limitReached && (w.harsh || s.client == "HTTP/2 stream"), "%s could have been ended in good order", s.client)
		case s.end == lost && strings.HasSuffix(s.client, " reader") && s.ended.Sub(triggered) >= trialDeadline:
		case s.end == lost && s.client == "queued" && runs(s.id) == 0 && s.sent.Sub(triggered) > trialMinWait-beat:
			// A starved client came too late for a quiet pod, and met the port as it closed.
		case s.end == lost && s.sent.Before(drained.Add(-beat)):
			_, rest, _ := strings.Cut(ledger, fmt.Sprintf("app finished %d at ", s.id))
			finished := int64(math.MaxInt64)
			_, _ = fmt.Sscan(rest, &finished)
			appWasSlow := runs(s.id) > 0 && finished > inTime.UnixNano()
			waitedItsTurn := runs(s.id) == 0 && (s.client == "queued" || s.client == "pipelining")
			assert.True(w.T, limitReached && (appWasSlow || waitedItsTurn || s.sent.After(inTime)), "%s %d could have finished within the drain", s.client, s.id)
		}
	}
}

func TestTheReportSaysWhatTheClientsSaw(t *testing.T) {
	if testing.Short() {
		t.Skip("these trials run in real time, so they are in `make e2e-full` and `make seeds`")
	}
	var trials, clean, exact atomic.Uint64
	t.Cleanup(func() {
		// Printed, so that a long run shows it without a line for each seed.
		fmt.Printf("%d shutdowns: %d clean, %d with no count in doubt\n", trials.Load(), clean.Load(), exact.Load())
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
		})
	}
}
