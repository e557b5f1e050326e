package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// drainTime is a number of seconds after the start of a drain.
func drainTime(seconds float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(seconds * float64(time.Second)))
}

func TestOpaqueMeter_State(t *testing.T) {
	const never, always = -1, 1000
	at := drainTime
	for name, c := range map[string]struct {
		conn drain.OpaqueConn
		// until is when it stops holding the drain.
		until float64
	}{
		"a first request":                 {drain.OpaqueConn{Opened: at(-2), ClientSpoke: at(-2)}, always},
		"a later request":                 {drain.OpaqueConn{Opened: at(-9), AppSpoke: at(1), ClientSpoke: at(2)}, always},
		"unread bytes":                    {drain.OpaqueConn{Opened: at(1), AppSpoke: at(1), ClientSpoke: at(1), Unread: true}, always},
		"a download after a half-close":   {drain.OpaqueConn{Opened: at(1), AppSpoke: at(1), ClientSpoke: at(1), Undelivered: true, ClientClosed: true}, always},
		"an acknowledgement or a request": {drain.OpaqueConn{Opened: at(-9), AppSpoke: at(-3.1), ClientSpoke: at(-3)}, 7},
		"an answer or session tickets":    {drain.OpaqueConn{Opened: at(4), AppSpoke: at(4), ClientSpoke: at(4)}, 14},
		"an answer that goes on":          {drain.OpaqueConn{Opened: at(-9), AppSpoke: at(6), ClientSpoke: at(4)}, 16},
		"a check on a kept connection":    {drain.OpaqueConn{Opened: at(-9), AppSpoke: at(4), ClientSpoke: at(4)}, 10},
		"a check that the app left open":  {drain.OpaqueConn{Opened: at(4), AppSpoke: at(4), ClientSpoke: at(4), ClientClosed: true}, 10},
		"a request and a half-close":      {drain.OpaqueConn{Opened: at(4), ClientSpoke: at(4), ClientClosed: true, Unread: true}, 14},
		"a client that has yet to speak":  {drain.OpaqueConn{Opened: at(4)}, 14},
		"an idle pool":                    {drain.OpaqueConn{Opened: at(-60), AppSpoke: at(-12), ClientSpoke: at(-12)}, never},
		"a TCP check":                     {drain.OpaqueConn{Opened: at(4), AppSpoke: at(4), ClientClosed: true}, never},
	} {
		var meter drain.OpaqueMeter
		meter.Retire(at(0))
		for now := 6.5; now < 30; now++ {
			want := drain.OpaqueIdle
			if c.until == always {
				want = drain.OpaqueInFlight
			} else if now < c.until {
				want = drain.OpaqueUnclear
			}
			assert.Equal(t, want, meter.State(&c.conn, at(now)), "%s at %v s", name, now)
		}
	}
}

// This is what a queue in front of the app does, such as Knative's.
func TestARequestThatCloselyFollowsASlowAnswerHoldsTheDrain(t *testing.T) {
	for name, c := range map[string]struct {
		asked, answered float64
		want            drain.OpaqueState
	}{
		"after a slow answer":                  {-30, 19, drain.OpaqueUnclear},
		"after a quick answer":                 {18.9, 19, drain.OpaqueIdle},
		"after a slow answer before the drain": {-30, -1, drain.OpaqueIdle},
	} {
		var meter drain.OpaqueMeter
		conn := drain.OpaqueConn{Opened: drainTime(-60)}
		meter.Retire(drainTime(0))
		meter.Hear(&conn, drainTime(c.asked))
		conn.AppSent(drainTime(c.answered))
		conn.AppSent(drainTime(19))
		meter.Hear(&conn, drainTime(19.001))
		assert.Equal(t, c.want, meter.State(&conn, drainTime(21)), name)
		assert.Equal(t, drain.OpaqueIdle, meter.State(&conn, drainTime(30)), name)
	}
}

func TestOnKnativeBytesThatMayBeARequestHoldTheDrainUntilTheyAreAnswered(t *testing.T) {
	meter := drain.OpaqueMeter{Knative: true}
	meter.Retire(drainTime(0))
	conn := drain.OpaqueConn{Opened: drainTime(-60), AppSpoke: drainTime(-30.1), ClientSpoke: drainTime(-30)}
	assert.Equal(t, drain.OpaqueUnclear, meter.State(&conn, drainTime(19)))
	conn.AppSent(drainTime(20))
	assert.Equal(t, drain.OpaqueIdle, meter.State(&conn, drainTime(31)))
}

// arriveEvery gives a meter a request on a new connection at each step from 0 s up to the end.
func arriveEvery(meter *drain.OpaqueMeter, step, end float64) {
	for now := 0.0; now <= end; now += step {
		meter.Hear(new(drain.OpaqueConn), drainTime(now))
	}
}

func TestOpaqueMeter_Arriving(t *testing.T) {
	for name, c := range map[string]struct {
		quiet            *time.Duration
		step, end, until float64
	}{
		"fast traffic":                     {nil, 0.0625, 20, 22},
		"thin traffic":                     {nil, 0.125, 20, 0},
		"fast traffic with --quiet":        {new(15 * time.Second), 0.0625, 20, 35},
		"thin traffic with --quiet":        {new(3 * time.Second), 1, 4, 7},
		"probes that go on, with --quiet":  {new(3 * time.Second), 1, 9, 10},
		"fast traffic with a --quiet of 0": {new(time.Duration(0)), 0.0625, 20, 0},
	} {
		meter := drain.OpaqueMeter{Quiet: c.quiet}
		meter.Retire(drainTime(0))
		arriveEvery(&meter, c.step, c.end)
		for now := c.end + 0.5; now < 40; now++ {
			assert.Equal(t, now < c.until, meter.Arriving(drainTime(now)), "%s at %v s", name, now)
		}
	}
}

func TestOpaqueMeter_FastTrafficStartsTheWaitAgain(t *testing.T) {
	var meter drain.OpaqueMeter
	meter.Retire(drainTime(0))
	arriveEvery(&meter, 0.0625, 8)
	kept := drain.OpaqueConn{Opened: drainTime(-9), AppSpoke: drainTime(8), ClientSpoke: drainTime(8)}
	assert.Equal(t, drain.OpaqueUnclear, meter.State(&kept, drainTime(17.5)))
	assert.Equal(t, drain.OpaqueIdle, meter.State(&kept, drainTime(18.5)))
}

func TestOpaqueMeter_MayBeTraffic(t *testing.T) {
	for step, want := range map[float64]bool{0.5: false, 0.25: true} {
		var meter drain.OpaqueMeter
		arriveEvery(&meter, step, 8)
		assert.Equal(t, want, meter.MayBeTraffic(drainTime(8), true))
		assert.True(t, meter.MayBeTraffic(drainTime(8), false))
		assert.False(t, meter.MayBeTraffic(drainTime(10), false))
	}
}

func TestOpaqueMeter_Hear(t *testing.T) {
	var meter drain.OpaqueMeter
	var conn drain.OpaqueConn
	assert.True(t, meter.Hear(&conn, drainTime(0)), "the first bytes")
	conn.AppSpoke = drainTime(0.01)
	assert.False(t, meter.Hear(&conn, drainTime(0.02)), "the rest of a handshake")
	assert.True(t, meter.Hear(&conn, drainTime(1)), "a request after an acknowledgement")
	assert.False(t, meter.Hear(&conn, drainTime(1.5)), "the rest of an upload")
	conn.AppSpoke = drainTime(2)
	assert.True(t, meter.Hear(&conn, drainTime(2)), "the next request")
	assert.Equal(t, drainTime(2), meter.LastArrival())
}
