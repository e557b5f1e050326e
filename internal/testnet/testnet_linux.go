// Package testnet runs a test in a network of its own, where made-up addresses stand for a pod's.
package testnet

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const insideVariable = "TESTNET_INSIDE"

var logged = regexp.MustCompile(`\w+_test\.go:\d+: .*`)

// Enter runs the calling test again in a new network namespace that has only loopback. It returns true there,
// after running each of the given ip(8) commands, and false in the first process, once the other has passed.
func Enter(t *testing.T, commands ...string) bool {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() {
		IP(t, append([]string{"link set lo up"}, commands...)...)
		return true
	}
	if _, err := exec.LookPath("ip"); err != nil {
		t.Skip("needs ip, from iproute2")
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	again := exec.Command(os.Args[0], append(os.Args[1:], "-test.v=true", "-test.count=1", "-test.testlogfile=", "-test.run="+pattern)...)
	again.Env = append(os.Environ(), insideVariable+"="+t.Name())
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Getuid() != 0 {
		again.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	}
	// Pdeathsig follows the thread, which a parallel test could otherwise take and end.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	output, err := again.CombinedOutput()
	if again.Process == nil || os.Getuid() != 0 && strings.Contains(string(output), "RTNETLINK answers: Operation not permitted") {
		t.Skip("cannot make a network namespace:", err)
	}
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	if testing.Verbose() {
		for _, line := range logged.FindAll(output, -1) {
			t.Logf("%s", line)
		}
	}
	return false
}

// IP runs ip(8) commands in the network that [Enter] made.
func IP(t *testing.T, commands ...string) {
	t.Helper()
	require.NotEmpty(t, os.Getenv(insideVariable), "this would change the host's network")
	for _, command := range commands {
		output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput()
		require.NoError(t, err, "ip %s: %s", command, output)
	}
}
