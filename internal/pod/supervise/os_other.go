//go:build !linux

package supervise

import (
	"context"
	"errors"
	"syscall"
)

// Without Linux's subreapers and pidfds, a child's descendants are known by their process group, and other containers are not seen.

func adoptOrphans() {}

type handle int

func openHandle(int) (handle, error)             { return 0, errors.ErrUnsupported }
func (handle) signal(syscall.Signal) error       { return errors.ErrUnsupported }
func (handle) exited() bool                      { return true }
func (handle) afterExit(context.Context, func()) {}
func (handle) close()                            {}
