package drain

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	// DefaultGrace is Kubernetes' default terminationGracePeriodSeconds.
	DefaultGrace = 30 * time.Second
	// DefaultStopTimeout is enough for most apps to close their pools and flush their logs.
	DefaultStopTimeout = 5 * time.Second
	// DefaultMinWait covers the usual lag of kube-proxy and ingress controllers.
	DefaultMinWait = 5 * time.Second

	// Knative's default timeoutSeconds, less the 30 s that queue-proxy waits before anything is signalled.
	knativeGrace = 270 * time.Second
	// Time to write the report and exit before the kubelet's own SIGKILL.
	deadlineMargin = time.Second
	// The most time that is kept for an app to clean up after its streams have been ended for it.
	cleanUpAfterStreams = 5 * time.Second
	// queue-proxy forwards a queued request as soon as the one before it completes.
	knativeQuiet = time.Second
)

// Settings are a user's wishes for the timing of a shutdown. A nil field takes its default, and none is negative.
type Settings struct {
	// Grace is the time from the first trigger to the platform's SIGKILL: the pod's
	// terminationGracePeriodSeconds or, on Knative, timeoutSeconds less 30 s.
	Grace *time.Duration
	// MinWait is how long a drain waits even if it sees no traffic. MaxWait is the longest drain.
	MinWait, MaxWait *time.Duration
	// Quiet is the silence that means traffic has stopped. By default it follows the traffic.
	Quiet *time.Duration
	// StreamGrace is how long streams may go on; they are then ended over StreamSpread. With neither, they are left to the app.
	StreamGrace, StreamSpread *time.Duration
	// StopTimeout is the least time kept for the app's own clean-up.
	StopTimeout *time.Duration
	// UnreadyDelay is how long readiness goes on following the app.
	UnreadyDelay time.Duration
	// Knative selects the defaults for a pod behind queue-proxy.
	Knative bool
}

// Budget is the timetable of a shutdown. Its durations count from the first trigger.
type Budget struct {
	Grace time.Duration
	// GraceAssumed is set when nobody gave the grace period. The app is then not killed at the deadline.
	GraceAssumed bool
	Deadline     time.Duration
	StopTimeout  time.Duration
	DrainLimit   time.Duration
	// MinWait is skipped only where it can do no good: the app has exited, closed its port, stalled or is being
	// restarted, the pod never could serve, or the user has asked to hurry.
	MinWait time.Duration
	// StreamLimit is how long open streams hold the drain. Those that the app has not closed by StreamEnd are ended for it.
	StreamLimit, StreamEnd time.Duration
	// StreamGrace and StreamSpread apply only if the user gave either, which endsStreamsEarly says.
	StreamGrace, StreamSpread time.Duration
	endsStreamsEarly          bool

	quiet          *time.Duration
	knative        bool
	limitIsMaxWait bool
}

// FitError says that a setting needs more time than the budget has.
type FitError struct {
	// Flag names the setting, as in --min-wait.
	Flag       string
	Needs, Has time.Duration
	message    string
}

func (e *FitError) Error() string { return e.message }

// NewBudget fills in the defaults. It refuses explicit values that cannot fit with a [FitError], which shows the sum.
func NewBudget(s Settings) (Budget, error) {
	if s.Grace != nil && *s.Grace <= 0 {
		return Budget{}, errors.New("--grace must be above zero; give the pod's terminationGracePeriodSeconds")
	}
	b := Budget{Grace: DefaultGrace, GraceAssumed: s.Grace == nil, quiet: s.Quiet, knative: s.Knative}
	if s.Knative {
		b.Grace = knativeGrace
	}
	b.Grace = valueOr(s.Grace, b.Grace)
	b.Deadline = b.Grace - min(deadlineMargin, b.Grace/4)
	b.StopTimeout = valueOr(s.StopTimeout, min(DefaultStopTimeout, b.Deadline/4))
	if b.StopTimeout > b.Deadline {
		return Budget{}, &FitError{"--stop-timeout", b.StopTimeout, b.Deadline,
			fmt.Sprintf("--stop-timeout %v does not fit in the deadline of %v (%s); lower it, or %s", b.StopTimeout, b.Deadline, b.deadlineSum(), b.remedy())}
	}
	b.DrainLimit = b.Deadline - b.StopTimeout
	if s.MaxWait != nil && *s.MaxWait <= b.DrainLimit {
		b.DrainLimit, b.limitIsMaxWait = *s.MaxWait, true
	}

	// A default wait takes at most half of a short drain.
	short := min(DefaultMinWait, b.DrainLimit/2)
	b.MinWait = valueOr(s.MinWait, short)
	if s.Knative {
		// queue-proxy has already waited for the routing.
		b.MinWait = valueOr(s.MinWait, 0)
		b.quiet = new(valueOr(s.Quiet, min(knativeQuiet, b.DrainLimit)))
	}
	b.StreamSpread = valueOr(s.StreamSpread, min(short, max(0, b.DrainLimit-valueOr(s.StreamGrace, 0))))
	b.StreamGrace = valueOr(s.StreamGrace, b.longestStreamGrace())
	b.endsStreamsEarly = s.StreamGrace != nil || s.StreamSpread != nil
	b.StreamLimit, b.StreamEnd = b.DrainLimit, b.Deadline-min(b.StopTimeout/2, cleanUpAfterStreams)
	if s.Knative && !b.endsStreamsEarly {
		b.StreamEnd = min(b.StreamEnd, queueProxyStays-queueProxyMargin)
		b.StreamLimit = min(b.StreamLimit, queueProxyStays-queueProxyMargin-DefaultStopTimeout)
	}

	err := cmp.Or(
		b.fit("--min-wait", "", b.MinWait),
		b.fit("--quiet", "", valueOr(s.Quiet, 0)),
		b.fit("--unready-delay", "", s.UnreadyDelay),
		b.fit("--stream-spread", "", b.StreamSpread),
		b.fit("--stream-grace", "", b.StreamGrace),
		b.fit("--stream-grace", fmt.Sprintf("%v + --stream-spread %v = ", b.StreamGrace, b.StreamSpread), b.StreamGrace+b.StreamSpread),
	)
	if err != nil {
		return Budget{}, err
	}
	return b, nil
}

// longestStreamGrace still lets every stream be ended in good order.
func (b Budget) longestStreamGrace() time.Duration {
	end := b.DrainLimit
	if b.knative {
		end = min(end, max(queueProxyStays-queueProxyMargin, b.StreamSpread))
	}
	return end - b.StreamSpread
}

func (b Budget) fit(flag, sum string, d time.Duration) error {
	if d <= b.DrainLimit {
		return nil
	}
	limit := fmt.Sprintf("the drain limit of %v (%s - stop timeout %v)", b.DrainLimit, b.deadlineSum(), b.StopTimeout)
	if b.limitIsMaxWait {
		limit = fmt.Sprint("--max-wait ", b.DrainLimit)
	}
	return &FitError{flag, d, b.DrainLimit, fmt.Sprintf("%s %s%v does not fit in %s; lower it, or %s", flag, sum, d, limit, b.remedy())}
}

// remedy says how to make the drain longer.
func (b Budget) remedy() string {
	if b.limitIsMaxWait {
		return "raise --max-wait"
	}
	if b.knative {
		return "raise timeoutSeconds, and --grace with it"
	}
	return "in an injected pod, set a longer --max-wait; otherwise raise --grace and the pod's grace period"
}

func (b Budget) deadlineSum() string {
	name := "grace"
	if b.GraceAssumed {
		name = "assumed grace"
	}
	return fmt.Sprintf("%s %v - margin %v", name, b.Grace, b.Grace-b.Deadline)
}

func valueOr(d *time.Duration, fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return *d
}
