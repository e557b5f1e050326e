package proxy

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/protocol"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/socket"
)

const (
	// ownMemory is the program without any connection, and idleLinkMemory two sockets with nothing in them.
	ownMemory, idleLinkMemory = 16 << 20, 8 << 10
	// One link may have wide buffers from the start for each memoryPerWideLink of the limit, and as many again once they
	// flow, which they do when they have carried more than a peer takes that does not read. That saves most of their CPU.
	memoryPerWideLink, flowingAfter = 4 << 20, 512 << 10
	// cautiousRead is small enough that the kernel enlarges a client's buffer only a little.
	cautiousRead = 32 << 10
	// A link that has moved within this long is slow, not stalled, and is ended only in dire need.
	stalledAfter = time.Second
	// A count takes a few system calls for each busy link. These keep it to about a tenth of a core.
	countPause, countPausePerLink = 2 * time.Millisecond, 20 * time.Microsecond
)

// memoryLimiter keeps what the kernel buffers for slow peers, which counts towards a container's limit, away
// from that limit. Each link's share is small; when there are too many, those stalled longest are ended.
type memoryLimiter struct {
	relay *Relay
	timer loop.Timer
	// read counts the bytes read since the last count, which was at counted.
	read      int
	counted   loop.Instant
	wideLinks int
	// tight means that the last count found much of the limit used.
	tight bool
}

// size is how much the kernel may buffer for a link.
type size uint8

const (
	// unsized has no connection to the app, or no limit to keep.
	unsized size = iota
	lean
	// roomy is wide, but for the system calls, which are put off until it carries something large.
	roomy
	wide
)

// share is a link's part in the memory limit.
type share struct {
	// moved is when it last read anything, and carried how much since it was sized, until it flows.
	moved   loop.Instant
	carried int32
	// weight is what it held at the last count.
	weight int32
}

// admit sizes a link that is about to dial, and says whether it is to be lean.
func (b *memoryLimiter) admit(l *link) bool {
	switch limit := b.relay.config.MemoryLimit; {
	case limit == 0 || l.size != unsized:
	case b.wideLinks < limit/memoryPerWideLink && !b.tight:
		b.resize(l, roomy)
	default:
		b.resize(l, lean)
		l.client.FD.LimitUnsent(false)
	}
	return l.size == lean
}

// mostRead keeps reads from a client small. After one large read, recent kernels give the client a buffer of megabytes,
// which an upload then fills if the app does not take it. What a lingering link reads is discarded, so it cannot stall,
// and the rest of a head is needed whole.
func (b *memoryLimiter) mostRead(l *link, from *loop.Socket) int {
	if from == &l.client && b.relay.config.MemoryLimit > 0 && l.lingering == nil && from.Held.Empty() {
		return cautiousRead
	}
	return math.MaxInt
}

func (b *memoryLimiter) resize(l *link, to size) {
	if l.size >= roomy {
		b.wideLinks--
	}
	if l.size, l.carried = to, 0; to >= roomy {
		b.wideLinks++
	}
}

// spend widens a link that flows, and has the memory counted once enough has been read to change it.
func (b *memoryLimiter) spend(l *link, bytes int) {
	limit := b.relay.config.MemoryLimit
	if limit == 0 {
		return
	}
	l.moved, l.carried = l.Now, min(l.carried+int32(bytes), flowingAfter+1)
	flows := l.size == lean && l.carried > flowingAfter && b.wideLinks < 2*limit/memoryPerWideLink
	if (l.size == roomy || flows) && bytes >= loop.LargeHead/4 && l.app.Open {
		b.resize(l, wide)
		if l.client.FD.LimitUnsent(true); l.port.app.local {
			l.app.FD.Widen()
		}
	}
	// A wide link that flows holds no more for what it reads.
	if l.size == wide && l.carried > flowingAfter {
		bytes /= 32
	}
	switch b.read += bytes; {
	case b.read <= limit/128:
	case b.tight && b.relay.config.AppSharesMemory:
		// Each byte that is read can make the app's kernel buffer several more.
		b.read = 0
		b.relay.loop.Wake(&b.timer, l.Now)
	default:
		b.countSoon()
	}
}

func (b *memoryLimiter) countSoon() {
	r := b.relay
	b.read = 0
	r.loop.Wake(&b.timer, max(r.loop.Now, b.counted+countPause+time.Duration(len(r.links))*countPausePerLink))
}

func (*memoryLimiter) Ready(*loop.Socket, socket.Events) {}

// allowed is the memory that the links' buffers may take.
func (b *memoryLimiter) allowed() int {
	r, limit := b.relay, b.relay.config.MemoryLimit
	room := limit / 4 * 3
	if r.config.AppSharesMemory {
		room = limit / 2
	}
	return max(room-ownMemory-len(r.links)*idleLinkMemory, limit/16)
}

// couldRunOut says whether half of that would be gone if every request that is in flight, or about to be, stalled.
func (b *memoryLimiter) couldRunOut() bool {
	const stalledLinkMemory = 32 << 10
	if b.relay.config.MemoryLimit == 0 {
		return false
	}
	room := b.allowed() / 2 / stalledLinkMemory
	for _, port := range b.relay.listeners {
		room -= port.backlog()
	}
	if len(b.relay.links) <= room {
		return false
	}
	for _, l := range b.relay.links {
		if l.Now-l.Accepted < busyWithin || l.Protocol.Work().Requests > 0 {
			room--
		}
	}
	return room < 0
}

func (b *memoryLimiter) Due() {
	r, limit := b.relay, b.relay.config.MemoryLimit
	allowed := b.allowed()
	total, growing := b.count()
	if b.tight = total > allowed/8; growing || total > allowed {
		b.countSoon()
	}
	if total > allowed/2 {
		r.capture.overload(shortOfMemory)
	}
	// A relay that has stepped aside gets no further links, so it needs less in reserve.
	if r.capture != nil && !r.config.AppSharesMemory {
		allowed += limit / 6
	}
	if total <= allowed {
		return
	}
	heavy := slices.DeleteFunc(slices.Clone(r.links), func(l *link) bool { return l.weight <= idleLinkMemory || !l.isBackedUp() })
	slices.SortFunc(heavy, func(a, b *link) int { return cmp.Compare(a.moved, b.moved) })
	for _, l := range heavy {
		if total <= allowed || l.Now-l.moved < stalledAfter && total <= allowed+limit/16 {
			return
		}
		total -= int(l.weight)
		l.warn(protocol.NoMemory, nil)
		l.guard((*link).abort)
	}
}

// count weighs the links. A buffer goes on filling for a while after its last read, which growing says.
func (b *memoryLimiter) count() (total int, growing bool) {
	r := b.relay
	appsShare := b.appsShare()
	for _, l := range r.links {
		if l.moved < b.counted-stalledAfter && l.weight == 0 {
			continue
		}
		weight := l.client.FD.Memory() + l.client.Queued() + l.app.Queued()
		if l.app.Open {
			weight += l.app.FD.Memory()
		}
		if l.holdsAppBack() {
			weight += appsShare
		}
		growing = growing || l.size != wide && weight > int(l.weight)+idleLinkMemory
		total, l.weight = total+weight, int32(weight)
	}
	b.counted = r.loop.Now
	return total, growing
}

// isBackedUp says whether a peer is not taking the link's bytes. What waits only for us to read it is about to go.
func (l *link) isBackedUp() bool {
	return l.holdsAppBack() || l.app.Queued() > 0 || l.client.Queued() > 0 || l.Now-l.moved >= stalledAfter
}

// holdsAppBack says whether the app may have more for this link than has been read.
func (l *link) holdsAppBack() bool {
	return l.app.Open && (l.client.Queued() > 0 || l.port.relay.config.AppSharesMemory && l.carried > loop.LargeHead && l.Protocol.Work().IdleSince == 0)
}

// appsShare is what the app's own socket holds for each link that is not reading it. That is
// the kernel's choice: tens of kilobytes under CUBIC, and a megabyte under BBR.
func (b *memoryLimiter) appsShare() int {
	r := b.relay
	held := 0
	for _, l := range r.links {
		if l.holdsAppBack() {
			held++
		}
	}
	if held == 0 || !r.config.AppSharesMemory {
		return 0
	}
	var ports []uint16
	for _, port := range r.listeners {
		ports = append(ports, port.app.address.Port())
	}
	total := 0
	// Where the kernel does not tell, only our own sockets are counted.
	if table, err := sockdiag.Open(ports...); err == nil {
		_ = table.Connections(func(s *sockdiag.Socket) { total += int(s.Unacknowledged) })
		table.Close()
	}
	return total / held
}
