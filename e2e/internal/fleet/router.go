package fleet

import (
	"context"
	"net"

	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

// Router stands for a Service with both of a pod's ports.
type Router struct{ HTTP, GRPC *load.Router }

// NewRouter returns a router to an endpoint.
func NewRouter(to Endpoint) *Router { return &Router{load.NewRouter(to.HTTP), load.NewRouter(to.GRPC)} }

// Route sends new connections to another endpoint.
func (r *Router) Route(to Endpoint) {
	r.HTTP.Route(to.HTTP)
	r.GRPC.Route(to.GRPC)
}

func (r *Router) dialGRPC(ctx context.Context, target string) (net.Conn, error) {
	return r.GRPC.Dial(ctx, "tcp", target)
}
