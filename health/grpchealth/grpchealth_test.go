package grpchealth_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/shutdownproxy/shutdownproxy/health/grpchealth"
)

func FuzzMessagesReadAsGRPCsOwnTypesReadThem(f *testing.F) {
	f.Add(grpchealth.Request("liveness"))
	f.Add(grpchealth.Request(""))
	f.Add(grpchealth.Response(grpchealth.NotServing))
	f.Add([]byte("\x00\x00\x00\x00\x04\x10\x07\x08\x01"))
	f.Add([]byte("\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var request healthpb.HealthCheckRequest
		if service, err := grpchealth.ReadRequest(bytes.NewReader(body)); err == nil && proto.Unmarshal(body[5:], &request) == nil {
			require.Equal(t, request.GetService(), service)
		}
		var response healthpb.HealthCheckResponse
		if status, err := grpchealth.ReadResponse(bytes.NewReader(body)); err == nil && proto.Unmarshal(body[5:], &response) == nil {
			require.EqualValues(t, response.GetStatus(), int32(status))
		}
	})
}
