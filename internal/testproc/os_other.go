//go:build !linux

package testproc

import "syscall"

func stopWithParent(*syscall.SysProcAttr) {}
