// Package grpchealth encodes the one call of grpc.health.v1 that probes use. gRPC's own library
// would add megabytes to every pod's memory for these two messages of one field each.
package grpchealth

import (
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
)

// CheckPath is the call's HTTP/2 path, and ContentType that of its messages.
const (
	CheckPath   = "/grpc.health.v1.Health/Check"
	ContentType = "application/grpc"
)

// Status is a HealthCheckResponse.ServingStatus.
type Status uint64

// The statuses that a Check gives.
const (
	Serving    Status = 1
	NotServing Status = 2
)

const (
	// Each message follows a byte that says whether it is compressed, and its length.
	prefixLength = 5
	maxMessage   = 4096
	onlyField    = 1
)

var errMessage = errors.New("not an uncompressed gRPC health message")

// Request encodes a HealthCheckRequest.
func Request(service string) []byte {
	return frame(protowire.AppendString(protowire.AppendTag(nil, onlyField, protowire.BytesType), service))
}

// Response encodes a HealthCheckResponse.
func Response(status Status) []byte {
	return frame(protowire.AppendVarint(protowire.AppendTag(nil, onlyField, protowire.VarintType), uint64(status)))
}

// ReadRequest reads a whole request body and returns the service that it asks about.
func ReadRequest(body io.Reader) (string, error) {
	value, err := readField(body, protowire.BytesType)
	service, _ := protowire.ConsumeString(value)
	return service, err
}

// ReadResponse reads a whole response body and returns its status.
func ReadResponse(body io.Reader) (Status, error) {
	value, err := readField(body, protowire.VarintType)
	status, _ := protowire.ConsumeVarint(value)
	return Status(status), err
}

func frame(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

// readField returns the encoded value of the message's field, or nil if it has its default.
func readField(body io.Reader, want protowire.Type) (value []byte, err error) {
	p, err := io.ReadAll(io.LimitReader(body, maxMessage))
	if err != nil {
		return nil, err
	}
	if len(p) < prefixLength || p[0] != 0 || int64(binary.BigEndian.Uint32(p[1:])) != int64(len(p)-prefixLength) {
		return nil, errMessage
	}
	for p = p[prefixLength:]; len(p) > 0; {
		number, kind, size := protowire.ConsumeField(p)
		if size < 0 {
			return nil, errMessage
		}
		if _, _, tagSize := protowire.ConsumeTag(p); number == onlyField && kind == want {
			value = p[tagSize:size]
		}
		p = p[size:]
	}
	return value, nil
}
