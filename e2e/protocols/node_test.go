package protocols_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// nodeClient drives testdata/client.js.
type nodeClient struct {
	input    io.Writer
	channels int
	// waiting maps the id of a call to the channel that gets its verdict.
	waiting sync.Map
}

func startNodeClient(t *testing.T) *nodeClient {
	testproc.Require(t, "node")
	cmd := exec.Command("node", "testdata/client.js")
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	n := &nodeClient{input: input}
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			id, verdict, _ := strings.Cut(lines.Text(), " ")
			if waiter, ok := n.waiting.LoadAndDelete(id); ok {
				waiter.(chan string) <- verdict
			}
		}
	}()
	return n
}

// caller returns a caller with a session of its own.
func (n *nodeClient) caller(_ testing.TB, router *fleet.Router) fleet.Caller {
	n.channels++
	channel := n.channels
	return func(ctx context.Context, id string) (string, error) {
		verdicts := make(chan string, 1)
		n.waiting.Store(id, verdicts)
		if _, err := fmt.Fprintln(n.input, channel, router.HTTP.Address(), id); err != nil {
			return "", err
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case line := <-verdicts:
			switch verdict, text, _ := strings.Cut(line, " "); verdict {
			case "ok":
				return text, nil
			case "unsent":
				return "", load.ErrUnsent
			default:
				return "", errors.New(text)
			}
		}
	}
}
