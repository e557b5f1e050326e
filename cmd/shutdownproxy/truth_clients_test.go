//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sys/unix"

	"github.com/shutdownproxy/shutdownproxy/internal/testproc"
)

// sight is what a client saw of one request or stream.
type sight struct {
	client string
	// id is zero for a stream's end, and where nothing was sent.
	id  uint64
	end ending
	// sent is when its last byte had been written, and ended when its end was seen.
	sent, ended time.Time
	// unsure marks an end that a client cannot tell from one that is not counted.
	unsure bool
}

type ending string

const (
	served ending = "served"
	// errored got a whole answer, which was a server error.
	errored ending = "errored"
	lost    ending = "lost"
	// streamClosed was ended properly by the relay, and streamEnded by the app.
	streamClosed ending = "closed"
	streamEnded  ending = "ended"
	streamBroken ending = "broken"
	// departed was given up by its client, and refused never had a connection.
	departed ending = "departed"
	refused  ending = "refused"
)

// client is one connection that never sends anything twice. Its methods run on a goroutine of its own.
type client struct {
	*trial
	name string
	// target is the relay unless it is set, and source any address.
	target, source string
	conn           *net.TCPConn
	in             *bufio.Reader
	sent           time.Time
	// asked has the ids of the HTTP/1 requests that await their responses.
	asked []uint64
	// established is called once whatever it does before the shutdown has been done.
	established func()
	// spoke, if set, is called once it has sent something.
	spoke func()
}

func (c *client) saw(end ending, ids ...uint64) {
	for _, id := range ids {
		c.record(sight{client: c.name, id: id, end: end, sent: c.sent})
	}
}

// number gives each request in a text an id.
func (c *client) number(text string) string {
	for strings.Contains(text, noID) {
		c.asked = append(c.asked, c.lastID.Add(1))
		text = strings.Replace(text, noID, fmt.Sprint("Id: ", c.asked[len(c.asked)-1]), 1)
	}
	return text
}

func (c *client) dial() bool {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.source)}}
	conn, err := dialer.Dial("tcp", cmp.Or(c.target, c.listen))
	if c.sent = time.Now(); err != nil {
		// One that is reset in the kernel's queue had been made.
		c.saw(map[bool]ending{true: refused, false: lost}[errors.Is(err, syscall.ECONNREFUSED)], 0)
		return false
	}
	c.T.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testproc.Timeout))
	c.conn, c.in = conn.(*net.TCPConn), bufio.NewReader(conn)
	return true
}

func (c *client) send(text string) {
	_, _ = io.WriteString(c.conn, c.number(text))
	if c.sent = time.Now(); c.spoke != nil {
		c.spoke()
	}
}

const noID = "Id: none"

func request(line string, fields ...string) string {
	return line + " HTTP/1.1\r\nHost: app\r\n" + strings.Join(append(fields, noID, "\r\n"), "\r\n")
}

// responses reads those that are due, and says whether the connection can take another request.
func (c *client) responses() (reusable bool) {
	for reusable = true; len(c.asked) > 0 && reusable; c.asked = c.asked[1:] {
		response, err := http.ReadResponse(c.in, nil)
		if err == nil {
			_, err = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
		if err != nil || response.StatusCode != http.StatusOK && response.Header.Get("Backend") == "" {
			break
		}
		c.saw(map[bool]ending{true: served, false: errored}[response.StatusCode == http.StatusOK], c.asked[0])
		reusable = !response.Close
	}
	c.saw(lost, c.asked...)
	return len(c.asked) == 0 && reusable
}

// closedByPeer is the look that a pool takes before it uses an idle connection.
func (c *client) closedByPeer() (closed bool) {
	raw, _ := c.conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) {
		_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		closed = !errors.Is(err, unix.EAGAIN)
	})
	return closed
}

// once makes requests in one piece, on a connection of their own.
func (c *client) once(text string, n int, halfClose bool) {
	if !c.dial() {
		return
	}
	if c.send(strings.Repeat(text, n)); halfClose {
		_ = c.conn.CloseWrite()
	}
	c.established()
	c.responses()
	c.conn.Close()
}

func (c *client) keepAlive(gap time.Duration, text string) {
	if !c.dial() {
		return
	}
	c.send(request("GET /"))
	reusable := c.responses()
	c.established()
	for <-c.begun; reusable; reusable = c.responses() {
		if time.Sleep(gap); c.closedByPeer() {
			break
		}
		c.send(text)
	}
	c.conn.Close()
}

func (c *client) trickle(pause func()) {
	if text := c.number(request("GET /")); c.dial() {
		c.send(text[:20])
		begun := c.sent
		pause()
		c.send(text[20:])
		c.sent = begun
		c.responses()
	}
}

func (c *client) depart(reset bool) {
	const answerAfter = 500 * time.Millisecond
	if !c.dial() {
		return
	}
	dialled := c.sent
	if c.send(request(fmt.Sprint("POST /?for=", answerAfter))); reset {
		_ = c.conn.SetLinger(0)
	}
	c.conn.Close()
	c.record(sight{client: c.name, end: departed, sent: time.Now(), unsure: time.Since(dialled) >= answerAfter/2})
}

type slowly struct{ io.Reader }

func (s slowly) Read(p []byte) (int, error) {
	time.Sleep(beat / 4)
	return s.Reader.Read(p)
}

func (c *client) readSlowly(text string) {
	if c.dial() {
		c.in = bufio.NewReaderSize(slowly{c.conn}, 8<<10)
		c.send(text)
		c.responses()
	}
}

// stall reads nothing until the pod has gone, and then only what had arrived, since the pod's network goes with it.
func (c *client) stall(text string, n int) {
	if !c.dial() {
		return
	}
	c.send(strings.Repeat(text, n))
	<-c.Exited()
	arrived := 0
	raw, _ := c.conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) { arrived, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	c.in = bufio.NewReader(io.LimitReader(c.conn, int64(arrived)))
	c.responses()
}

// stream opens one over HTTP/1, and returns all that came on it and how that ended.
func (c *client) stream(path, piece string, fields ...string) (body string, err error) {
	c.dial()
	c.send(request("GET "+path+"?piece="+url.QueryEscape(piece), fields...))
	response, err := http.ReadResponse(c.in, nil)
	if c.established(); err != nil {
		c.T.Errorf("%s did not open before the shutdown: %v", c.name, err)
		return "", err
	}
	defer response.Body.Close()
	rest := io.Reader(response.Body)
	if response.StatusCode == http.StatusSwitchingProtocols {
		c.record(sight{client: c.name, id: c.asked[0], end: served})
		rest = c.in
	}
	var all bytes.Buffer
	for err == nil && !strings.HasSuffix(all.String(), goingAway) && !strings.HasSuffix(all.String(), serviceRestart) {
		_, err = io.CopyN(&all, rest, 1)
	}
	return all.String(), err
}

// The relay's Close, and a graceful app's.
const goingAway, serviceRestart = "\x88\x02\x03\xe9", "\x88\x02\x03\xf4"

func (c *client) sawStream(orderly bool) {
	c.saw(map[bool]ending{true: streamClosed, false: streamBroken}[orderly], 0)
	c.conn.Close()
}

func (c *client) websocket(firstFrame string) {
	frames, _ := c.stream("/upgrade", firstFrame, "Connection: Upgrade", "Upgrade: websocket")
	c.send("\x88\x80\x00\x00\x00\x00")
	if strings.HasSuffix(frames, serviceRestart) {
		c.saw(streamEnded, 0)
		c.conn.Close()
		return
	}
	c.sawStream(strings.HasSuffix(frames, goingAway))
}

func (c *client) events(piece string) {
	events, err := c.stream("/events", piece)
	c.sawStream(errors.Is(err, io.EOF) && strings.HasSuffix(events, "\n\n"))
}

func (c *client) tunnel() {
	if _, err := c.stream("/upgrade", "", "Connection: Upgrade", "Upgrade: tunnel"); errors.Is(err, syscall.ECONNRESET) {
		c.sawStream(false)
		return
	}
	c.saw(streamEnded, 0)
	c.conn.Close()
}

// multiplex makes calls over HTTP/2, of which the first may be a stream.
func (c *client) multiplex(firstIsStream bool, lines ...string) {
	if !c.dial() {
		return
	}
	var out, block bytes.Buffer
	out.WriteString(http2.ClientPreface)
	framer, encoder, open := http2.NewFramer(&out, c.in), hpack.NewEncoder(&block), map[uint32]uint64{}
	_ = framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	_ = framer.WriteWindowUpdate(0, 1<<30)
	for i, line := range lines {
		method, path, _ := strings.Cut(line, " ")
		id := uint32(2*i + 1)
		open[id] = c.lastID.Add(1)
		for _, field := range [][2]string{{":method", method}, {":scheme", "http"}, {":authority", "app"}, {":path", path}, {"id", fmt.Sprint(open[id])}} {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
		}
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Next(block.Len()), EndHeaders: true, EndStream: true})
	}
	c.send(string(out.Next(out.Len())))
	if !firstIsStream {
		c.established()
	}
	streamOpen, saidGoodbye := firstIsStream, false
	for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
		id := frame.Header().StreamID
		switch frame := frame.(type) {
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				_ = framer.WriteSettingsAck()
			}
		case *http2.PingFrame:
			_ = framer.WritePing(true, frame.Data)
		case *http2.GoAwayFrame:
			saidGoodbye = frame.LastStreamID < 1<<31-1
		case interface{ StreamEnded() bool }:
			switch isStream := firstIsStream && id == 1; {
			case frame.StreamEnded() && isStream:
				streamOpen = false
				c.saw(streamClosed, 0)
			case frame.StreamEnded():
				c.saw(map[bool]ending{false: served, true: errored}[strings.Contains(lines[id/2], "/backend")], open[id])
				delete(open, id)
			case isStream:
				// A gRPC reply is a stream once it has gone on for a second.
				time.AfterFunc(1100*time.Millisecond, c.established)
			}
		}
		_, _ = out.WriteTo(c.conn)
	}
	if firstIsStream {
		delete(open, 1)
	}
	// gRPC takes a final GOAWAY and a close for UNAVAILABLE, and calls again.
	switch c.saw(lost, slices.Collect(maps.Values(open))...); {
	case !streamOpen:
	case saidGoodbye && strings.Contains(lines[0], "/calls"):
		// The GOAWAY may have been that of an app which was then killed.
		c.record(sight{client: c.name, end: streamClosed, unsure: len(open) > 0 || c.crashes})
	default:
		c.saw(streamBroken, 0)
	}
	c.conn.Close()
}
