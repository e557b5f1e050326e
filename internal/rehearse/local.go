package rehearse

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	// The load runs for leadIn with nothing amiss, and for leadOut after the last change.
	leadIn, leadOut = 2 * time.Second, time.Second
	// The sleep and --min-wait outlast the lag by this much, as those of someone who knew the lag would.
	lagMargin = 2 * time.Second

	pollPeriod = 20 * time.Millisecond
)

// Local is a rehearsal on this machine.
type Local struct {
	Load
	Command []string
	// Port is the one on which the app listens whatever it is told. It is zero if there is none, or it has yet to be found.
	Port       int
	Lag        time.Duration
	StopSignal syscall.Signal
}

type rehearsal struct {
	Local
	traffic  *traffic
	progress *Progress
	// host is the loopback address on which the app was found. It is empty until the app has first listened.
	host string
}

// Run replaces the app in each form. Nothing that it started is left when it returns.
func (l Local) Run(ctx context.Context, progress *Progress) (*Result, error) {
	p, err := l.plan("http://localhost")
	if err != nil {
		return nil, err
	}
	r := &rehearsal{Local: l, traffic: newTraffic(p, true), progress: progress}
	forms := []Form{bare, sleep, watch, relay}
	progress.say(fmt.Sprintf("Replacing your app under %v, never retried. Routing lags %v.", r.traffic, l.Lag))
	defer progress.clear()

	result := &Result{}
	for i, form := range forms {
		label := fmt.Sprintf("%d/%d %s", i+1, len(forms), form)
		run, err := r.replace(ctx, form, label)
		if err != nil {
			return nil, err
		}
		progress.done(fmt.Sprintf("%s: lost %d of %d", label, run.Lost, run.Sent))
		result.Runs = append(result.Runs, run)
	}
	result.Notes = r.traffic.notes
	r.advise(result)
	return result, nil
}

// wait is the length of the sleep, and --min-wait.
func (l Local) wait() time.Duration {
	return max(drain.DefaultMinWait, (l.Lag+time.Second-1).Truncate(time.Second)+lagMargin)
}

func (l Local) grace() time.Duration {
	return max(drain.DefaultGrace, l.wait()+drain.DefaultGrace-drain.DefaultMinWait)
}

// drainFlags are those that suit every way of installing shutdownproxy.
func (l Local) drainFlags() (flags []string) {
	if l.wait() != drain.DefaultMinWait {
		flags = append(flags, "--min-wait", wholeSeconds(l.wait()))
	}
	// These sockets never end by themselves, and would have the whole drain.
	if slices.ContainsFunc(l.Clients, func(c string) bool {
		return strings.HasPrefix(strings.ToLower(strings.TrimSpace(c)), string(webSocket))
	}) {
		flags = append(flags, "--stream-grace", wholeSeconds(l.wait()))
	}
	return flags
}

func (l Local) runFlags() []string {
	flags := append([]string{"--grace", wholeSeconds(l.grace())}, l.drainFlags()...)
	if l.StopSignal != syscall.SIGTERM {
		flags = append(flags, "--stop-signal", l.signalName())
	}
	return flags
}

func (l Local) signalName() string { return strings.TrimPrefix(unix.SignalName(l.StopSignal), "SIG") }

func wholeSeconds(d time.Duration) string { return fmt.Sprintf("%ds", d/time.Second) }

// errMoved ends a call that would have gone to the new app. That is not run, since a shutdown loses nothing there
// and a second copy could not share a fixed port or a lock. Such a call is not counted.
var errMoved = errors.New("routing has moved to the new app")

// replace plays the kubelet, and a Service whose routing lags.
func (r *rehearsal) replace(ctx context.Context, form Form, label string) (Run, error) {
	r.progress.show(label + ": starting the app")
	old, err := r.startPod(ctx, form)
	if err != nil {
		return Run{}, err
	}
	defer old.close()
	var moved atomic.Bool
	calls, abort := context.WithCancel(ctx)
	l, stop := r.traffic.start(calls, r.traffic.network(func(ctx context.Context, network, address string) (net.Conn, error) {
		if moved.Load() {
			return nil, errMoved
		}
		return old.dial(ctx, network, address)
	}))
	defer func() { abort(); stop() }()

	if err := r.traffic.leaveAlone(ctx, l, leadIn, func() error {
		r.progress.count(label+": left alone", l.Events())
		if old.hasEnded() {
			return errExited
		}
		return nil
	}); err != nil {
		return Run{}, r.blame(old, err)
	}

	deleted, signalDelay := time.Now(), time.Duration(0)
	if form == sleep {
		signalDelay = r.wait()
	}
	defer time.AfterFunc(signalDelay, func() { old.signal(r.StopSignal) }).Stop()
	defer time.AfterFunc(r.Lag, func() { moved.Store(true) }).Stop()
	defer time.AfterFunc(r.grace(), func() { old.signal(syscall.SIGKILL) }).Stop()
	if err := poll(ctx, func() (bool, error) {
		gone, lagging := old.hasEnded(), time.Since(deleted) < r.Lag
		state := map[bool]string{false: "the old app is leaving", true: "the old app has gone"}[gone]
		if lagging {
			state += ", and routing lags"
		}
		r.progress.count(label+": "+state, l.Events())
		return gone && time.Since(old.endedAt) > leadOut && time.Since(deleted) > r.Lag+leadOut, nil
	}); err != nil {
		return Run{}, err
	}
	if stop(); ctx.Err() != nil {
		return Run{}, ctx.Err()
	}
	return r.measure(form, l.Events(), old, deleted), nil
}

func (r *rehearsal) measure(form Form, events []load.Event, old *pod, deleted time.Time) Run {
	run := newRun(form, r.traffic.streams, events, deleted)
	run.StayedSeconds = new(seconds(old.endedAt.Sub(deleted)))
	run.Killed = old.exitCode() == 128+int(syscall.SIGKILL)
	run.KeptSending = slices.ContainsFunc(events, func(event load.Event) bool {
		return event.Kind == load.Request && !hasMoved(event) && event.Began.After(old.endedAt.Add(-lagMargin/2)) && event.Began.Sub(deleted) > r.Lag+lagMargin/2
	})
	return run
}

// leaveAlone shows that nothing fails without a shutdown: for a time, and until each kind of client has had an answer.
func (t *traffic) leaveAlone(ctx context.Context, l *load.Load, least time.Duration, meanwhile func() error) error {
	began := time.Now()
	return poll(ctx, func() (bool, error) {
		if err := meanwhile(); err != nil {
			return false, err
		}
		allAnswered, err := t.allAnswered(l.Events())
		return allAnswered && time.Since(began) >= least, err
	})
}

func poll(ctx context.Context, step func() (done bool, err error)) error {
	for {
		done, err := step()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if done || err != nil {
			return err
		}
		time.Sleep(pollPeriod)
	}
}
