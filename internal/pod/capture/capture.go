// Package capture installs the nftables rules that put the relay in front of ports that have not moved, and
// finds out whether they are in place. rules_linux.go describes them.
package capture

import (
	"errors"
	"net"
	"syscall"

	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

// Result says what [Install] did.
type Result struct {
	// Changed is false if the same rules were there already.
	Changed bool
	// Lacks describes what the kernel lacks and the rules can do without.
	Lacks []string
}

// InPlace says whether this process's network namespace has the rules for these ports, in this order.
// It needs no privilege and does not block. An error means that it could not ask.
func InPlace(ports []int) (bool, error) {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return false, err
	}
	defer socket.Close()
	// The socket writes to itself, so no other program gets a question that the rules let through.
	ask := func(question []byte) error {
		_, err := socket.WriteTo(question, socket.LocalAddr())
		return err
	}
	for i, port := range ports {
		if err := ask(layout.Question(port, i)); !errors.Is(err, syscall.EPERM) {
			return false, err
		}
	}
	// A firewall that drops every datagram would have given the same answers.
	err = ask(nil)
	return err == nil, err
}
