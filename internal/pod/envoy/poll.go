package envoy

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	drainingPause = 50 * time.Millisecond
	// Arrivals are timed by the reading that shows them, so longer pauses would lengthen a busy pod's quiet period.
	servingPause    = 500 * time.Millisecond
	maxServingPause = 5 * time.Second
	// An Envoy with many statistics is read less often, to take no more than a twentieth of its main thread.
	servingPauseFactor = 20
	// Envoy may start later than this sidecar; it is not called unreadable before this.
	startTimeout = 10 * time.Second
)

// Run talks to Envoy until ctx ends. It warns once if Envoy's own drain settings cannot fit the budget.
func (s *Source) Run(ctx context.Context) {
	p := poller{Source: s, started: time.Now()}
	defer s.admin.client.CloseIdleConnections()
	defer p.reviews.Wait()
	for {
		pause := p.poll(ctx)
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-time.After(pause):
		}
	}
}

// poller is the state of Run's goroutine. It alone changes Envoy's health, so its orders cannot cross.
type poller struct {
	*Source
	started time.Time
	// mayBeFailing is set from the attempt to fail Envoy, and knownFailing while that is known to hold.
	mayBeFailing, knownFailing bool
	met, everRead, complained  bool
	reviews                    sync.WaitGroup
}

// poll gives Envoy any order that is due, takes one reading, and returns the pause before the next.
func (p *poller) poll(ctx context.Context) time.Duration {
	p.mu.Lock()
	if p.drain.retired && !time.Now().Before(p.drain.failAt) {
		p.failing = true
	}
	r, failing, draining := reading{era: p.era}, p.failing, p.draining
	p.mu.Unlock()

	began := time.Now()
	var c counts
	c, r.began, r.err = p.read(ctx, failing)
	if ctx.Err() != nil {
		return 0
	}
	if r.err != nil {
		// It may have restarted, and forgotten.
		p.knownFailing = false
	}
	p.record(r, c)
	p.logChange(r.err, draining)
	if r.err == nil && !p.met {
		p.meet(ctx)
	}

	took := time.Since(began)
	switch {
	case failing || draining:
		return drainingPause
	case r.err != nil:
		return servingPause
	default:
		return min(max(servingPause, servingPauseFactor*took), maxServingPause)
	}
}

func (p *poller) read(ctx context.Context, failing bool) (c counts, began time.Time, err error) {
	if err := p.order(ctx, failing); err != nil {
		return c, began, err
	}
	addresses, err := p.admin.countAddresses(ctx)
	if err != nil {
		return c, began, err
	}
	began = time.Now()
	c, err = p.admin.readCounts(ctx, addresses)
	if err == nil && failing && c.live {
		err = errors.New("after /healthcheck/fail Envoy is live again; check whether it restarted or something else calls /healthcheck/ok")
	}
	return c, began, err
}

// order makes Envoy fail its health checks and shed its connections, or undoes that.
func (p *poller) order(ctx context.Context, failing bool) error {
	if failing && p.knownFailing || !failing && !p.mayBeFailing {
		return nil
	}
	path := "/healthcheck/ok"
	if failing {
		path = "/healthcheck/fail"
	}
	p.mayBeFailing, p.knownFailing = true, false
	if err := p.admin.call(ctx, http.MethodPost, path, nil, nil); err != nil {
		return err
	}
	p.mayBeFailing, p.knownFailing = failing, failing
	return nil
}

// meet looks at an Envoy that has loaded its listeners, once.
func (p *poller) meet(ctx context.Context) {
	var info serverInfo
	if p.admin.get(ctx, "/server_info", nil, &info) != nil || info.State != stateLive && info.State != stateDraining {
		return
	}
	p.met = true
	// A sidecar that restarts alone leaves Envoy failing, and nothing else would ever undo that.
	if info.State == stateDraining && !p.mayBeFailing {
		p.log.Warn("Envoy was left failing its health checks; restoring it")
		p.mayBeFailing = true
		p.hurry()
	}
	p.reviews.Go(func() { p.reviewSettings(ctx, info) })
}

func (p *poller) logChange(err error, draining bool) {
	switch {
	case err == nil:
		if !p.everRead || p.complained {
			p.log.Info("reading Envoy's statistics", zap.String("admin", p.admin.base))
		}
		p.everRead, p.complained = true, false
	case !p.complained && (p.everRead || draining || time.Since(p.started) >= startTimeout):
		p.complained = true
		p.log.Warn("Envoy cannot be read; while that lasts, a drain takes its whole limit", zap.Error(err))
	}
}
