package load

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"net/http"
	"strconv"
)

// grpcPrefix is the flag and the length that come before each message.
const grpcPrefix = 5

// ErrNotGRPC marks an answer that has no gRPC status.
var ErrNotGRPC = errors.New("the answer has no gRPC status")

// StatusError is an HTTP status other than the one wanted.
type StatusError int

func (e StatusError) Error() string { return "status " + strconv.Itoa(int(e)) }

// GRPCError is a gRPC status other than OK.
type GRPCError int

func (e GRPCError) Error() string { return "gRPC status " + strconv.Itoa(int(e)) }

// GRPC returns a unary call, for an HTTP2 client. The URL's path is /package.Service/Method, and the message is encoded.
func GRPC(url string, metadata http.Header, message []byte) Call {
	header := http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	maps.Copy(header, metadata)
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	return Call{Method: http.MethodPost, URL: url, Header: header, Body: body}
}

// GRPC returns the encoded message of the answer to a unary call.
func (r Reply) GRPC() (message []byte, err error) {
	// An answer without a message has its status among the headers.
	code, err := strconv.Atoi(cmp.Or(r.Trailer.Get("Grpc-Status"), r.Header.Get("Grpc-Status")))
	switch {
	case r.Status != http.StatusOK:
		return nil, StatusError(r.Status)
	case err != nil:
		return nil, ErrNotGRPC
	case code != 0:
		return nil, GRPCError(code)
	default:
		return r.Body[min(grpcPrefix, len(r.Body)):], nil
	}
}
