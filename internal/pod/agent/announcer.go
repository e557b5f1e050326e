package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/logging"
)

const (
	notifyTimeout = 5 * time.Second
	// How long an exit waits for a notification that is stuck, and at least for the termination log.
	announceTimeout = 200 * time.Millisecond
	// How long it waits at most for a slow disk, and for a slow reader of stderr.
	recordTimeout = 5 * time.Second
	// The rest of the exit can take this long, and is to be over by the deadline too.
	exitTime = time.Second
)

// announcer tells the world of a shutdown's start and end, and never holds it up.
type announcer struct {
	log                  *zap.Logger
	notify               *url.URL
	terminationLog       *terminationLog
	fallbackToLogs       bool
	budget               drain.Budget
	notifying, recording sync.WaitGroup
	// began is when the latest shutdown did.
	began time.Time
}

func (a *announcer) begin(status drain.Status) {
	a.began = time.Now()
	if a.notify == nil {
		return
	}
	a.notifying.Go(func() {
		if err := a.post(status); err != nil {
			a.log.Warn("--notify failed; the drain goes on", zap.String("host", a.notify.Host), zap.Error(err))
		}
	})
}

func (a *announcer) post(status drain.Status) error {
	body, err := json.Marshal(status)
	if err != nil {
		return err
	}
	client := http.Client{
		Timeout: notifyTimeout,
		// Its own transport keeps the app's HTTP_PROXY out of it.
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Post(a.notify.String(), "application/json", bytes.NewReader(body))
	if err != nil {
		// The outer error repeats the URL, with its query.
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return errors.New("the answer was " + http.StatusText(response.StatusCode))
	}
	return nil
}

func (a *announcer) report(r drain.Report) {
	message, level := "shutdown report", zap.WarnLevel
	if r.AfterDeadline {
		message = "shutdown ended after its report"
	}
	harmless := []drain.Outcome{drain.OutcomeClean, drain.OutcomeUnknown, drain.OutcomeAppExited}
	if r.RequestsCut+r.StreamsCut == 0 && slices.Contains(harmless, r.Outcome) {
		level = zap.InfoLevel
	}
	a.log.Log(level, message, append(reportFields(r), logging.Vital)...)
	if a.fallbackToLogs && r.Trigger == drain.TriggerAppExit && r.ExitCode != nil && *r.ExitCode != 0 {
		return
	}
	a.recording.Go(func() {
		if err := a.terminationLog.write(r.String()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			a.log.Warn("cannot write the termination log; the report is in this log only", zap.Error(err))
		}
	})
}

// reportFields puts the report's JSON fields at the top level of the record, in their order.
func reportFields(r drain.Report) (fields []zap.Field) {
	// A Report has nothing that can fail to encode, and what was just encoded decodes.
	encoded, _ := json.Marshal(r)
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	_, _ = decoder.Token()
	for decoder.More() {
		var value json.RawMessage
		name, _ := decoder.Token()
		_ = decoder.Decode(&value)
		fields = append(fields, zap.Reflect(name.(string), value))
	}
	return fields
}

// finish gives the report time to be written, but none that the grace period does not have.
func (a *announcer) finish() {
	limit := min(recordTimeout, a.budget.Deadline-time.Since(a.began)-exitTime)
	var waits sync.WaitGroup
	waits.Go(func() { awaitGroup(&a.notifying, announceTimeout) })
	waits.Go(func() { awaitGroup(&a.recording, max(limit, announceTimeout)) })
	logging.Flush(a.log, limit)
	waits.Wait()
	// Either may have had a failure to log.
	_ = a.log.Sync()
}

func awaitGroup(group *sync.WaitGroup, timeout time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}
