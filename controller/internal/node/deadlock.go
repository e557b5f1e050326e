package node

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shutdownproxy/shutdownproxy/health"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/supervise"
)

const (
	// A sidecar has no more to say than this on one connection, and is asked again no sooner than this.
	longestAnswer, redialPause = 16 << 10, 2 * time.Second
	dialTimeout                = 2 * time.Second
)

// stallTimeout is how long a signalled app must show no sign of life. Tests shorten it.
var stallTimeout = 10 * time.Second

var errNoRestarts = errors.New("the sidecar does not announce restarts")

// killDeadlocks hears from the sidecar of each container that the kubelet is restarting alone, which it does for
// failing liveness, and kills that container if it then does nothing.
func (t *tenant) killDeadlocks(ctx context.Context, network *network, admin int) {
	var judging sync.WaitGroup
	defer judging.Wait()
	var judged sync.Map
	for ; ctx.Err() == nil; sleep(ctx, redialPause) {
		err := followRestarts(ctx, network, admin, func(name string, hookCalled int64) {
			c, killable := t.signalled(name, hookCalled)
			if !killable {
				return
			}
			if _, already := judged.LoadOrStore(c.id, true); already {
				return
			}
			judging.Go(func() {
				defer judged.Delete(c.id)
				t.killIfStalled(ctx, network, name, c)
			})
		})
		if errors.Is(err, errNoRestarts) {
			return
		}
	}
}

// followRestarts passes on each line that the sidecar sends, until the connection ends. An idle pod sends nothing, so it costs nothing.
func followRestarts(ctx context.Context, network *network, admin int, restarting func(container string, hookCalled int64)) error {
	var conn net.Conn
	if err := network.enter(func() (err error) {
		conn, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp4", fmt.Sprint("127.0.0.1:", admin))
		return err
	}); err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", config.RestartsPath); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, longestAnswer)), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errNoRestarts
	}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		name, number, _ := strings.Cut(lines.Text(), " ")
		hookCalled, _ := strconv.ParseInt(number, 10, 64) // No container began before 0.
		restarting(name, hookCalled)
	}
	return lines.Err()
}

// signalled returns the run whose hook was called. It is false if that has been replaced since, as when the kubelet
// stopped waiting for the hook, and if the kubelet may have another reason than liveness to stop it.
func (t *tenant) signalled(name string, hookCalled int64) (container, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, killable := t.latest.killable[name]
	return c, killable && c.began < hookCalled && t.latest.DeletionTimestamp == nil
}

// runsUnchanged is false once a run has ended, and if the kubelet is stopping it for a new image or size.
func (t *tenant) runsUnchanged(name, id string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.latest.killable[name]
	return c.id == id && c == t.startedAs[name]
}

func (t *tenant) killIfStalled(ctx context.Context, network *network, name string, run container) {
	// A container that outlives its grace period was never signalled.
	ctx, ended := context.WithTimeout(ctx, run.grace)
	defer ended()
	c := supervise.NodeContainer(run.id)
	measure, done := c.Meter()
	defer done()
	stall := health.AwaitIdle(ctx, stallTimeout, func() (activity health.Activity, known bool) {
		// An error leaves the activity unknown, which is never taken for idleness.
		_ = network.enter(func() error {
			activity, known = measure()
			return nil
		})
		if !t.runsUnchanged(name, run.id) {
			ended()
		}
		return activity, known
	})
	if stall != nil {
		t.log.Warn("killing a deadlocked app, which had failed its liveness probe", "container", name, "evidence", stall.Evidence)
		c.Kill()
	}
}
