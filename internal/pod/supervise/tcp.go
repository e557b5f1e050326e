package supervise

import "github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"

// Probes go on coming to a deadlocked app, which may still accept them. So a connection on which the app has
// sent nothing is no sign of life, until it has brought more than this.
const longestRequestHead = 16 << 10

// tcpBytes adds up what the TCP sockets with these inodes have sent and received.
func tcpBytes(inodes map[uint32]bool) (total uint64, err error) {
	table, err := sockdiag.Open()
	if err != nil {
		return 0, err
	}
	defer table.Close()
	err = table.Connections(func(socket *sockdiag.Socket) {
		if inodes[socket.Inode] && (socket.Sent > 0 || socket.Received > longestRequestHead) {
			total += socket.Acknowledged + socket.Received
		}
	})
	return total, err
}
