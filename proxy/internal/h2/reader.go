// Package h2 follows the frames of one direction of an HTTP/2 connection (RFC 9113), and writes the few that the relay sends.
package h2

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"
)

// Preface is how a client starts (section 3.4).
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

const (
	// MaxHeaderBlock is the longest header block, with its frame headers.
	MaxHeaderBlock = 1 << 20
	// Four times the largest table that common peers offer, which is Chrome's.
	maxHeaderTable     = 256 << 10
	initialHeaderTable = 4096
	headerLength       = 9
	longestNotedValue  = 512
)

// Type is a frame type (section 6).
type Type uint8

// The types that the relay looks at.
const (
	Data         Type = 0
	Headers      Type = 1
	Reset        Type = 3
	Settings     Type = 4
	PushPromise  Type = 5
	Ping         Type = 6
	GoAway       Type = 7
	continuation Type = 9
)

const (
	flagEndStream  = 0x1
	flagAck        = 0x1
	flagEndHeaders = 0x4
	flagPadded     = 0x8
	flagPriority   = 0x20
)

// The errors name no part of a message, so they are safe to log.
var (
	errFrameSize    = errors.New("malformed HTTP/2 frame length")
	errContinuation = errors.New("HTTP/2 header block interrupted, or continued without a start")
	errBlockSize    = errors.New("HTTP/2 header block over 1 MiB")
	errCompression  = errors.New("HTTP/2 header block cannot be decoded")
)

// Fields are the parts of a header block that the relay acts on.
type Fields struct {
	Method, Path, UserAgent string
	Status, ContentType     string
	// Sized and Encoded mean that the body has a stated length, and that it is compressed.
	Sized, Encoded bool
	// Unavailable means that a gRPC call has ended with that status.
	Unavailable bool
}

// Reader cuts a byte stream into pieces. A piece is a whole header block, a whole PING or RST_STREAM, or any part of another frame.
// After Next, its exported fields describe the piece's frame.
type Reader struct {
	Type   Type
	Stream uint32
	// First says that the piece starts its frame.
	First bool
	// Fields are set for a header block; Promised for a PUSH_PROMISE.
	Fields   Fields
	Promised uint32

	flags     byte
	remaining int
	// lastFrame is the offset, in a header block, of the last frame that has been examined.
	lastFrame int
	decoder   *hpack.Decoder
}

// BetweenFrames says whether everything returned so far ends on a whole frame, outside any header block.
func (r *Reader) BetweenFrames() bool { return r.remaining == 0 }

// EndsStream says whether the piece was the last of its stream in this direction.
func (r *Reader) EndsStream() bool {
	return r.remaining == 0 && (r.Type == Data || r.Type == Headers) && r.flags&flagEndStream != 0
}

// Content returns what a piece of a DATA frame carries. It cannot tell that from padding.
func (r *Reader) Content(piece []byte) (content []byte, known bool) {
	if r.First {
		piece = piece[headerLength:]
	}
	return piece, r.flags&flagPadded == 0
}

// Next returns the length of the piece that p starts with, or 0 if more is needed: call it again with p extended.
func (r *Reader) Next(p []byte) (int, error) {
	if r.remaining > 0 {
		n := min(len(p), r.remaining)
		r.remaining -= n
		r.First = false
		return n, nil
	}
	if len(p) < headerLength {
		return 0, nil
	}
	r.Type, r.flags, r.Stream, r.First = Type(p[3]), p[4], streamID(p[5:]), true
	size := frameSize(p)
	switch r.Type {
	case Headers, PushPromise:
		return r.headerBlock(p)
	case continuation:
		return 0, errContinuation
	case Ping, GoAway, Reset:
		fixedPart := headerLength + 8
		if r.Type == Reset {
			fixedPart = headerLength + 4
		}
		if size < fixedPart || r.Type != GoAway && size != fixedPart {
			return 0, errFrameSize
		}
		if len(p) < fixedPart {
			return 0, nil
		}
	default:
	}
	n := min(len(p), size)
	r.remaining = size - n
	return n, nil
}

// headerBlock waits for all of a block, since nothing may come between its frames (section 4.3).
func (r *Reader) headerBlock(p []byte) (int, error) {
	for at := r.lastFrame; len(p)-at >= headerLength; {
		r.lastFrame = at
		frame := p[at:]
		if at > 0 && (Type(frame[3]) != continuation || streamID(frame[5:]) != r.Stream) {
			return 0, errContinuation
		}
		switch at += frameSize(frame); {
		case at > MaxHeaderBlock:
			return 0, errBlockSize
		case at <= len(p) && frame[4]&flagEndHeaders != 0:
			r.lastFrame = 0
			return at, r.decode(p[:at])
		}
	}
	return 0, nil
}

// decode must see every block, or its table would drift from the sender's.
func (r *Reader) decode(block []byte) error {
	if r.decoder == nil {
		r.decoder = hpack.NewDecoder(initialHeaderTable, r.noteField)
		r.decoder.SetAllowedMaxDynamicTableSize(maxHeaderTable)
		r.decoder.SetMaxStringLength(MaxHeaderBlock)
	}
	r.Fields = Fields{}
	fragment, err := r.firstFragment(block[headerLength:frameSize(block)])
	if err != nil {
		return err
	}
	// RFC 7541, section 4.2, allows two table size updates in a row. The decoder takes one a block.
	if n := sizeUpdateLength(fragment); n > 0 {
		if _, err := r.decoder.Write(fragment[:n]); err != nil || r.decoder.Close() != nil {
			return errCompression
		}
		fragment = fragment[n:]
	}
	// The decoder gets the block in one piece: it would keep, for good, the buffer in which it joined the parts of a field.
	fragment = slices.Clip(fragment)
	for block = block[frameSize(block):]; len(block) > 0; block = block[frameSize(block):] {
		fragment = append(fragment, block[headerLength:frameSize(block)]...)
	}
	if _, err := r.decoder.Write(fragment); err != nil || r.decoder.Close() != nil {
		return errCompression
	}
	// It also points into its last input until it has another.
	_, _ = r.decoder.Write(unnotedField)
	return r.decoder.Close()
}

// unnotedField is ":scheme: http", which changes neither the table nor Fields.
var unnotedField = []byte{0x86}

// sizeUpdateLength measures the table size update that p starts with, if it is whole (RFC 7541, sections 5.1 and 6.3).
func sizeUpdateLength(p []byte) int {
	if len(p) == 0 || p[0]&0xe0 != 0x20 {
		return 0
	}
	if p[0]&0x1f != 0x1f {
		return 1
	}
	if _, n := binary.Uvarint(p[1:]); n > 0 {
		return 1 + n
	}
	return 0
}

// firstFragment strips what surrounds the fields in HEADERS and PUSH_PROMISE (sections 6.2 and 6.6).
func (r *Reader) firstFragment(payload []byte) ([]byte, error) {
	if r.flags&flagPadded != 0 {
		if len(payload) == 0 || int(payload[0]) >= len(payload) {
			return nil, errFrameSize
		}
		payload = payload[1 : len(payload)-int(payload[0])]
	}
	switch {
	case r.Type == Headers && r.flags&flagPriority == 0:
		return payload, nil
	case r.Type == Headers && len(payload) >= 5:
		return payload[5:], nil
	case r.Type == PushPromise && len(payload) >= 4:
		r.Promised = streamID(payload)
		return payload[4:], nil
	default:
		return nil, errFrameSize
	}
}

func (r *Reader) noteField(field hpack.HeaderField) {
	// Fields last until the next block, which may never come.
	if len(field.Value) > longestNotedValue {
		field.Value = strings.Clone(field.Value[:longestNotedValue])
	}
	switch field.Name {
	case ":method":
		r.Fields.Method = field.Value
	case ":path":
		r.Fields.Path = field.Value
	case ":status":
		r.Fields.Status = field.Value
	case "user-agent":
		r.Fields.UserAgent = field.Value
	case "content-type":
		r.Fields.ContentType = field.Value
	case "grpc-status":
		r.Fields.Unavailable = field.Value == "14"
	case "content-length":
		r.Fields.Sized = true
	case "content-encoding":
		r.Fields.Encoded = field.Value != "identity"
	}
}

func frameSize(frame []byte) int {
	return headerLength + int(binary.BigEndian.Uint32(frame)>>8)
}

func streamID(p []byte) uint32 { return binary.BigEndian.Uint32(p) & MaxStream }
