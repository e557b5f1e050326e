package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

// errNotCaptured is for a client that has gone already, or that came straight to the relay's own port.
// Relaying that one would give it a way round a network policy for the app's port.
var errNotCaptured = errors.New("the connection was not captured")

// bindCaptured opens the relay's ports for the captured ones, and then the switch.
func (r *Relay) bindCaptured() error {
	for i, captured := range r.config.Capture {
		address := fmt.Sprint(":", layout.RelayPort(i))
		err := r.bind(Route{Listen: address})
		if err == nil {
			port := r.listeners[i]
			port.captured, port.app.local = uint16(layout.RelayPort(i)), true
			port.app.address = netip.AddrPortFrom(netip.IPv6Unspecified(), uint16(captured))
			port.app.how = socket.Dialling{Sparing: true, HopLimit: layout.HopLimit, Modest: r.config.MemoryLimit > 0 && r.config.AppSharesMemory}
			err = port.listen()
		}
		if err != nil {
			return fmt.Errorf("cannot listen on %s: %w", address, err)
		}
	}
	fd, err := socket.Bind(netip.AddrPortFrom(netip.Addr{}, layout.SwitchPort))
	if err != nil {
		return fmt.Errorf("cannot listen on :%d: %w", layout.SwitchPort, err)
	}
	r.capture = newGovernor(r, &captureSwitch{fd: fd})
	return nil
}

// dialCaptured binds the address that the client called, and dials the client's address on the relay's own port.
// The rules turn that around, so that the app sees the client calling it.
func (l *link) dialCaptured(lean bool) (socket.FD, error) {
	client := l.client.FD.Remote().Addr()
	called := l.client.FD.OriginalDestination(client.Is4())
	if !client.IsValid() || !called.IsValid() || called.Port() == l.port.captured {
		return socket.None, errNotCaptured
	}
	// Bytes that are waiting can carry the end of the handshake, which saves a packet and a wake-up of the app.
	l.port.app.how.Speaking = l.client.FD.HasUnread()
	fd, err := l.port.app.dial(path{called.Addr(), netip.AddrPortFrom(client, l.port.captured)}, lean)
	if dialled := l.port.relay.config.Dialled; err == nil && dialled != nil {
		dialled(int(fd), called.Port(), client)
	}
	return fd, err
}

// Stuck says whether the event loop of a relay with captured ports has stopped running. It never blocks.
func (r *Relay) Stuck() bool { return r.capture != nil && r.capture.stuck.Load() }

// captureSwitch is the listener by which the rules know that the relay wants new connections.
// It has a mutex of its own, so that it can be turned off when the loop is stuck.
type captureSwitch struct {
	mu sync.Mutex
	fd socket.FD
	on bool
}

// set keeps the port bound, so that no other program can take it, and turning it on needs no new descriptor.
func (s *captureSwitch) set(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.fd == socket.None || on == s.on:
	case on:
		s.on = s.fd.ListenWithoutQueue() == nil
	default:
		s.fd.StopListening()
		s.on = false
	}
}

func (s *captureSwitch) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fd.Close()
	s.fd, s.on = socket.None, false
}
