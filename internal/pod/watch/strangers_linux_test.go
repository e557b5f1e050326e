package watch_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

const pod, node = "192.0.2.7", "192.0.2.1"

func rigBehindRelay(t *testing.T) *rig {
	t.Helper()
	return newRig(t, func(c *watch.Config) { c.Relay = []uint16{portOf(testport.Address(t))} })
}

func (r *rig) connectFrom(address string) (client, app *net.TCPConn) {
	r.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).Dial("tcp", r.listener.Addr().String())
	require.NoError(r, err)
	r.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn), r.accept()
}

func (r *rig) connectAsOurs(address string) (client, app *net.TCPConn) {
	r.Helper()
	client, app = r.connectFrom(address)
	raw, err := client.SyscallConn()
	require.NoError(r, err)
	require.NoError(r, raw.Control(func(fd uintptr) { r.own.Dialled(int(fd), r.port) }))
	return client, app
}

func (r *rig) once(client, app *net.TCPConn) {
	r.exchange(client, app, 1)
	app.Close()
	client.Close()
}

func TestBehindARelayOnlyStrangersAreTraffic(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t, "address add "+pod+"/32 dev lo") {
		return
	}
	for _, source := range []string{"127.0.0.1", pod} {
		r := newRig(t, func(c *watch.Config) { c.Relay = []uint16{80} })
		kept, keptApp := r.connectAsOurs(source)
		r.pass(kept, keptApp, request)
		r.Retire()
		for range 200 {
			r.once(r.connectAsOurs(source))
			r.Load()
		}
		load := r.fresh()
		assert.Equal(t, drain.Load{AsOf: load.AsOf}, load)
		assert.Equal(t, drain.Counters{}, r.Counters())

		r.once(r.connectFrom(source))
		stranger, strangersApp := r.connectFrom(source)
		r.pass(stranger, strangersApp, request)
		r.until("both strangers", func(load drain.Load) bool { return load.Arrivals == 2 && load.InFlight == 1 })
		r.Close()
		keptApp.Close()
		strangersApp.Close()
		assert.Equal(t, drain.Counters{Observed: drain.ObservedConnections, Served: 1, Total: 1, Cut: 1, BypassConnections: 2}, r.Counters())
	}
}

func TestAStrangerOnAPortThatWeHaveJustUsedIsStillAStranger(t *testing.T) {
	t.Parallel()
	r := rigBehindRelay(t)
	r.Retire()
	ours, app := r.connectAsOurs("127.0.0.1")
	r.exchange(ours, app, 1)
	r.fresh()
	// A reset leaves no TIME_WAIT to keep the port.
	r.reset(ours)
	app.Close()

	stranger, err := (&net.Dialer{LocalAddr: ours.LocalAddr()}).Dial("tcp", r.listener.Addr().String())
	require.NoError(t, err)
	defer stranger.Close()
	r.pass(stranger, r.accept(), request)
	r.until("the stranger", busy)
}

func TestOursAreNoStrangersWhenTheirEndsAreAnnouncedLate(t *testing.T) {
	t.Parallel()
	r := rigBehindRelay(t)
	r.Retire()
	listed, listedApp := r.connectAsOurs("127.0.0.1")
	r.exchange(listed, listedApp, 1)
	r.fresh()
	brief, briefApp := r.connectAsOurs("127.0.0.1")
	r.exchange(brief, briefApp, 1)
	r.reset(listed)
	r.reset(brief)
	noTraffic := func(load drain.Load) bool { return load.Arrivals == 0 }
	r.watchFor(3*time.Second, "while the app keeps them", noTraffic)
	listedApp.Close()
	briefApp.Close()
	r.watchFor(200*time.Millisecond, "after their ends", noTraffic)
	assert.Equal(t, drain.Counters{}, r.Counters())
}

func TestOnlyAClientInTheQueueAtTheReleaseIsADoubt(t *testing.T) {
	t.Parallel()
	for noted, want := range map[string]string{"before": "clean", "after": "clean", "never": "unknown"} {
		r := newRig(t)
		r.Retire()
		client := r.dial()
		noteIf := func(moment string) {
			if raw, err := client.SyscallConn(); assert.NoError(t, err) && noted == moment {
				require.NoError(t, raw.Control(func(fd uintptr) { r.own.Dialled(int(fd), r.port) }))
			}
		}
		noteIf("before")
		r.Close()
		noteIf("after")
		r.once(client, r.accept())
		assert.Equal(t, want, verdict(r.Counters()), "noted as our dial %s the release", noted)
	}
}

func TestBehindARelayAKnockThatDiesWithTheAppIsNoDoubt(t *testing.T) {
	t.Parallel()
	r := rigBehindRelay(t)
	r.Retire()
	r.dial()
	r.Close()
	r.listener.Close()
	counters := r.Counters()
	assert.False(t, counters.Unsure)
	assert.Empty(t, counters.Observed)
}

func TestTheKubeletsProbesAreKnownByTheirBeat(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t, "address add "+node+"/32 dev lo") {
		return
	}
	r := newRig(t)
	r.once(r.connectFrom(node))
	assert.Zero(t, r.fresh().Arrivals, "a startup probe comes before any call of the admin port")
	r.NoteKubelet(netip.MustParseAddr(node))
	r.Retire()
	// A beat that this test missed itself, on a busy machine, is rightly an arrival.
	var last time.Time
	for excused := 0; excused < 3; {
		before := r.Load().Arrivals
		r.once(r.connectFrom(node))
		sent := time.Now()
		r.watchFor(ticks, "a look", func(drain.Load) bool { return true })
		if last.IsZero() || time.Since(last) < 1100*time.Millisecond {
			excused++
			assert.Equal(t, before, r.Load().Arrivals)
		}
		last = sent
		r.until("the next beat", func(drain.Load) bool { return time.Since(sent) >= time.Second })
	}

	before := r.Load().Arrivals
	// Two may fall on the beats of the two probes that a port can have, and one pass for the start of a beat.
	for range 10 {
		r.once(r.connectFrom(node))
	}
	r.until("traffic that the node masquerades", func(load drain.Load) bool { return load.Arrivals >= before+7 })
}

func TestProbesKeepTheirBeatWhenTheirEndsAreAnnouncedLate(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t, "address add "+node+"/32 dev lo") {
		return
	}
	// A beat that this test missed itself, on a busy machine, is rightly an arrival. It then starts again.
	const slack = 80 * time.Millisecond
	for onTime := false; !onTime; {
		r := newRig(t)
		r.NoteKubelet(netip.MustParseAddr(node))
		r.Retire()
		onTime = true
		var kept []*net.TCPConn
		for beat := time.Now(); len(kept) < 3; beat = beat.Add(time.Second) {
			time.Sleep(time.Until(beat))
			client, app := r.connectFrom(node)
			r.exchange(client, app, 1)
			r.reset(client)
			kept, onTime = append(kept, app), onTime && time.Since(beat) < slack
		}
		for _, app := range kept {
			closed := time.Now()
			app.Close()
			r.watchFor(ticks, "a look", func(drain.Load) bool { return true })
			onTime = onTime && time.Since(closed) < ticks+slack
		}
		if onTime {
			assert.Zero(t, r.fresh().Arrivals)
		}
	}
}

func TestProbesThatGatherBetweenRareLooksAreStillProbes(t *testing.T) {
	t.Parallel()
	if !testnet.Enter(t, "address add "+node+"/32 dev lo") {
		return
	}
	r := newRig(t)
	r.NoteKubelet(netip.MustParseAddr(node))
	for range 4 {
		r.once(r.connectFrom(node))
		time.Sleep(time.Second)
	}
	assert.Zero(t, r.fresh().Arrivals)
}

func TestProbesMayBunchOnceButNotInLookAfterLook(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		perLook []int
		traffic bool
	}{
		"a startup probe passes, and readiness is probed out of turn": {perLook: []int{1, 4, 2, 2}},
		"the app restarts":                       {perLook: []int{3, 2, 3, 2}},
		"a few more than probes, look upon look": {perLook: []int{3, 3, 3, 3}, traffic: true},
		"many more, once":                        {perLook: []int{20}, traffic: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testnet.Enter(t, "address add "+node+"/32 dev lo") {
				return
			}
			// Looks that a busy machine puts off rightly allow for more probes. The test then starts again.
			for onTime := false; !onTime; {
				r := newRig(t)
				r.NoteKubelet(netip.MustParseAddr(node))
				load := r.Load()
				onTime = true
				for _, requests := range c.perLook {
					for range requests {
						client, app := r.connectFrom(node)
						r.exchange(client, app, 1)
					}
					before := load.AsOf
					load = r.fresh()
					onTime = onTime && load.AsOf.Sub(before) < 1400*time.Millisecond
				}
				if onTime = onTime || !c.traffic; onTime {
					assert.Equal(t, c.traffic, load.Arrivals > 0)
				}
			}
		})
	}
}

func TestAListingInManyPartsCountsEachConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const count = 300
	for range count {
		client, app := r.connect()
		r.pass(client, app, request)
	}
	r.Retire()
	assert.Equal(t, count, r.fresh().InFlight)
}

// The connections stay in their listeners' queues, where they need no second descriptor. A look reads the same of them.
func BenchmarkLookAt10000Connections(b *testing.B) {
	var ports []uint16
	for range 4 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		defer listener.Close()
		ports = append(ports, portOf(listener.Addr().String()))
		for range 2500 {
			client, err := net.DialTimeout("tcp", listener.Addr().String(), patience)
			require.NoError(b, err)
			defer client.Close()
			_, err = client.Write([]byte(request))
			require.NoError(b, err)
		}
	}
	w := watch.New(watch.Config{Ports: ports})
	defer w.Stop()
	w.Retire()
	require.Equal(b, 10_000, w.Load().InFlight)
	for b.Loop() {
		// A counters always takes a look.
		w.Counters()
	}
}
