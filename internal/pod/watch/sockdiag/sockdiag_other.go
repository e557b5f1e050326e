//go:build !linux

package sockdiag

import (
	"context"
	"errors"
	"time"
)

var errNotLinux = errors.New("only Linux has a socket table that can be read")

// Table cannot be opened here.
type Table struct{}

// Open fails.
func Open(...uint16) (*Table, error) { return nil, errNotLinux }

// Connections fails.
func (*Table) Connections(func(*Socket)) error { return errNotLinux }

// Listeners fails.
func (*Table) Listeners(func(*Socket)) error { return errNotLinux }

// Close does nothing.
func (*Table) Close() {}

// Ends cannot be followed here.
type Ends struct{}

// FollowEnds fails.
func FollowEnds(...uint16) (*Ends, error) { return nil, errNotLinux }

// Read fails.
func (*Ends) Read(func(*Socket)) error { return errNotLinux }

// Follow fails.
func (*Ends) Follow() error { return errNotLinux }

// FollowFor fails.
func (*Ends) FollowFor(time.Duration) error { return errNotLinux }

// Pending has nothing to tell.
func (*Ends) Pending() bool { return false }

// AddDialsTo fails.
func (*Ends) AddDialsTo(...uint16) error { return errNotLinux }

// Close does nothing.
func (*Ends) Close() {}

// AwaitClosing fails: only Linux announces it.
func AwaitClosing(context.Context, uint16) error { return errNotLinux }
