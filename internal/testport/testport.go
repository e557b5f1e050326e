// Package testport gives tests loopback ports that another process can listen on later.
package testport

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	// Above the ports of well-known servers, and below Kubernetes' node ports and the default ephemeral ranges.
	firstPort, portCount = 20000, 10000
	attempts             = 1000
)

// Address reserves a loopback TCP port until the test ends, and returns it as 127.0.0.1:PORT.
//
// Nothing listens on it. The kernel will not give it to an outgoing connection, and other tests,
// in any process, pass it over because the UDP port of the same number is held as a lock.
func Address(t testing.TB) string {
	t.Helper()
	address, lock, err := reserve()
	require.NoError(t, err)
	t.Cleanup(func() { lock.Close() })
	return address
}

// Free returns distinct addresses to a program that is not a test, and does not keep them reserved.
func Free(count int) (addresses []string, err error) {
	for range count {
		address, lock, err := reserve()
		if err != nil {
			return nil, err
		}
		defer lock.Close()
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// Port returns the port of an address.
func Port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func reserve() (address string, lock io.Closer, err error) {
	for range attempts {
		port := firstPort + rand.IntN(portCount)
		address = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
		if lock, err = net.ListenPacket("udp4", address); err != nil {
			continue
		}
		if err = bind(port); err == nil {
			return address, lock, nil
		}
		lock.Close()
	}
	return "", nil, fmt.Errorf("no free port from %d to %d: %w", firstPort, firstPort+portCount-1, err)
}

// bind does not listen: a parallel test's fork would inherit the listener, and block the port until its exec.
func bind(port int) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	unix.CloseOnExec(fd)
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
}
