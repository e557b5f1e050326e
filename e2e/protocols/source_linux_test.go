package protocols_test

import (
	"cmp"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testnet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const podAddress, otherPodAddress = "192.0.2.7", "192.0.2.9"

// Node's listen opens one dual-stack socket, which the relay can find at 127.0.0.1 or at ::1.
const loopbackOnlyPage = `require("http").createServer((request, response) => {
  response.statusCode = /^::1$|127\./.test(request.socket.remoteAddress) ? 200 : 403;
  response.end();
}).listen(process.env.PORT)`

// statusesOfOneStart returns what another pod and a client on loopback get, as soon as the relay is open.
func statusesOfOneStart(t *testing.T, flags ...string) (statuses []int) {
	args := slices.Concat([]string{"run"}, flags, []string{"--", "node", "-e", loopbackOnlyPage})
	relay := testproc.Start(t, exec.Command(product.Binary(t), args...))
	relay.AwaitOutput(`"relaying"`)
	for _, path := range [][2]string{{otherPodAddress, podAddress}, {"127.0.0.1", "127.0.0.1"}} {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(path[0])}}
		client := http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}, Timeout: testproc.Timeout}
		response, err := client.Get("http://" + path[1] + ":8080/admin")
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		statuses = append(statuses, response.StatusCode)
	}
	relay.Stop(syscall.SIGKILL)
	require.Eventually(t, func() bool { return !testproc.Accepts("127.0.0.1:8081") }, testproc.Timeout, time.Millisecond)
	return statuses
}

// SOURCE_ROUNDS=25 makes it 500 starts.
func TestAPageForLoopbackRefusesAnotherPodAfterEveryStart(t *testing.T) {
	tier.FullOnly(t)
	const startsInARound = 20
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("SOURCE_ROUNDS"), "2"))
	require.NoError(t, err)
	t.Setenv(product.BinaryVariable, product.Binary(t))
	for round := range rounds {
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			if !testnet.Enter(t, "address add "+podAddress+" dev lo", "address add "+otherPodAddress+" dev lo") {
				return
			}
			require.Equal(t, []int{http.StatusOK, http.StatusOK}, statusesOfOneStart(t, "--source", "loopback"), "the control")
			for range startsInARound {
				require.Equal(t, []int{http.StatusForbidden, http.StatusOK}, statusesOfOneStart(t))
			}
		})
	}
}
