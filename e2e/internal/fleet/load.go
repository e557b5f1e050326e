package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// Load is a load on the fleet's app, which ends with its test.
type Load struct {
	*load.Load
	t testing.TB
}

// NewLoad returns a load with no clients.
func NewLoad(t testing.TB) *Load {
	l := &Load{load.New(context.Background(), testproc.Timeout), t}
	t.Cleanup(l.Stop)
	return l
}

// Add starts workers that share a caller. Each makes one call a period, or fewer if calls take longer.
func (l *Load) Add(caller Caller, workers int, period time.Duration) {
	for range workers {
		l.Load.Add("", period, func(ctx context.Context, id string) (string, error) {
			answer, err := caller(ctx, id)
			if err != nil {
				return "", err
			}
			return podOf(answer, id)
		})
	}
}

func podOf(answer, id string) (string, error) {
	if pod, ok := strings.CutPrefix(answer, id+" "); ok {
		return pod, nil
	}
	return "", fmt.Errorf("call %s got the answer %q", id, answer)
}

// AwaitAnswer waits until a pod has answered a request.
func (l *Load) AwaitAnswer(pod *Pod) {
	l.t.Helper()
	process := pod.App
	if process == nil {
		process = pod.Proxy.Process
	}
	process.Await("an answer from "+pod.Name, func() bool {
		for _, event := range slices.Backward(l.Events()) {
			if event.Kind == load.Request && event.Pod == pod.Name {
				return true
			}
		}
		return false
	})
}

// Audit is the clients' account, checked against the apps' ledgers.
type Audit struct{ load.Audit }

// Audit stops the load and gives the account. The pods must be all those that it has reached.
func (l *Load) Audit(pods ...*Pod) Audit {
	l.t.Helper()
	l.Stop()
	var executed []string
	for _, pod := range pods {
		executed = append(executed, pod.Executed()...)
	}
	return Audit{load.NewAudit(l.Events(), executed)}
}

// AssertLossless checks that there were calls, and that none failed or ran twice.
func (a Audit) AssertLossless(t assert.TestingT) {
	assert.Positive(t, a.Succeeded, "calls that succeeded")
	assert.Zero(t, a.Failed, "calls that failed: %v", a.Causes)
	assert.Zero(t, a.RunTwice, "calls that ran twice")
}
