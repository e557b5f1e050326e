package admin

import (
	"crypto/subtle"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

const (
	// OpenToken is the token that lets any client in.
	OpenToken = "none"
)

// Hooks are the preStop routes.
type Hooks struct {
	// Terminate is nil where there are no hooks, as under run.
	Terminate func(drain.Trigger) <-chan struct{}
	// ExpectSignal, if set, is called when the sidecar's own hook has come from the kubelet.
	ExpectSignal func()
	// Token is what hooks must send. An empty one lets nobody in.
	Token string
	Count func(accepted bool)
	Holds *Holds
}

// ownHook is the sidecar's.
func (h Hooks) ownHook(r *http.Request, _ *zap.Logger) <-chan struct{} {
	drained := h.Terminate(drain.TriggerHook)
	h.Holds.notePodIsGoing()
	// Nothing follows a hook that is called by hand.
	if h.ExpectSignal != nil && isFromKubelet(r) {
		h.ExpectSignal()
	}
	return drained
}

func isFromKubelet(r *http.Request) bool { return strings.HasPrefix(r.UserAgent(), "kube-lifecycle/") }

func (h Hooks) appHook(*http.Request, *zap.Logger) <-chan struct{} {
	return h.Terminate(drain.TriggerAppHook)
}

func (h Hooks) holdHook(r *http.Request, log *zap.Logger) <-chan struct{} {
	hold, err := config.ParseHold(r.URL.RawQuery)
	if err != nil {
		log.Error("part of a preStop hook is ignored: "+err.Error(), zap.String("hook", r.Pattern))
	}
	released, life, called := make(chan struct{}), connectionOf(r).life, time.Now()
	go func() {
		defer close(released)
		if !h.Holds.hold(life, hold, h.Terminate) {
			return
		}
		log.Info("a container is restarting alone, so there is no drain", zap.String("container", hold.Container))
		// No stop signal follows a hook that is called by hand, or whose caller has gone.
		if isFromKubelet(r) && r.Context().Err() == nil {
			h.Holds.announce(fmt.Sprint(printable.Line(hold.Container), " ", called.Unix()))
		}
	}()
	return released
}

// announceRestarts sends a line for each container that the kubelet restarts alone, until the pod goes.
// It has the name of the container, and the Unix time at which its hook was called.
func (h Hooks) announceRestarts(w http.ResponseWriter, r *http.Request) {
	if h.Terminate == nil {
		http.NotFound(w, r)
		return
	}
	control := http.NewResponseController(w)
	_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
	for a := h.Holds.nextAnnouncement(); control.Flush() == nil; a = a.next {
		select {
		case <-a.made:
			_, _ = fmt.Fprintln(w, a.line)
		case <-h.Holds.podIsGoing:
			return
		case <-r.Context().Done():
			return
		}
	}
}

// handler answers a hook once the channel from begin has closed.
func (h Hooks) handler(begin func(*http.Request, *zap.Logger) <-chan struct{}, log *zap.Logger) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		status, refusal := h.judge(r.Header.Get(config.TokenHeader))
		h.Count(refusal == "")
		conn := connectionOf(r)
		conn.hooks.Add(1)
		conn.expectHandler(false)
		defer conn.hooks.Add(-1)
		if refusal != "" {
			// The kubelet ignores the status, so this line is the only sign that a pod's hook does nothing.
			log.Error("refused a preStop hook: "+refusal, zap.String("hook", r.Pattern), zap.String("caller", r.RemoteAddr))
			http.Error(w, refusal, status)
			return
		}
		log.Info("preStop hook called", zap.String("hook", r.Pattern))
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
		drained := begin(r, log)
		select {
		case <-drained:
		case <-r.Context().Done():
			if r.ProtoMajor > 1 || !awaitHalfClosed(conn, drained) {
				panic(http.ErrAbortHandler)
			}
		}
		const answer = "drained\n"
		_, _ = control.SetReadDeadline(time.Now().Add(exchangeTimeout)), control.SetWriteDeadline(time.Now().Add(exchangeTimeout))
		w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
		_, _ = io.WriteString(w, answer)
		_ = control.Flush()
	}
}

// awaitHalfClosed is for a client that has sent its FIN. It may still be listening, as nc is, or may have gone,
// so it keeps its place only until that is needed.
func awaitHalfClosed(conn *connection, drained <-chan struct{}) bool {
	conn.hooks.Add(-1)
	defer conn.hooks.Add(1)
	select {
	case <-drained:
		return true
	case <-conn.life.Done():
		return false
	}
}

func (h Hooks) judge(sent string) (status int, refusal string) {
	switch {
	case h.Terminate == nil:
		return http.StatusNotFound, "shutdownproxy run has no hooks; remove this one, since the stop signal starts the drain"
	case h.Token == OpenToken:
		return http.StatusOK, ""
	case h.Token == "":
		return http.StatusForbidden, "hooks are closed; set --hook-token"
	case sent == "":
		return http.StatusForbidden, "it has no " + config.TokenHeader + " header; add one to the hook's httpHeaders, with the value of --hook-token"
	case subtle.ConstantTimeCompare([]byte(sent), []byte(h.Token)) != 1:
		return http.StatusForbidden, "its " + config.TokenHeader + " header differs from --hook-token; make them the same"
	default:
		return http.StatusOK, ""
	}
}

// sampled limits the lines that callers on the network can cause.
func sampled(log *zap.Logger) *zap.Logger {
	const interval, perMessage = 10 * time.Second, 5
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, interval, perMessage, 0)
	}))
}
