package sockdiag

import (
	"os"
	"strings"
)

// ListenerNames names everything that listens in this namespace: TCP sockets by their addresses, and Unix sockets by their paths.
func ListenerNames() (names []string, err error) {
	table, err := Open()
	if err != nil {
		return nil, err
	}
	defer table.Close()
	if err := table.Listeners(func(socket *Socket) { names = append(names, socket.Local.String()) }); err != nil {
		return nil, err
	}
	// Not every kernel has sock_diag for Unix sockets. proc_net(5) describes this file.
	const flagsColumn, pathColumn, listening = 3, 7, "00010000"
	text, err := os.ReadFile("/proc/self/net/unix")
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > pathColumn && fields[flagsColumn] == listening {
			names = append(names, fields[pathColumn])
		}
	}
	return names, err
}
