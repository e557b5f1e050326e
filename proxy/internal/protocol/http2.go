package protocol

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/proxy/internal/h2"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/ledger"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/loop"
	"github.com/shutdownproxy/shutdownproxy/proxy/internal/sse"
)

const (
	// Servers allow a hundred or a few hundred; this only bounds the relay's memory.
	maxOpenStreams = 10_000
	// A gRPC reply that has gone on this long is a stream. A unary one is between its headers and its
	// trailers for a moment too, and must not be ended then.
	grpcStreamAfter = time.Second
	// A few bytes of a frame header are no burden, and no reason to end a connection.
	smallPiece = 128
	// With this many streams open, more responses are worth a moment's wait.
	gatherStreams = 4
	grpcType      = "application/grpc"
)

var (
	errPreface     = errors.New("malformed HTTP/2 preface")
	errOpenStreams = errors.New("over 10,000 open HTTP/2 streams")
)

// http2 relays cleartext HTTP/2 frame by frame. http2_retire.go ends its connections.
type http2 struct {
	*Conn
	// prefaceSeen counts the bytes of the client's preface that have passed.
	prefaceSeen     int
	toApp, toClient h2.Reader
	streams         map[uint32]*ledger.Request
	// events has the event streams, each with a scanner if its events can be seen.
	events map[uint32]*sse.Scanner
	// answered is when a response was last complete.
	answered loop.Instant
	// highest is the last stream that the client opened and the relay forwarded.
	highest uint32
	// pieceBegan is set while the start of one of the client's frames is held.
	pieceBegan loop.Instant
	retirement
}

// becomeHTTP2 takes the request, if any, that upgraded the connection: it goes on as stream 1.
func (c *Conn) becomeHTTP2(upgraded *ledger.Request) {
	h := &http2{Conn: c, streams: map[uint32]*ledger.Request{}, retirement: retirement{lastStream: h2.MaxStream}}
	if upgraded != nil {
		h.streams[1], h.highest = upgraded, 1
	}
	c.Protocol = h
	c.link.NeedApp(false)
	c.link.Wake(c.Now)
}

func (h *http2) fromClient(p []byte) (taken int) {
	if rest := h2.Preface[h.prefaceSeen:]; rest != "" {
		if taken = min(len(p), len(rest)); string(p[:taken]) != rest[:taken] {
			h.fail(h.client, errPreface)
			return 0
		}
		h.prefaceSeen += taken
		h.app.Pass(p[:taken])
	}
	for taken < len(p) && h.Protocol == h {
		n, err := h.toApp.Next(p[taken:])
		if err != nil {
			h.fail(h.client, err)
			break
		}
		if n == 0 {
			if size := len(p) - taken; size > smallPiece && !h.mayHold(size) && !h.passOn() {
				h.goAway(h2.NoError)
			}
			h.pieceBegan = cmp.Or(h.pieceBegan, h.Now)
			break
		}
		h.pieceBegan = 0
		h.clientPiece(p[taken : taken+n])
		taken += n
	}
	if h.Protocol == h {
		h.Tick()
	}
	return taken
}

func (h *http2) clientPiece(piece []byte) {
	frame := &h.toApp
	switch {
	case frame.Type == h2.Headers && h.opensStream():
		h.openStream(piece)
		return
	case frame.Type == h2.Ping && (h.idleCheck.answeredBy(piece, idlePing, h.Now) || h.warning.answeredBy(piece, warningPing, h.Now)):
		return
	case frame.Type == h2.Reset:
		h.forget(frame.Stream, ledger.Abandoned)
	}
	h.app.Pass(piece)
}

// opensStream says whether the client's latest header block starts a request.
func (h *http2) opensStream() bool { return h.toApp.Stream%2 == 1 && h.toApp.Stream > h.highest }

func (h *http2) openRequest() *ledger.Request {
	fields := &h.toApp.Fields
	method := fields.Method
	// Every gRPC call is a POST, also a checker's.
	if strings.HasPrefix(fields.ContentType, grpcType) {
		method = http.MethodGet
	}
	isProbe, _ := classify(h.route.Probes, method, fields.Path, fields.UserAgent)
	q := ledger.Label(h.open(isProbe), fields.Method, fields.Path)
	h.highest, q.ToGET, q.IsConnect = h.toApp.Stream, fields.Method == http.MethodGet, fields.Method == http.MethodConnect
	return q
}

func (h *http2) openStream(block []byte) {
	if len(h.streams) >= maxOpenStreams {
		if h.passOn() {
			h.app.Pass(block)
		} else {
			h.Ledger.Add(ledger.Cut, 1)
			h.fail(h.client, errOpenStreams)
		}
		return
	}
	// The app ignores a stream above its GOAWAY, and the client knows that.
	if q := h.openRequest(); h.highest <= h.lastStream {
		h.streams[h.highest] = q
	} else {
		h.Ledger.Close(q, h.endByReset(h2.RefusedStream))
	}
	if h.Options.ForwardedFor {
		h.edited = h2.AppendWithField(h.edited[:0], block, "x-forwarded-for", h.link.ClientAddress())
		h.app.QueueOwn(h.edited)
	} else {
		h.app.Pass(block)
	}
}

// endByReset says whose loss a stream is that the app has reset. A refusal is the ordinary life of a connection,
// which clients repeat by themselves, but a report may not count on that. gRPC cancels a call whose
// client's own deadline has passed, and some servers cancel everything when they are told to stop.
func (h *http2) endByReset(code h2.ErrorCode) ledger.Result {
	if code == h2.RefusedStream && !h.Draining() || code == h2.Cancel && !h.Finishing() {
		return ledger.Abandoned
	}
	return ledger.Cut
}

func (h *http2) remove(id uint32) {
	delete(h.streams, id)
	delete(h.events, id)
}

// forget ends a stream that either side has reset or refused.
func (h *http2) forget(id uint32, how ledger.Result) {
	if q := h.streams[id]; q != nil {
		h.remove(id)
		h.Ledger.Close(q, how)
	}
}

func (h *http2) fromApp(p []byte) (taken int) {
	for taken < len(p) && h.Protocol == h && !h.app.Paused {
		n, err := h.toClient.Next(p[taken:])
		if err != nil {
			h.fail(h.app, err)
			break
		}
		if n == 0 {
			break
		}
		h.client.Pass(p[taken : taken+n])
		h.appPiece(p[taken : taken+n])
		taken += n
		// A busy connection is between frames only for moments such as this.
		h.Tick()
	}
	return taken
}

func (h *http2) appPiece(piece []byte) {
	switch frame := &h.toClient; frame.Type {
	case h2.Headers, h2.Data:
		if q := h.streams[frame.Stream]; q != nil {
			h.respond(q, frame, piece)
		}
	case h2.Reset:
		h.forget(frame.Stream, h.endByReset(h2.ResetCode(piece)))
	case h2.Settings:
		h.appSpoke = true
	case h2.PushPromise:
		if len(h.streams) < maxOpenStreams {
			h.streams[frame.Promised] = h.Ledger.Open(true)
		}
	case h2.GoAway:
		if frame.First {
			h.appGoesAway(piece)
		}
	default:
	}
}

func (h *http2) respond(q *ledger.Request, frame *h2.Reader, piece []byte) {
	h.Ledger.Heard(q)
	if frame.Type == h2.Headers {
		h.noteStatus(q, &frame.Fields)
	}
	switch events := h.events[frame.Stream]; {
	case frame.EndsStream():
		if h.remove(frame.Stream); !q.Uncounted {
			h.answered = h.Now
		}
		h.countWhenDelivered(q, ledger.Served)
		h.MoreComing = h.MoreComing || len(h.streams) >= gatherStreams
	case frame.Type == h2.Data && q.IsGRPC:
		q.Messages.Scan(frame.Content(piece))
	case frame.Type == h2.Data && events != nil:
		if content, known := frame.Content(piece); known {
			events.Scan(content)
		} else {
			h.events[frame.Stream] = nil
		}
	case frame.Type == h2.Headers && !strings.HasPrefix(frame.Fields.Status, "1") && q.StreamFrom+q.EndlessFrom == 0:
		h.beginResponse(q, frame)
	}
}

func (h *http2) noteStatus(q *ledger.Request, fields *h2.Fields) {
	status, _ := strconv.Atoi(cmp.Or(fields.Status, "0"))
	if status >= http.StatusOK {
		h.Ledger.Responding(q, status)
	}
	// For a stream, UNAVAILABLE is the proper way to say goodbye.
	if fields.Unavailable && status < http.StatusInternalServerError && !q.IsStream(h.Now) {
		h.Ledger.ServerError(q, http.StatusServiceUnavailable)
	}
}

func (h *http2) beginResponse(q *ledger.Request, frame *h2.Reader) {
	switch fields, ok := &frame.Fields, strings.HasPrefix(frame.Fields.Status, "2"); {
	case ok && q.IsConnect:
		q.StreamFrom = h.Now
	case ok && strings.HasPrefix(fields.ContentType, grpcType):
		// grpc-web has its status in the body, so to it trailers would look like a good end.
		q.StreamFrom, q.IsGRPC = h.Now+grpcStreamAfter, !strings.HasPrefix(fields.ContentType, grpcType+"-")
	case fields.Sized:
	case ok && q.ToGET && strings.HasPrefix(fields.ContentType, "text/event-stream"):
		if q.StreamFrom = h.Now; h.events == nil {
			h.events = map[uint32]*sse.Scanner{}
		}
		if h.events[frame.Stream] = nil; !fields.Encoded {
			h.events[frame.Stream] = new(sse.Scanner)
		}
	default:
		q.EndlessFrom = h.Now + endlessAfter
	}
}

func (h *http2) ClientEnded() { h.app.FinWanted = true }

func (h *http2) AppEnded(reset bool) {
	h.saveStreams()
	h.end(reset && len(h.streams) > 0)
}

func (h *http2) after() Protocol { return &lateHTTP2{ended: h} }

func (h *http2) Work() Work {
	// Until the final GOAWAY, the client may open another stream.
	w := Work{Closing: true, partialHead: h.pieceBegan != 0 && h.toApp.Type == h2.Headers && h.opensStream()}
	for _, q := range h.streams {
		w.add(q, h.Now)
	}
	return w
}

func (h *http2) eachRequest(visit func(*ledger.Request)) {
	for _, q := range h.streams {
		visit(q)
	}
}
