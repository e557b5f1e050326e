package h2

import "encoding/binary"

// MaxStream is the highest stream identifier. A GOAWAY with it refuses no stream (section 6.8).
const MaxStream = 1<<31 - 1

// ErrorCode is the reason in a GOAWAY or RST_STREAM (section 7).
type ErrorCode uint32

// The codes that the relay sends or looks for.
const (
	NoError       ErrorCode = 0
	ProtocolError ErrorCode = 1
	RefusedStream ErrorCode = 7
	Cancel        ErrorCode = 8
)

// ResetCode returns the reason in a whole RST_STREAM frame.
func ResetCode(reset []byte) ErrorCode {
	return ErrorCode(binary.BigEndian.Uint32(reset[headerLength:]))
}

func appendHeader(dst []byte, length int, kind Type, flags byte, stream uint32) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(length)<<8|uint32(kind))
	return binary.BigEndian.AppendUint32(append(dst, flags), stream)
}

// AppendGoAway appends a GOAWAY frame.
func AppendGoAway(dst []byte, lastStream uint32, code ErrorCode) []byte {
	dst = binary.BigEndian.AppendUint32(appendHeader(dst, 8, GoAway, 0, 0), lastStream)
	return binary.BigEndian.AppendUint32(dst, uint32(code))
}

// AppendEndStream appends an empty DATA frame that ends a stream. It takes nothing of any window.
func AppendEndStream(dst []byte, stream uint32) []byte {
	return appendHeader(dst, 0, Data, flagEndStream, stream)
}

// AppendPing appends a PING. Its payload must have eight bytes.
func AppendPing(dst []byte, payload string) []byte {
	return append(appendHeader(dst, len(payload), Ping, 0, 0), payload...)
}

// Acknowledges says whether a whole PING frame answers the one with this payload.
func Acknowledges(ping []byte, payload string) bool {
	return ping[4]&flagAck != 0 && string(ping[headerLength:]) == payload
}

// ClampGoAway lowers, in place, the last stream of a GOAWAY's first piece to limit, and returns it.
func ClampGoAway(piece []byte, limit uint32) uint32 {
	last := streamID(piece[headerLength:])
	if last > limit {
		binary.BigEndian.PutUint32(piece[headerLength:], limit)
	}
	return min(last, limit)
}

// AppendWithField appends a whole header block, extended by a field whose name and value are under 127 bytes each.
// The field is a literal without indexing (RFC 7541, section 6.2.2), so the peers' tables stay in step.
func AppendWithField(dst, block []byte, name, value string) []byte {
	last := 0
	for last+frameSize(block[last:]) < len(block) {
		last += frameSize(block[last:])
	}
	dst = append(dst, block...)
	dst[len(dst)-len(block)+last+4] &^= flagEndHeaders
	dst = appendHeader(dst, 3+len(name)+len(value), continuation, flagEndHeaders, streamID(block[5:]))
	dst = append(append(dst, 0, byte(len(name))), name...)
	return append(append(dst, byte(len(value))), value...)
}

// StartsWithSettings says whether p starts as a server's side of a connection must (section 3.4).
func StartsWithSettings(p []byte) bool {
	const settingLength = 6
	return len(p) >= headerLength && p[0] == 0 && Type(p[3]) == Settings && p[4] == 0 && streamID(p[5:]) == 0 && (frameSize(p)-headerLength)%settingLength == 0
}
