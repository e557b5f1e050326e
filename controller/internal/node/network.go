package node

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/supervise"
)

// networks are network namespaces, known by their files.
type networks []os.FileInfo

func networksOf(processes ...string) (found networks, err error) {
	for _, process := range processes {
		info, err := os.Stat("/proc/" + process + "/ns/net")
		if err != nil {
			return nil, fmt.Errorf("cannot tell the node's network from a pod's; the agent needs hostPID and the capability SYS_PTRACE: %w", err)
		}
		found = append(found, info)
	}
	return found, nil
}

var errNodeNetwork = errors.New("its container is in the node's own network, which the agent never changes")

// network is a pod's network namespace.
type network struct{ file *os.File }

func openNetwork(containerID string, node networks) (*network, error) {
	file, err := supervise.NodeContainer(containerID).OpenNetwork()
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && slices.ContainsFunc(node, func(own os.FileInfo) bool { return os.SameFile(own, info) }) {
		err = errNodeNetwork
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &network{file}, nil
}

func (n *network) close() { _ = n.file.Close() }

// enter runs a function so that the sockets that it opens, on its own goroutine, belong to the network.
func (n *network) enter(do func() error) error {
	result := make(chan error)
	go func() {
		// A thread that cannot return to its own network stays locked, and so ends with this goroutine.
		runtime.LockOSThread()
		own, err := os.Open("/proc/thread-self/ns/net")
		if err == nil {
			defer own.Close()
			err = unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			if err = do(); unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}
		result <- err
	}()
	return <-result
}
