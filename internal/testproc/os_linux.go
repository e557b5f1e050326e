package testproc

import "syscall"

// stopWithParent covers a test binary that is killed, and so runs no clean-up.
func stopWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGTERM }
