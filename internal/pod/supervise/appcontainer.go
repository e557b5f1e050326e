package supervise

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/localaddr"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

const (
	// The app's port is checked slowly while it is open, and fast around a stop or a restart.
	slowPoll, fastPoll = time.Second, 50 * time.Millisecond
	// Once the app's process has been found, the kernel announces its exit. Only a change of its user needs polling.
	userPoll = 250 * time.Millisecond
	// A container that has started and is not found within this time never will be.
	searchTimeout = 3 * time.Second
	// The runtime needs up to this long to change a new container's process from root to its own user.
	setUpTimeout = time.Second
)

// AppContainerConfig says how to see an app in another container.
type AppContainerConfig struct {
	// Name is the container's. Without one, or without a shared process namespace, it cannot be signalled.
	Name string
	// Address is a port whose refusals mean that the app has gone, for when its process cannot be seen. It may be empty,
	// and so may its host.
	Address string
	// Port, if set, is one that only the app listens on. It shows which container is the app's when chroot hides their names.
	Port uint16
	// Listening, if set, is asked in place of Address. It must not block.
	Listening func() drain.Presence
	// FromPod makes connections to it come from the pod's address.
	FromPod bool
	Signals Signals
	// Phase gives the lifecycle's, which says how closely to watch.
	Phase func() drain.Phase
	// OnChange is called when the app has come or gone. It must not block.
	OnChange func()
	Log      *zap.Logger
}

// AppContainer is an app in another container of the pod. It is a [drain.App].
type AppContainer struct {
	meter  activityMeter
	config AppContainerConfig
	dialer localaddr.Dialer
	// asked is signalled by State. A serving app is polled only as often as State is called.
	asked chan struct{}

	mu sync.Mutex
	// current is cleared only by State, so that an exit is reported before any replacement can be signalled.
	current *container
	// ended is the last run that has ended, and endedAt is when that was seen, in ticks since boot. Both are zero until then.
	ended   run
	endedAt uint64
	byPort  drain.Presence
	// refusalUnreported keeps a refusal until State has shown it.
	refusalUnreported bool
}

// NewAppContainer polls the app once, and logs what it will not be able to do.
func NewAppContainer(ctx context.Context, config AppContainerConfig) *AppContainer {
	if config.Name != "" && os.Getpid() == 1 {
		config.Log.Warn("--app-container needs shareProcessNamespace: true in the pod; this sidecar drains but cannot kill a stalled app")
		config.Name = ""
	}
	a := &AppContainer{config: config, dialer: localaddr.Dialer{FromPod: config.FromPod}, asked: make(chan struct{}, 1)}
	a.poll(ctx)
	return a
}

// Run watches for the app's coming and going until ctx ends.
func (a *AppContainer) Run(ctx context.Context) {
	var polled, named, fineAt, reachedAt time.Time
	var phase drain.Phase
	for warned := false; ctx.Err() == nil; {
		before := phase
		phase = a.config.Phase()
		a.mu.Lock()
		if time.Since(named) >= slowPoll {
			named = time.Now()
			a.preferNamed(ctx)
		}
		found, byPort := a.current != nil, a.byPort
		unreachable := found && !a.current.maySignal() && !a.current.denialLogged
		if !unreachable || reachedAt.IsZero() {
			reachedAt = time.Now()
		} else if time.Since(reachedAt) > setUpTimeout {
			a.noteDenied(a.current.first.PID)
		}
		yetToListen := byPort == drain.Unseen && a.config.Listening != nil
		missing := !found && a.config.Name != "" && byPort != drain.Refusing && !yetToListen
		a.mu.Unlock()
		urgent := byPort == drain.Refusing || a.config.Listening != nil && a.config.Name == "" || missing && !warned || phase != before || phase == drain.Stopping
		if !found && (urgent || time.Since(polled) >= slowPoll) {
			polled = time.Now()
			a.poll(ctx)
		}
		if !missing || fineAt.IsZero() {
			fineAt, warned = time.Now(), false
		} else if !warned && time.Since(fineAt) > searchTimeout {
			warned = true
			a.config.Log.Warn("a stalled app could not be killed: no process of --app-container is in sight; check its name, and the pod's shareProcessNamespace",
				zap.String("container", a.config.Name))
		}
		switch {
		case phase == drain.Serving && !unreachable && (!missing || warned):
			a.awaitNextPoll(ctx, !found && a.config.Listening == nil && a.config.Address != "")
		case found:
			sleep(ctx, userPoll)
		default:
			sleep(ctx, fastPoll)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// awaitNextPoll returns when State is called. If only a TCP check can show a restart, it also returns when the port closes.
func (a *AppContainer) awaitNextPoll(ctx context.Context, byTCPCheck bool) {
	var due <-chan time.Time
	if byTCPCheck {
		due = time.After(slowPoll)
	}
	select {
	case <-ctx.Done():
		return
	case <-a.asked:
		return
	case <-due:
	}
	// Nobody is asking, so the pod is idle, and the kernel can be left to say when the port closes.
	ctx, cancel := context.WithCancel(ctx)
	var asker sync.WaitGroup
	defer asker.Wait()
	defer cancel()
	asker.Go(func() {
		select {
		case <-ctx.Done():
		case <-a.asked:
			cancel()
		}
	})
	_, text, _ := net.SplitHostPort(a.config.Address)
	port, _ := strconv.ParseUint(text, 10, 16)
	_ = sockdiag.AwaitClosing(ctx, uint16(port))
}

// noteDenied takes the PID of a process of the present container that refused a signal, or 0.
func (a *AppContainer) noteDenied(pid int) {
	if pid != 0 && !a.current.denialLogged {
		a.current.denialLogged = true
		logDenied(a.config.Log.With(zap.String("container", a.config.Name)), pid,
			"a stalled app could not be killed, so run this sidecar as the app's user and group")
	}
}

func (a *AppContainer) find() (*container, error) {
	a.mu.Lock()
	ended, endedAt := a.ended, a.endedAt
	a.mu.Unlock()
	if found, err := findByName(a.config.Name, ended); found != nil || err != nil || a.config.Port == 0 {
		return found, err
	}
	// A process that ran beside the last run of the app is a leftover of it, or another container's.
	return findByPort(a.config.Port, endedAt)
}

// preferNamed gives up a container that was found by its port once one with the app's name has appeared.
func (a *AppContainer) preferNamed(ctx context.Context) {
	if a.current == nil || a.current.run != (run{}) {
		return
	}
	if named, _ := findByName(a.config.Name, a.ended); named != nil {
		a.current.main.close()
		a.current = named
		a.supervise(ctx, named)
	}
}

func (a *AppContainer) supervise(ctx context.Context, c *container) {
	a.config.Log.Info("supervising the app", zap.String("container", a.config.Name), zap.Int("pid", c.first.PID))
	c.main.afterExit(ctx, a.config.OnChange)
}

func (a *AppContainer) poll(ctx context.Context) {
	var found *container
	if a.config.Name != "" {
		var err error
		if found, err = a.find(); err != nil {
			a.config.Log.Warn("cannot hold the app's process, which needs Linux 5.3; this sidecar drains but cannot kill a stalled app", zap.Error(err))
			a.config.Name = ""
		}
	}
	byPort := drain.Unseen
	switch {
	case found != nil:
		a.supervise(ctx, found)
	case a.config.Listening != nil:
		byPort = a.config.Listening()
	case a.config.Address != "":
		byPort = a.checkTCP(ctx)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.refusalUnreported = a.refusalUnreported || byPort == drain.Refusing && a.byPort == drain.Running
	if found != nil || byPort != a.byPort {
		a.config.OnChange()
	}
	a.current, a.byPort = found, byPort
}

// checkTCP takes the app for gone only if its port refuses, since an app that does not answer may be busy.
func (a *AppContainer) checkTCP(ctx context.Context) drain.Presence {
	ctx, cancel := context.WithTimeout(ctx, slowPoll/4)
	defer cancel()
	conn, err := a.dialer.Dial(ctx, a.config.Address)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		return drain.Refusing
	}
	return drain.Running
}

// State implements [drain.App].
func (a *AppContainer) State() drain.AppState {
	a.mu.Lock()
	defer a.mu.Unlock()
	select {
	case a.asked <- struct{}{}:
	default:
	}
	switch c := a.current; {
	case c != nil && !c.main.exited():
		a.refusalUnreported = false
		return drain.AppState{Presence: drain.Running, Killable: c.maySignal()}
	case c != nil:
		c.main.close()
		a.current, a.ended, a.endedAt = nil, c.run, ticksSinceBoot()
		return drain.AppState{Presence: drain.Exited}
	case a.endedAt != 0 && a.byPort != drain.Running:
		return drain.AppState{Presence: drain.Exited}
	case a.refusalUnreported:
		a.refusalUnreported = false
		return drain.AppState{Presence: drain.Refusing}
	default:
		return drain.AppState{Presence: a.byPort}
	}
}
