package rehearse

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

func defaults() Local {
	return Local{Load: Load{Clients: []string{"new", "keep-alive"}, Rate: 40, Timeout: time.Second}, Lag: 3 * time.Second, StopSignal: syscall.SIGTERM}
}

func resultOf(lost ...int) *Result {
	r := &Result{}
	for i, form := range []Form{bare, sleep, watch, relay} {
		r.Runs = append(r.Runs, Run{Form: form, Count: Count{100, lost[i]}, StayedSeconds: new(5.0)})
	}
	return r
}

func TestWhateverTheTableTheAdviceIsAFormThatLostFewest(t *testing.T) {
	for bits := range 1 << 10 {
		lost := []int{bits & 3, bits >> 2 & 3, bits >> 4 & 3, bits >> 6 & 3}
		r := resultOf(lost...)
		r.Runs[1].KeptSending, r.Runs[2].KeptSending = bits>>8&1 == 1, bits>>9 == 1
		defaults().advise(r)
		fewest := min(lost[0], lost[1], lost[2], lost[3])
		require.Equal(t, fewest, r.run(r.Best).Lost, "%v", lost)
		require.Equal(t, fewest == 0, r.Lossless())
		lucky := r.Runs[1].KeptSending && lost[2] > 0 && lost[3] == 0
		require.Equal(t, lost[0] > 0 && lost[1] == 0 && !lucky, strings.Contains(r.Advice[0].Text, "A sleep is enough"), "%v", lost)
	}
}

func TestTheAdviceIsTheSimplestFormThatLostNothing(t *testing.T) {
	for want, r := range map[string]*Result{
		"needs no hook":                  resultOf(0, 0, 0, 0),
		"preStop: {sleep: {seconds: 5}}": resultOf(9, 0, 0, 0),
		"--drain watch":                  resultOf(9, 2, 0, 0),
		"--capture init":                 resultOf(9, 2, 1, 0),
		"Every form lost":                resultOf(9, 2, 1, 1),
	} {
		defaults().advise(r)
		assert.Contains(t, r.Advice[0].Text+r.Advice[0].Use, want)
	}
}

func TestClientsThatNeverLeftMeanTheRelayOrAWarning(t *testing.T) {
	r := resultOf(9, 2, 0, 0)
	r.Runs[2].KeptSending = true
	defaults().advise(r)
	assert.Equal(t, relay, r.Best)

	r = resultOf(9, 0, 0, 0)
	r.Runs[1].KeptSending = true
	defaults().advise(r)
	assert.Equal(t, sleep, r.Best)
	assert.Contains(t, r.Advice[1].Use, "--capture init")
}

func TestASleepIsNotAdvisedWhereTheWatchShowsThatItWasLucky(t *testing.T) {
	r := resultOf(9, 0, 1, 0)
	r.Runs[1].KeptSending = true
	defaults().advise(r)
	assert.Equal(t, relay, r.Best)
	assert.Contains(t, r.Advice[0].Text, "by luck")
}

func TestAnAppThatHadToBeKilledIsNotCalledFine(t *testing.T) {
	r := resultOf(0, 0, 0, 0)
	r.Runs[0].Killed = true
	defaults().advise(r)
	assert.NotEqual(t, bare, r.Best)
	assert.Contains(t, r.Notes[0], "--stop-signal")
}

func TestTheAdviceHasTheFlagsThatWereTried(t *testing.T) {
	l, r := defaults(), resultOf(9, 2, 1, 0)
	l.Lag, l.StopSignal, l.Clients = 19500*time.Millisecond, syscall.SIGQUIT, []string{"websocket=/ws"}
	l.advise(r)
	assert.Equal(t, injectCommand+" --capture init -- --min-wait 22s --stream-grace 22s", r.Advice[0].Use)
	assert.Equal(t, "shutdownproxy run --grace 47s --min-wait 22s --stream-grace 22s --stop-signal QUIT -- COMMAND", r.Advice[1].Use)
}

func TestTheAdvisedWrapperFitsHowTheAppGetsItsPort(t *testing.T) {
	for want, c := range map[string]struct {
		port   int
		word   string
		result *Result
	}{
		"make 8080 the Service's targetPort: shutdownproxy run --listen 8080 --upstream 80 ":   {80, "nginx", resultOf(9, 2, 1, 0)},
		"make 8081 the Service's targetPort: shutdownproxy run --listen 8081 --upstream 8080 ": {8080, "nginx", resultOf(9, 2, 1, 0)},
		"with 8081 in place of {port}":  {0, "--port={port}", resultOf(9, 2, 1, 0)},
		"shutdownproxy run --watch 80 ": {80, "nginx", resultOf(9, 2, 0, 0)},
	} {
		l := defaults()
		l.Port, l.Command = c.port, []string{c.word}
		l.advise(c.result)
		assert.Contains(t, c.result.Advice[1].Text+" "+c.result.Advice[1].Use, want)
	}
}

func TestACallThatWouldHaveReachedTheNewAppIsNotCounted(t *testing.T) {
	run := newRun(bare, nil, []load.Event{{Client: "new"}, {Client: "new", Err: io.EOF}, {Client: "new", Err: errMoved}}, time.Time{})
	assert.Equal(t, Count{Sent: 2, Lost: 1}, run.Count)
	assert.Len(t, run.Losses, 1)
}

func TestBadFlagsAreNamedWithoutTheirSecrets(t *testing.T) {
	for want, change := range map[string]func(*Load){
		"--rate 0":           func(l *Load) { l.Rate = 0 },
		"--rate 1000000":     func(l *Load) { l.Rate = 1e6 },
		"--timeout":          func(l *Load) { l.Timeout = 0 },
		"--method":           func(l *Load) { l.Method = "GET /" },
		"no kind of client":  func(l *Load) { l.Clients = []string{"quic=/?s3cret"} },
		"twice":              func(l *Load) { l.Clients = []string{"new", "new=/a"} },
		"--clients is empty": func(l *Load) { l.Clients = nil },
		"start it with /":    func(l *Load) { l.Path = "@elsewhere.test/?s3cret" },
		"escape it":          func(l *Load) { l.Path = "/a\r\nX: s3cret" },
		"--header number 2":  func(l *Load) { l.Headers = []string{"A: b", "Authorization s3cret"} },
		"on one line":        func(l *Load) { l.Headers = []string{"A: s3cret\r\nB: c"} },
		"cannot set":         func(l *Load) { l.Headers = []string{"connection: close"} },
		"needs --method":     func(l *Load) { l.Body = "s3cret" },
		"no such file":       func(l *Load) { l.Method, l.Body = "POST", "@no/such/file" },
	} {
		l := defaults().Load
		change(&l)
		_, err := l.plan("http://localhost")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestOthersTextIsQuotedWithoutSecretsOrEscapes(t *testing.T) {
	l := defaults().Load
	l.Headers, l.Path = []string{"Authorization: Bearer abcdefgh1", "X-Key: k3y4"}, "/a?sig=zyxwvuts9"
	p, err := l.plan("http://localhost")
	require.NoError(t, err)
	assert.Equal(t, "red [hidden] [hidden] /a?[hidden] [hidden]\n"+`\u001b]0;title\u0007\u202e`,
		p.quote("\x1b[1;31mred\x1b[0m abcdefgh1 k3y4 /a?sig=zyxwvuts9 zyxwvuts9\r\n\x1b]0;title\a\u202e"))
}

func TestEachFailureHasAWordOfOurOwn(t *testing.T) {
	for want, err := range map[string]error{
		refused:          &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED},
		unreachable:      &net.OpError{Op: "dial", Err: syscall.EHOSTUNREACH},
		cutOff:           &net.OpError{Op: "read", Err: syscall.ECONNRESET},
		timedOut:         context.DeadlineExceeded,
		garbled:          errors.New(`malformed HTTP response "s3cret"`),
		"status 502":     load.StatusError(502),
		"gRPC status 14": load.GRPCError(14),
		"Close 1011":     websocket.CloseError{Code: websocket.StatusInternalError, Reason: "s3cret"},
	} {
		assert.Equal(t, want, cause(err))
	}
}

// liveResult has a request every 100 ms until end, of which those from 1 s to 1.3 s are lost.
func liveResult(end time.Duration) *Result {
	zero := time.Now()
	var events []load.Event
	for at := -liveLeadIn; at < end; at += 100 * time.Millisecond {
		event := load.Event{Client: "new", Began: zero.Add(at), Ended: zero.Add(at)}
		if time.Second <= at && at < 1400*time.Millisecond {
			event.Err = io.EOF
		}
		events = append(events, event)
	}
	run := newRun(live, []stream{{client: newConnections}}, events, zero)
	return &Result{Runs: []Run{run}, Best: live, moment: "command starts", milestone: "ends", milestoneAt: 2 * time.Second}
}

func TestALossIsDrawnAndListedAtItsTime(t *testing.T) {
	var text strings.Builder
	require.NoError(t, liveResult(3*time.Second).WriteText(&text))
	assert.Equal(t, `
                    lost by client
        sent  lost  new  lost how
  live    60     4    4  4 cut off

                           ┌ command starts
                           │                   ┌ ends
  new  ━━━━━━━━━━━━━━━━━━━━━━━━━━━━━━xxxx━━━━━━━━━━━━━━━━
                           0s        1s        2s
       ━ answered   x lost

  at 1.0s to 1.3s     4 cut off
`, text.String())
}

func TestARequestThatTimedOutWasLostWhenItWasSent(t *testing.T) {
	zero := time.Now()
	run := newRun(live, nil, []load.Event{
		{Began: zero.Add(time.Second), Ended: zero.Add(2 * time.Second), Err: io.EOF},
		{Began: zero, Ended: zero.Add(10 * time.Second), Err: context.DeadlineExceeded},
	}, zero)
	assert.Equal(t, []Loss{{0, "", timedOut}, {2, "", cutOff}}, run.Losses)
}

func TestALongTimelineStillFitsAndShowsItsLoss(t *testing.T) {
	for _, end := range []time.Duration{7 * time.Second, time.Minute, time.Hour} {
		lines := liveResult(end).timeline(screen{})
		for _, line := range lines {
			assert.LessOrEqual(t, utf8.RuneCountInString(line), textWidth)
		}
		assert.Regexp(t, "new  ━+x+━+\n", strings.Join(lines, "\n"))
	}
}
