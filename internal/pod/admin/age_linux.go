package admin

import (
	"time"

	"golang.org/x/sys/unix"
)

// age is how long ago a connection on which we have sent nothing was made.
func age(fd uintptr) time.Duration {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(info.Last_data_sent) * time.Millisecond
}
