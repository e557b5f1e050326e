package health

import (
	"context"
	"fmt"
	"time"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/pause"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

const (
	activityPeriod = 200 * time.Millisecond
	// AwaitIdle measures this many times within its timeout.
	measurements = 20
	// An idle runtime's timers and collector use well under 1% of a core. The kernel counts CPU in
	// ticks of 10 ms, so a few of those prove nothing either.
	noiseShare = 100
	noiseFloor = 30 * time.Millisecond
	// Go and the JVM keep reading their cgroup's limits, which is well under this many bytes a second.
	readNoise = 1024

	wakeUpSize, mostWakeUps = 8, 4
)

// Activity is what the app's processes have done so far.
type Activity struct {
	CPU time.Duration
	// Read and Written count the bytes of those system calls, and Transferred those that its connections carried.
	Read, Written, Transferred uint64
	// Unanswered counts the bytes on connections on which it has sent nothing. They are not in Transferred.
	Unanswered uint64
}

// idleness follows the app's activity after its stop signal.
type idleness struct {
	// mark is the activity at the last sign of work, which was this long ago, less our pauses.
	mark   *Activity
	lasted time.Duration
	// unanswered has that count from the last two measurements.
	unanswered [2]uint64
}

// observe starts afresh if the activity is not known, since work that cannot be seen is not idleness.
func (i *idleness) observe(activity Activity, known bool, waited time.Duration) {
	if i.lasted += waited; !known {
		*i = idleness{}
		return
	}
	// A runtime that is sent a probe may wake its own event loop, by writing 8 bytes to an eventfd.
	probed := i.unanswered != [2]uint64{activity.Unanswered, activity.Unanswered}
	if i.unanswered = [2]uint64{i.unanswered[1], activity.Unanswered}; i.mark != nil && probed {
		if written := activity.Written - i.mark.Written; written%wakeUpSize == 0 && written <= mostWakeUps*wakeUpSize {
			i.mark.Written = activity.Written
		}
	}
	// A total falls when a process or a connection ends, which is work too; the unsigned difference is then huge.
	if i.mark == nil || activity.Written != i.mark.Written || activity.Transferred != i.mark.Transferred ||
		(activity.CPU-i.mark.CPU).Abs() > noiseFloor+i.lasted/noiseShare ||
		float64(activity.Read-i.mark.Read) > readNoise*(1+i.lasted.Seconds()) {
		i.mark, i.lasted = &activity, 0
	}
}

func (i *idleness) stall(timeout time.Duration) *drain.Stall {
	if i.lasted < timeout {
		return nil
	}
	return &drain.Stall{
		Rule: "idle", Seconds: i.lasted.Round(time.Millisecond).Seconds(),
		Evidence: fmt.Sprintf("for %.1fs after its stop signal the app sent no response, wrote nothing, read under 1 KB/s and used under 1%% of a CPU", i.lasted.Seconds()),
	}
}

// AwaitIdle follows an app that has had its stop signal, until it has done nothing for the timeout. It returns nil if ctx ends first.
func AwaitIdle(ctx context.Context, timeout time.Duration, measure func() (Activity, bool)) *drain.Stall {
	var i idleness
	period, last := timeout/measurements, time.Now()
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ctx.Err() == nil {
		activity, known := measure()
		// A longer gap may have been a pause of the whole machine, in which the app could do nothing.
		i.observe(activity, known, min(time.Since(last), 2*period))
		if stall := i.stall(timeout); stall != nil && ctx.Err() == nil {
			return stall
		}
		last = time.Now()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return nil
}

func (m *Monitor) watchActivity(ctx context.Context) {
	var waited time.Duration
	for ctx.Err() == nil {
		stopping, _, changed := m.view()
		if !stopping {
			select {
			case <-ctx.Done():
			case <-changed:
			}
			continue
		}
		activity, known := m.config.Activity()
		m.mu.Lock()
		m.idleness.observe(activity, known, waited)
		m.mu.Unlock()
		waited = pause.Wait(ctx, activityPeriod, changed)
	}
}

// Stall implements [drain.Health]. A verdict rests on observations that span the whole timeout, never on their absence.
// Time in which this process was paused is left out of them; the caller leaves it out of lastResponse.
func (m *Monitor) Stall(lastResponse time.Time) *drain.Stall {
	m.mu.Lock()
	defer m.mu.Unlock()
	timeout := m.config.StallTimeout
	if timeout <= 0 || time.Since(lastResponse) < timeout {
		return nil
	}
	if m.stopping() {
		return m.idleness.stall(timeout)
	}
	r := m.liveness
	failing := r.failingFor
	if m.phase != drain.Draining {
		failing = min(failing, time.Since(r.firstPassed)-m.config.WarmUp)
	}
	if !r.passedOnce || failing < timeout {
		return nil
	}
	silence := "never sent a response"
	if !lastResponse.IsZero() {
		silence = fmt.Sprintf("sent no response for %.1fs", time.Since(lastResponse).Seconds())
	}
	return &drain.Stall{
		Rule: "liveness", Seconds: failing.Round(time.Millisecond).Seconds(),
		Evidence: printable.Line(fmt.Sprintf("%v failed %d times over %.1fs (%.200s), and the app %s",
			m.config.Liveness, r.failures, failing.Seconds(), r.lastError, silence)),
	}
}
