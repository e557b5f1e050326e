package proxy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/proxy"
)

// answer has the app give each status in turn, the given number of times over.
func (r *rig) answer(times int, statuses ...int) {
	for range times {
		for _, status := range statuses {
			client, app := r.open(get)
			app.send(fmt.Sprintf("HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n", status))
			client.expect(fmt.Sprint("HTTP/1.1 ", status))
			client.Close()
			app.Close()
		}
	}
}

func TestServerErrorsAreNewUnlessTheAppWasAlreadyFailingLikeThat(t *testing.T) {
	for name, c := range map[string]struct {
		before, inDrain func(*rig)
		count           uint64
		isNew           bool
	}{
		"a backend stops":     {func(r *rig) { r.answer(20, 200) }, func(r *rig) { r.answer(5, 502) }, 5, true},
		"one error":           {func(r *rig) { r.answer(20, 200) }, func(r *rig) { r.answer(1, 200, 503, 200) }, 1, true},
		"an idle pod's first": {func(*rig) {}, func(r *rig) { r.answer(1, 500) }, 1, true},
		"client errors":       {func(r *rig) { r.answer(5, 200) }, func(r *rig) { r.answer(5, 404) }, 0, false},
		"it always failed":    {func(r *rig) { r.answer(5, 500) }, func(r *rig) { r.answer(20, 500) }, 20, false},
		"as often as before":  {func(r *rig) { r.answer(10, 200, 200, 500, 200) }, func(r *rig) { r.answer(10, 200, 500, 200) }, 10, false},
		"much more often":     {func(r *rig) { r.answer(1, 502); r.answer(30, 200) }, func(r *rig) { r.answer(10, 502) }, 10, true},
		"in another way":      {func(r *rig) { r.answer(10, 500) }, func(r *rig) { r.answer(3, 502) }, 3, true},
		"it failed long ago":  {func(r *rig) { r.answer(10, 502); r.Age(2 * time.Minute) }, func(r *rig) { r.answer(3, 502) }, 3, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			c.before(r)
			r.Age(time.Second)
			r.Retire()
			c.inDrain(r)
			counters := r.Counters()
			assert.Equal(t, []any{c.count, c.isNew, false}, []any{counters.ServerErrors, counters.NewServerErrors, counters.Unsure})
		})
	}
}

func TestServerErrorsThatMayHaveBegunWithTheShutdownLeaveTheOutcomeUnknown(t *testing.T) {
	for name, before := range map[string]func(*rig){
		"a backend stopped just before": func(r *rig) { r.answer(100, 200); r.answer(16, 502) },
		"there was a stray one":         func(r *rig) { r.answer(1, 200, 502, 200) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, proxy.Config{})
			before(r)
			r.Age(time.Second)
			r.Retire()
			r.answer(4, 502)
			counters := r.Counters()
			assert.Equal(t, []bool{false, true}, []bool{counters.NewServerErrors, counters.Unsure})
		})
	}
}

func TestTheLoadSaysWhetherTheLatestAnswerWasAnError(t *testing.T) {
	r := newRig(t, proxy.Config{})
	r.answer(1, 503)
	assert.True(t, r.Load().Erring)
	r.answer(1, 200)
	assert.False(t, r.Load().Erring)
}

func TestGRPCUnavailableIsAServerErrorForACallButNotForAStreamOrAProbe(t *testing.T) {
	r := newRig(t, proxy.Config{})
	client, app := r.http2()
	app.tell(client, h2GRPCReply(1))
	r.Age(time.Minute)
	r.Retire()
	client.expect(h2Warning)
	probe := h2Headers(9, true, ":method", "POST", ":path", "/grpc.health.v1.Health/Check")
	client.tell(app, h2Get(3)+h2Get(5)+h2Get(7)+probe)
	app.tell(client, h2Unavailable(1)+h2GRPCReply(9)+h2Unavailable(9))
	assert.Zero(t, r.Counters().ServerErrors)

	onlyTrailers := h2Headers(5, true, ":status", "200", "content-type", "application/grpc", "grpc-status", "14")
	app.tell(client, h2GRPCReply(3)+h2Unavailable(3)+onlyTrailers+h2Headers(7, true, ":status", "503"))
	assert.EqualValues(t, 3, r.Counters().ServerErrors)
}
