// Package layout is what the capture rules and the relay have to agree on. They may come from different
// versions of the program, so none of it can change.
package layout

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	// SwitchPort listens for as long as the relay wants new connections. It never takes one. Closing it turns
	// capture off without touching the relay's own listeners, which would reset the connections in their queues.
	SwitchPort = 9760
	// FirstRelayPort serves the first captured port. The others follow it, in the order given.
	FirstRelayPort = 9761
	// MaxPorts bounds the ports that the relay takes.
	MaxPorts = 32
	// HopLimit marks the relay's connections to the app. Without the rules, it also keeps them from passing a router.
	HopLimit = 1
)

// RelayPort returns the relay's port for the captured port with the given index.
func RelayPort(index int) int { return FirstRelayPort + index }

// Takes says whether the relay needs a port for itself when it captures count ports.
func Takes(port, count int) bool { return SwitchPort <= port && port < RelayPort(count) }

// Validate returns the reason why a list of ports cannot be captured, or nil.
func Validate(ports []int) error {
	switch {
	case len(ports) == 0:
		return errors.New("no port to capture; give one such as 8080, or several with commas")
	case len(ports) > MaxPorts:
		return fmt.Errorf("%d ports are too many to capture; give at most %d, and watch the others", len(ports), MaxPorts)
	}
	for i, port := range ports {
		switch {
		case port < 1 || port > 65535:
			return fmt.Errorf("%d is not a port; give a number from 1 to 65535", port)
		case slices.Contains(ports[:i], port):
			return fmt.Errorf("port %d is given twice; give it once", port)
		case Takes(port, len(ports)):
			return fmt.Errorf("port %d cannot be captured, because the relay takes %d to %d; watch the pod's ports, or move this one", port, SwitchPort, RelayPort(len(ports)-1))
		}
	}
	return nil
}

// Question returns the datagram that asks whether a port is captured for the relay's port with the given index.
// The rules drop it if so, which its sender sees as an error. Nothing else about them can be seen without a privilege.
func Question(port, index int) []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16([]byte("sp-capture? "), uint16(port)), uint16(RelayPort(index)))
}
