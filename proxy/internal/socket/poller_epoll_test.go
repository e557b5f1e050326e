//go:build linux && !portablepoll

package socket

import (
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Only a wait that has missed its event lasts this long.
const longWait = time.Minute

// watchedPair returns a poller, and the two ends of a connection of which it watches the first.
func watchedPair(t *testing.T) (p *Poller, watched, peer FD) {
	p, err := NewPoller()
	require.NoError(t, err)
	t.Cleanup(p.Close)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	watched, peer = FD(pair[0]), FD(pair[1])
	t.Cleanup(watched.Close)
	t.Cleanup(peer.Close)
	require.NoError(t, p.Add(watched, Readable))
	return p, watched, peer
}

// await passes over the early returns that Wait is allowed.
func await(t *testing.T, p *Poller) []Event {
	for began := time.Now(); ; {
		events := p.Wait(longWait)
		require.Less(t, time.Since(began), longWait/2, "an event did not end the wait")
		if len(events) > 0 {
			return events
		}
	}
}

func TestDensity_LastsForAWhileAfterManyEventsAndIsNotReachedByThinTraffic(t *testing.T) {
	var d density
	now := time.Now()
	for range 10 * denseEvents {
		now = now.Add(2 * denseWindow / denseEvents)
		d.note(now, 1)
		require.False(t, d.isDense(now))
	}
	d.note(now, denseEvents)
	assert.True(t, d.isDense(now.Add(denseLasts-time.Millisecond)))
	assert.False(t, d.isDense(now.Add(denseLasts)))
}

func TestPoller_MissesNoEventAsTrafficTurnsDenseAndThinAgain(t *testing.T) {
	p, watched, peer := watchedPair(t)
	waits := map[bool]int{}
	for i := range 1000 {
		// The byte comes before, during or after the start of the wait.
		time.AfterFunc(time.Duration(i%7)*20*time.Microsecond, func() { _, _ = peer.Write([]byte{1}, false) })
		dense := i%5 < 2
		if p.density = (density{}); dense {
			p.density.until = time.Now().Add(longWait)
		}
		// Without this, the short wait that follows an event would hide a missed one.
		p.ready = 0
		require.Equal(t, []Event{{watched, Readable}}, await(t, p))
		waits[p.parking.file != nil]++
		_, errno := watched.Read(make([]byte, 1))
		require.Zero(t, errno)
	}
	assert.Equal(t, map[bool]int{true: 600, false: 400}, waits, "it parks only in thin traffic")
}

func TestPoller_ReportsAnUnreadSocketAgainAndStopsParkingWhenThatGoesOn(t *testing.T) {
	p, watched, peer := watchedPair(t)
	_, _ = peer.Write([]byte{1}, false)
	require.Equal(t, []Event{{watched, Readable}}, await(t, p))
	require.NotNil(t, p.parking.file)
	for i := 0; p.parking.file != nil; i++ {
		require.Less(t, i, 10*denseEvents)
		require.Equal(t, []Event{{watched, Readable}}, await(t, p))
	}
}

func TestPoller_AParkedWaitEndsAtItsTimeoutOrWhenWoken(t *testing.T) {
	p, _, _ := watchedPair(t)
	const timeout = 20 * time.Millisecond
	began := time.Now()
	assert.Empty(t, p.Wait(timeout))
	assert.GreaterOrEqual(t, time.Since(began), timeout)
	require.NotNil(t, p.parking.file)

	// The deadline that has passed must not end this one.
	began = time.Now()
	time.AfterFunc(timeout, p.Wake)
	assert.Empty(t, p.Wait(-1))
	assert.GreaterOrEqual(t, time.Since(began), timeout)
}

func TestPoller_AParkedWaitThatFollowsAnEventIsShort(t *testing.T) {
	p, watched, peer := watchedPair(t)
	_, _ = peer.Write([]byte{1}, false)
	await(t, p)
	_, _ = watched.Read(make([]byte, 1))
	began := time.Now()
	assert.Empty(t, p.Wait(longWait))
	assert.Less(t, time.Since(began), longWait/2)
}

func TestPoller_LeavesNoDescriptorBehindOrToAChild(t *testing.T) {
	inChild := func() string {
		listing, err := exec.Command("ls", "/proc/self/fd").Output()
		require.NoError(t, err)
		return string(listing)
	}
	count := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	childBefore, before := inChild(), count()
	p, err := NewPoller()
	require.NoError(t, err)
	for _, until := range []time.Time{{}, time.Now().Add(longWait), {}} {
		p.density.until = until
		p.Wait(time.Millisecond)
	}
	assert.Equal(t, childBefore, inChild())
	p.Close()
	assert.Equal(t, before, count())
}

func TestPoller_OtherGoroutinesRunIfItsOwnSpinsAfterAParkedWait(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p, _, _ := watchedPair(t)
	// A timer of Go's would wake the monitor thread by itself.
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(timer)
	require.NoError(t, p.Add(FD(timer), Readable))
	require.NoError(t, unix.TimerfdSettime(timer, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(100 * time.Millisecond))}, nil))
	await(t, p)
	var ran atomic.Bool
	go ran.Store(true)
	for began := time.Now(); !ran.Load(); {
		if time.Since(began) > longWait/4 {
			t.Fatal("the spin was not preempted")
		}
	}
}

func TestPoller_WaitsWithoutParkingWhenDescriptorsHaveRunOut(t *testing.T) {
	p, watched, peer := watchedPair(t)
	time.AfterFunc(20*time.Millisecond, func() { _, _ = peer.Write([]byte{1}, false) })
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	assert.Equal(t, []Event{{watched, Readable}}, await(t, p))
	assert.Nil(t, p.parking.file)
}
