package watch

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// peers remembers the last few addresses that held a drain. The latest is first.
type peers [4]struct {
	address netip.Addr
	at      time.Time
}

func (p *peers) note(address netip.Addr, at time.Time) {
	i := 0
	for i < len(p)-1 && p[i].address != address {
		i++
	}
	copy(p[1:i+1], p[:i])
	p[0].address, p[0].at = address, at
}

// since lists those noted after the given time.
func (p *peers) since(from time.Time) string {
	var names []string
	for _, peer := range p {
		if peer.at.After(from) {
			names = append(names, peer.address.String())
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
