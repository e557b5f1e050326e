package collect

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/drain"
)

func line(outcome, more string) string {
	return drain.LinePrefix + `{"trigger":"signal","outcome":"` + outcome + `"` + more + "}\n"
}

func TestTheMessageThatAPodWritesIsReadWhereverItIsCut(t *testing.T) {
	message := "the app's own words\n" + drain.Report{
		Outcome: drain.OutcomeCut, Trigger: drain.TriggerHook, Observed: drain.ObservedRequests,
		RequestsServed: 7, RequestsCut: 2, StreamsCut: 1, DrainSeconds: 13.04, LastConnectionSeconds: new(12.26),
	}.String()
	want := api.Shutdown{
		Outcome: drain.OutcomeCut, Trigger: drain.TriggerHook, Observed: drain.ObservedRequests, RequestsServed: 7, RequestsCut: 2, StreamsCut: 1,
		Drain: metav1.Duration{Duration: 13 * time.Second}, Lag: metav1.Duration{Duration: 12300 * time.Millisecond},
	}
	for length := range len(message) + 1 {
		if length > strings.Index(message, "}") {
			assert.Equal(t, want, readMessage(message[:length], true))
		} else {
			assert.Equal(t, api.Shutdown{Outcome: api.Unreported}, readMessage(message[:length], true))
		}
	}
}

func TestAForgedMessageIsNeverTakenForClean(t *testing.T) {
	for message, want := range map[string]drain.Outcome{
		drain.LinePrefix + "null":                               api.Unreported,
		drain.LinePrefix + strings.Repeat("[", 2000):            api.Unreported,
		"cut: " + line("clean", ""):                             api.Unreported,
		line("splendid", ""):                                    api.Unreported,
		line("restarted", ""):                                   api.Unreported,
		line("clean", `,"trigger":"<b>"`):                       api.Unreported,
		line("clean", `,"requests_cut":-1`):                     api.Unreported,
		line("clean", `,"drain_seconds":1e999`):                 api.Unreported,
		line("clean", `,"pod":"`+strings.Repeat("x", 4000)+`"`): api.Unreported,
		line("clean", `,"requests_cut":3`):                      drain.OutcomeCut,
		line("clean", "") + line("stalled", ""):                 drain.OutcomeStalled,
		line("stalled", "") + line("clean", ""):                 drain.OutcomeStalled,
	} {
		assert.Equal(t, want, readMessage(message, true).Outcome, message)
	}
}

func TestOnlyKnownWordsShortCodesAndBoundedNumbersAreKept(t *testing.T) {
	s := readMessage(line("cut", `,"pod":"other","capture":"<b>","observed":"\u001b[2J","requests_cut":18446744073709551615,"drain_seconds":-1,`+
		`"last_connection_seconds":1e300,"advice":["a","{{x}}","b\n","c","d","e","f"]`), true)
	assert.Equal(t, api.Shutdown{
		Outcome: drain.OutcomeCut, Trigger: drain.TriggerSignal, RequestsCut: mostCounted, Lag: metav1.Duration{Duration: longestTime}, Advice: "a,c,d,e",
	}, s)
}

func TestLagIsMeasuredOnlyWhereRoutingEndedTheTraffic(t *testing.T) {
	const lagged = `,"last_connection_seconds":12`
	assert.Equal(t, 12*time.Second, readMessage(line("clean", lagged+`,"advice":["raise_min_wait"]`), true).Lag.Duration)
	assert.Zero(t, readMessage(line("clean", lagged), false).Lag, "a restart")
	keptAlive := line("unknown", `,"last_arrival_seconds":23.6,"last_connection_seconds":2.1`)
	assert.Equal(t, 2100*time.Millisecond, readMessage(keptAlive, true).Lag.Duration, "requests on kept connections")
	for _, message := range []string{
		line("clean", `,"last_connection_seconds":-3`), line("clean", `,"last_connection_seconds":null`),
		line("unknown", lagged+`,"persistent_clients":1`), line("stalled", lagged),
		line("clean", lagged+`,"advice":["raise_grace"]`), line("cut", lagged+`,"advice":["set_grace","raise_max_wait"]`),
	} {
		assert.Zero(t, readMessage(message, true).Lag, message)
	}
}
