package loop

import (
	"math/bits"
	"sync"
)

const (
	// fullRead is the size of a read while memory is plentiful. Larger ones measured no cheaper.
	fullRead = 256 << 10
	// What a slow peer does not take of a read has to be kept, so reads shrink as buffers fill.
	reducedRead, reducedAbove = 16 << 10, 4 << 20
	leastRead, leastAbove     = 2 << 10, 8 << 20

	// Unfinished heads may hold this much in all. Large ones get less, which leaves room for ordinary ones.
	heldLimit, heldLimitForLarge = 12 << 20, 6 << 20
	// LargeHead is more than an ordinary request has before its body.
	LargeHead = 8 << 10
)

// Memory counts the bytes in all links' buffers.
type Memory struct {
	// held were read and are not yet understood; queued wait for a slow peer.
	held, queued int
	view         view
}

// Total is all that is buffered.
func (m *Memory) Total() int { return m.held + m.queued }

// Keep adds a copy of p to a buffer that counts as held.
func (m *Memory) Keep(b *Buffer, p []byte) { b.append(p, &m.held) }

func (m *Memory) queue(b *Buffer, p []byte) { b.append(p, &m.queued) }

func (m *Memory) readSize() int {
	switch total := m.Total(); {
	case total > leastAbove:
		return leastRead
	case total > reducedAbove:
		return reducedRead
	default:
		return fullRead
	}
}

// MayHold says whether there is room to wait for the rest of a head that is this long so far.
func (m *Memory) MayHold(size int) bool {
	if size > LargeHead {
		return m.held+size <= heldLimitForLarge
	}
	return m.held+size <= heldLimit
}

const (
	smallestClass = 7
	largestClass  = 22
)

// pools hold spare storage, by the power of two of its size.
var pools [largestClass + 1]sync.Pool

// Buffer is a queue of bytes that has no storage while it is empty.
type Buffer struct {
	storage     *storage
	start, stop int32
}

type storage struct {
	bytes []byte
	// account is the total in memory that it counts towards while it is in use.
	account *int
}

// Empty says whether it has no bytes.
func (b *Buffer) Empty() bool { return b.start == b.stop }

func (b *Buffer) len() int { return int(b.stop - b.start) }

// Bytes are valid until its next change.
func (b *Buffer) Bytes() []byte {
	if b.Empty() {
		return nil
	}
	return b.storage.bytes[b.start:b.stop]
}

func (b *Buffer) append(p []byte, account *int) {
	if len(p) == 0 {
		return
	}
	if b.storage == nil || len(b.storage.bytes)-int(b.stop) < len(p) {
		b.move(b.len()+len(p), account)
	}
	b.stop += int32(copy(b.storage.bytes[b.stop:], p))
}

// shrink keeps a few leftover bytes from holding on to large storage.
func (b *Buffer) shrink() {
	if !b.Empty() && classOf(b.len())+2 < classOf(len(b.storage.bytes)) {
		b.move(b.len(), b.storage.account)
	}
}

func (b *Buffer) move(room int, account *int) {
	storage := take(room)
	kept := copy(storage.bytes, b.Bytes())
	b.Release()
	b.storage, b.stop, storage.account = storage, int32(kept), account
	*account += len(storage.bytes)
}

func (b *Buffer) discard(n int) {
	if b.start += int32(n); b.start >= b.stop {
		b.Release()
	}
}

// Release empties it.
func (b *Buffer) Release() {
	if b.storage != nil {
		*b.storage.account -= len(b.storage.bytes)
		if class := classOf(len(b.storage.bytes)); class <= largestClass {
			pools[class].Put(b.storage)
		}
	}
	b.storage, b.start, b.stop = nil, 0, 0
}

func take(size int) *storage {
	class := classOf(size)
	if class <= largestClass {
		if spare, ok := pools[class].Get().(*storage); ok {
			return spare
		}
	}
	return &storage{bytes: make([]byte, 1<<class)}
}

func classOf(size int) int { return max(bits.Len(uint(size-1)), smallestClass) }
