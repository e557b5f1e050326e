package soak_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	badClients = 20
	// The relay keeps 64 of these back, which leaves it 32 connections.
	fewDescriptors = 128
)

var faults = map[string]fault{
	"nothing is wrong": {outcome: "clean", sparesOthers: true},
	"the app crashes before the signal": {
		outcome: "app_exited", endsRun: true,
		strike: func(t *testing.T, pod *fleet.Pod) {
			holdInFlight(t, pod, hangRequest)
			signalApp(t, pod, syscall.SIGKILL)
		},
	},
	"the app crashes during the drain": {
		outcome: "app_exited",
		strike:  func(t *testing.T, pod *fleet.Pod) { holdInFlight(t, pod, hangRequest) },
		inDrain: func(t *testing.T, pod *fleet.Pod) { signalApp(t, pod, syscall.SIGKILL) },
	},
	"the app is stopped with SIGSTOP": {
		outcome: "deadline", appMustBeKilled: true,
		strike: func(t *testing.T, pod *fleet.Pod) {
			signalApp(t, pod, syscall.SIGSTOP)
			holdInFlight(t, pod, hangRequest)
		},
	},
	"the app resets in mid-reply": {outcome: "cut", sparesOthers: true, strike: provokeResets, inDrain: provokeResets},
	"clients trickle heads and bodies": {
		outcome: "cut", sparesOthers: true,
		strike: func(t *testing.T, pod *fleet.Pod) {
			for _, body := range holdInFlight(t, pod, unfinishedBody) {
				head := hold(t, pod.HTTP, unfinishedHead)
				go trickle(head)
				go trickle(body)
			}
		},
	},
	"clients never read": {
		outcome: "cut", sparesOthers: true,
		strike: func(t *testing.T, pod *fleet.Pod) {
			holdInFlight(t, pod, hugeRequest)
			hold(t, pod.HTTP, http2Request("/bytes/1000000000", true))
			hold(t, pod.HTTP, socketRequest)
		},
	},
	"clients vanish": {
		outcome: "cut", sparesOthers: true,
		strike: func(t *testing.T, pod *fleet.Pod) {
			for range badClients {
				for _, request := range []string{smallRequest, hugeRequest, socketRequest, http2Request("/bytes/10", true)} {
					conn := hold(t, pod.HTTP, request)
					_, err := conn.Read(make([]byte, 1))
					require.NoError(t, err)
					vanish(t, conn)
				}
			}
		},
	},
	"descriptors run out": {
		outcome: "cut",
		launcher: func(t *testing.T, _ string) []string {
			testproc.Require(t, "prlimit")
			return []string{"prlimit", fmt.Sprintf("--nofile=%d", fewDescriptors)}
		},
		strike: func(t *testing.T, pod *fleet.Pod) {
			for range 3 * fewDescriptors {
				hold(t, pod.HTTP, hangRequest)
			}
			pod.Proxy.Await("its limit", func() bool {
				return pod.Proxy.Count(`"problem":"connection_limit"`)+pod.Proxy.Count(`"short_of":"connections"`) > 0
			})
			for range fewDescriptors {
				hold(t, pod.Proxy.Admin, "")
			}
		},
	},
	"stderr is blocked":    {outcome: "clean", sparesOthers: true, launcher: withFullStderr, unlogged: true},
	"stderr has no reader": {outcome: "clean", sparesOthers: true, launcher: withBrokenStderr, unlogged: true},
	"stderr is closed": {
		outcome: "clean", sparesOthers: true, unlogged: true,
		launcher: func(*testing.T, string) []string { return []string{"sh", "-c", `exec "$@" 2>&-`, "sh"} },
	},
	"the termination log is read-only": {outcome: "clean", sparesOthers: true, launcher: withReadOnlyLog, readOnlyLog: true},
}

// holdInFlight returns once the relay has all the requests.
func holdInFlight(t *testing.T, pod *fleet.Pod, request string) (conns []*net.TCPConn) {
	for range badClients {
		conns = append(conns, hold(t, pod.HTTP, request))
	}
	pod.Proxy.Await("the requests", func() bool { return pod.Proxy.Status().InFlight >= badClients })
	return conns
}

func signalApp(t *testing.T, pod *fleet.Pod, signal syscall.Signal) {
	if pod.App != nil {
		pod.App.Signal(signal)
		return
	}
	for _, member := range pod.Proxy.Members() {
		if member.Parent == pod.Proxy.PID() {
			require.NoError(t, syscall.Kill(member.PID, signal))
			return
		}
	}
	require.Fail(t, "shutdownproxy has no child")
}

func provokeResets(t *testing.T, pod *fleet.Pod) {
	var conns []*net.TCPConn
	for range badClients {
		conns = append(conns, hold(t, pod.HTTP, resetRequest))
	}
	for _, conn := range conns {
		assert.NoError(t, expectReset(conn))
	}
}

func expectReset(conn *net.TCPConn) error {
	if err := readResponse(conn, http.StatusOK); !errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("a broken reply did not end in a reset: %w", err)
	}
	return nil
}

func trickle(conn net.Conn) {
	for range time.Tick(100 * time.Millisecond) {
		if _, err := io.WriteString(conn, "x"); err != nil {
			return
		}
	}
}

// vanish has the socket drop whatever it is sent, as a host that has lost power does: no ACK, FIN or reset comes back.
func vanish(t *testing.T, conn *net.TCPConn) {
	require.NoError(t, conn.SetKeepAlive(false))
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	keepNothing := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 0}}
	require.NoError(t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &keepNothing)
	}))
	require.NoError(t, err)
}

func newFIFO(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "stderr")
	require.NoError(t, unix.Mkfifo(path, 0o600))
	return path
}

func withFullStderr(t *testing.T, _ string) []string {
	path := newFIFO(t)
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	for err == nil {
		_, err = unix.Write(fd, make([]byte, os.Getpagesize()))
	}
	require.ErrorIs(t, err, unix.EAGAIN)
	return []string{"sh", "-c", `exec "$@" 2>"$0"`, path}
}

// withBrokenStderr has the shell be the pipe's reader just long enough to open it for writing.
// The stray variable draws a warning, which is the earliest line that shutdownproxy can write.
func withBrokenStderr(t *testing.T, _ string) []string {
	return []string{"env", "SHUTDOWNPROXY_STRAY=1", "sh", "-c", `exec "$@" 3<>"$0" 2>"$0" 3<&-`, newFIFO(t)}
}

func withReadOnlyLog(t *testing.T, terminationLog string) []string {
	require.NoError(t, os.Chmod(terminationLog, 0o400))
	if os.Geteuid() != 0 {
		return nil
	}
	testproc.Require(t, "setpriv")
	return []string{"setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-dac_override"}
}
