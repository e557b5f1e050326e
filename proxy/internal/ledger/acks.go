package ledger

import "slices"

// Asking the kernel what has arrived is a system call, which this many responses share.
const ackBatch = 8

// PendingACKs are one connection's requests whose end stands only once the client's TCP has certain bytes.
type PendingACKs struct{ pending []pendingACK }

type pendingACK struct {
	position uint64
	result   Result
	// earlier marks one that had left when the drain began, and so is no part of it unless it never arrives.
	earlier bool
}

// BeginDrain takes the position up to which bytes have left.
func (r *PendingACKs) BeginDrain(sent uint64) {
	for i := range r.pending {
		r.pending[i].earlier = r.pending[i].position <= sent
	}
}

// Empty says whether none is awaited.
func (r *PendingACKs) Empty() bool { return len(r.pending) == 0 }

// Full says whether one more would need more memory than a batch.
func (r *PendingACKs) Full() bool { return len(r.pending) >= max(ackBatch, cap(r.pending)) }

// Await is Close for a request that has this end if the client acknowledges the position.
func (l *Ledger) Await(r *PendingACKs, q *Request, result Result, position uint64) {
	if result = l.resultOf(q, result); result != Unseen {
		r.pending = append(r.pending, pendingACK{position: position, result: result})
	}
	l.recycle(q)
}

// Confirm ends those that the client has.
func (l *Ledger) Confirm(r *PendingACKs, position uint64) {
	r.pending = slices.DeleteFunc(r.pending, func(each pendingACK) bool {
		if each.position > position {
			return false
		}
		if l.Add(each.result, 1); each.earlier {
			l.atDrain[each.result]++
		}
		return true
	})
}

// Forfeit counts all the rest as never arriving, because the client has left or else because the relay gives up.
func (l *Ledger) Forfeit(r *PendingACKs, clientLeft bool) {
	for _, each := range r.pending {
		switch stream := each.result != Served && each.result != Cut; {
		case stream && clientLeft:
		case stream:
			l.Add(StreamCut, 1)
		case clientLeft:
			l.Add(Abandoned, 1)
		default:
			l.Add(Cut, 1)
		}
	}
	r.pending = nil
}

// Clone returns a copy, for a [Ledger.Clone].
func (r PendingACKs) Clone() *PendingACKs {
	r.pending = slices.Clone(r.pending)
	return &r
}
