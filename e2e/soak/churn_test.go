package soak_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/fleet"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/local"
	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

const (
	churnRounds = 20
	// 400 connections a second stay well inside the local ports, with those in TIME_WAIT.
	churnWorkers, churnPeriod = 16, 40 * time.Millisecond
	// A probe of the app, or the last scrape, may be under way at a reading.
	passingDescriptors, passingGoroutines = 3, 6
	// Go's heap grows and shrinks in steps of about this much.
	passingMemory = 2 << 20
)

// visit is one connection's whole life.
type visit func(ctx context.Context, pod fleet.Endpoint) error

var visits = []visit{
	rawVisit(smallRequest, func(conn *net.TCPConn) error { return readResponse(conn, http.StatusOK) }),
	rawVisit(http2Request("/bytes/10", true), func(conn *net.TCPConn) error { return readHTTP2Response(conn) }),
	grpcVisit,
	socketVisit,
	rawVisit("", func(*net.TCPConn) error { return nil }),
	rawVisit(unfinishedHead, func(*net.TCPConn) error { return nil }),
	rawVisit(unfinishedBody, (*net.TCPConn).CloseWrite),
	rawVisit(hangRequest, resetOnClose),
	rawVisit(http2Request("/hang", false), resetOnClose),
	rawVisit("GET /bytes/300000 HTTP/1.1\r\nHost: app\r\n\r\n", func(conn *net.TCPConn) error {
		_, err := conn.Read(make([]byte, 1))
		return err
	}),
	rawVisit(resetRequest, expectReset),
	rawVisit("POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", func(conn *net.TCPConn) error {
		return readResponse(conn, http.StatusBadRequest)
	}),
	// This is relayed as opaque, and the app rejects it.
	rawVisit("\x00\x01 is no protocol at all\r\n\r\n", func(conn *net.TCPConn) error {
		_, err := io.ReadAll(conn)
		return err
	}),
}

func rawVisit(text string, then func(*net.TCPConn) error) visit {
	return func(_ context.Context, pod fleet.Endpoint) error {
		conn, err := send(pod.HTTP, text)
		if err != nil {
			return err
		}
		defer conn.Close()
		return then(conn)
	}
}

func resetOnClose(conn *net.TCPConn) error { return conn.SetLinger(0) }

func grpcVisit(ctx context.Context, pod fleet.Endpoint) error {
	conn, err := grpc.NewClient("passthrough:///"+pod.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = testpb.NewTestServiceClient(conn).UnaryCall(ctx, &testpb.SimpleRequest{})
	return err
}

func socketVisit(ctx context.Context, pod fleet.Endpoint) error {
	conn, _, err := websocket.Dial(ctx, "ws://"+pod.HTTP+"/socket", nil) //nolint:bodyclose // The connection owns the body.
	if err != nil {
		return err
	}
	return conn.Close(websocket.StatusNormalClosure, "")
}

func TestConnectionChurnLeavesGoroutinesDescriptorsAndMemoryFlat(t *testing.T) {
	pod := startPod(t, fleet.Run, local.Config{Flags: []string{"--liveness", "/healthz"}})
	read := func(name string) float64 { return pod.Proxy.Metric(name) }
	var goroutines, descriptors, memory []float64
	for round := range churnRounds {
		require.NoError(t, churn(t.Context(), pod.Endpoint, round))
		pod.Proxy.Await("the last connection to close", func() bool { return read("connections") == 0 })
		assert.Zero(t, read("buffered_bytes"))
		goroutines = append(goroutines, read("goroutines"))
		descriptors = append(descriptors, read("process_open_fds"))
		memory = append(memory, read("process_resident_memory_bytes"))
	}
	t.Logf("seed %d, %.0f connections in %v", *seed, read("connections_accepted_total"), *churnTime)
	assertFlat(t, "goroutines", goroutines, passingGoroutines)
	assertFlat(t, "descriptors", descriptors, passingDescriptors)
	assertFlat(t, "resident bytes", memory, passingMemory)
	assert.Zero(t, read(`problems_total{problem="panic"}`))
}

func churn(ctx context.Context, pod fleet.Endpoint, round int) error {
	end := time.Now().Add(*churnTime / churnRounds)
	ctx, cancel := context.WithDeadline(ctx, end.Add(testproc.Timeout))
	defer cancel()
	var workers errgroup.Group
	for worker := range churnWorkers {
		workers.Go(func() error {
			random := random(round*churnWorkers + worker)
			for pace := time.Tick(churnPeriod); time.Now().Before(end); <-pace {
				kind := random.IntN(len(visits))
				if err := visits[kind](ctx, pod); err != nil {
					return fmt.Errorf("visit of kind %d: %w", kind, err)
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

// assertFlat compares the last quarter of the readings with the second. The first is for warming up.
func assertFlat(t *testing.T, what string, readings []float64, tolerance float64) {
	quarter := len(readings) / 4
	early, late := median(readings[quarter:2*quarter]), median(readings[3*quarter:])
	t.Logf("%s: %.0f early, %.0f late; all readings: %.0f", what, early, late, readings)
	assert.LessOrEqual(t, late, early+tolerance, what)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
