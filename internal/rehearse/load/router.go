package load

import (
	"context"
	"net"
	"sync/atomic"
)

// Router says where new connections go. As with a Service, those already made stay where they are.
type Router struct{ address atomic.Pointer[string] }

// NewRouter returns a router to an address.
func NewRouter(address string) *Router {
	r := new(Router)
	r.Route(address)
	return r
}

// Route sends new connections to another address.
func (r *Router) Route(address string) { r.address.Store(&address) }

// Address says where a new connection would go.
func (r *Router) Address() string { return *r.address.Load() }

// Dial connects to the present address, whichever was asked for.
func (r *Router) Dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, r.Address())
}
