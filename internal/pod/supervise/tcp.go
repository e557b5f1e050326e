package supervise

import "github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"

// tcpBytes adds up what the TCP sockets with these inodes have sent and received.
func tcpBytes(inodes map[uint32]bool) (total uint64, err error) {
	table, err := sockdiag.Open()
	if err != nil {
		return 0, err
	}
	defer table.Close()
	err = table.Connections(func(socket *sockdiag.Socket) {
		if inodes[socket.Inode] {
			total += socket.Acknowledged + socket.Received
		}
	})
	return total, err
}
