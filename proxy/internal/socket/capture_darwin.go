package socket

import "net/netip"

// OriginalDestination is never known, since capture needs Linux.
func (FD) OriginalDestination(bool) netip.AddrPort { return netip.AddrPort{} }

// Unspare has nothing to undo here.
func (FD) Unspare() {}

// HasUnread is needed only for capture.
func (FD) HasUnread() bool { return false }
