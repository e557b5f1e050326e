package sockdiag

import (
	"context"
	"errors"
	"os"
)

var errNoListener = errors.New("nothing in sight listens on the port")

// AwaitClosing returns nil when a listener of the port has closed, or may have. It fails at once
// if there is none in sight, and when ctx ends. It costs the kernel what [Ends] does.
func AwaitClosing(ctx context.Context, port uint16) error {
	ends, err := FollowEnds(port)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(ends.fd), "sock_diag")
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	table, err := Open(port)
	if err != nil {
		return err
	}
	if table.Close(); len(table.listened) == 0 {
		return errNoListener
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(uintptr) (closed bool) {
		missed := ends.Read(func(socket *Socket) { closed = closed || socket.Remote.Addr().IsUnspecified() })
		return closed || missed != nil
	})
}
