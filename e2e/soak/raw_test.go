package soak_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// These are for clients that must misbehave, or be too cheap for a library.
const (
	smallRequest  = "GET /bytes/10 HTTP/1.1\r\nHost: app\r\n\r\n"
	hugeRequest   = "GET /bytes/1000000000 HTTP/1.1\r\nHost: app\r\n\r\n"
	hangRequest   = "GET /hang HTTP/1.1\r\nHost: app\r\n\r\n"
	resetRequest  = "GET /reset HTTP/1.1\r\nHost: app\r\n\r\n"
	socketRequest = "GET /socket HTTP/1.1\r\nHost: app\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: c29hayB0ZXN0IG5vbmNlIQ==\r\n\r\n"
	unfinishedHead = "GET /bytes/10 HTTP/1.1\r\nHost: app\r\nX-Padding: "
	unfinishedBody = "POST /call HTTP/1.1\r\nHost: app\r\nContent-Length: 100000\r\n\r\n"
)

// send connects and writes. The caller closes the connection.
func send(address, text string) (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp", address, testproc.Timeout)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(testproc.Timeout))
	if _, err := io.WriteString(conn, text); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// hold is send for a connection that stays open until the test ends.
func hold(t *testing.T, address, text string) *net.TCPConn {
	t.Helper()
	conn, err := send(address, text)
	require.NoError(t, err)
	t.Cleanup(func() { abort(conn) })
	return conn
}

func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// readResponse reads one whole HTTP/1 response, which must have this status.
func readResponse(conn net.Conn, status int) error {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != status {
		return fmt.Errorf("got %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// http2Request is a connection's preface and a GET. An unfinished one lacks the end of its header block.
func http2Request(target string, finished bool) string {
	const frameSize = 16 << 10
	var block, wire bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "http"}, {":authority", "app"}, {":path", target}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	wire.WriteString(http2.ClientPreface)
	framer := http2.NewFramer(&wire, nil)
	_ = framer.WriteSettings()
	first := block.Next(frameSize)
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: first, EndStream: true, EndHeaders: finished && block.Len() == 0})
	for block.Len() > 0 {
		next := block.Next(frameSize)
		_ = framer.WriteContinuation(1, finished && block.Len() == 0, next)
	}
	return wire.String()
}

// readHTTP2Response reads to the end of the first stream.
func readHTTP2Response(conn net.Conn) error {
	for framer := http2.NewFramer(conn, conn); ; {
		switch frame, err := framer.ReadFrame(); frame := frame.(type) {
		case nil:
			return err
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				_ = framer.WriteSettingsAck()
			}
		case *http2.GoAwayFrame:
			return fmt.Errorf("got GOAWAY %v", frame.ErrCode)
		case interface{ StreamEnded() bool }:
			if frame.StreamEnded() {
				return nil
			}
		}
	}
}
