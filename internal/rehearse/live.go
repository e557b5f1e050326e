package rehearse

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"
)

// liveLeadIn is longer than a local one, since there is only one.
const liveLeadIn = 3 * time.Second

// Live is a rehearsal against a running service.
type Live struct {
	Load
	// During is a shell command. The load goes on for Settle after it.
	Target, During string
	Settle         time.Duration
}

// Run sends the load while the command runs. If the command fails, there is both a result and an error.
func (l Live) Run(ctx context.Context, progress *Progress) (*Result, error) {
	target, err := url.Parse(l.Target)
	switch {
	case err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "":
		return nil, errors.New("--target is not a URL; write it as http://HOST/PATH or https://HOST/PATH")
	case target.User != nil:
		return nil, errors.New("--target cannot hold a user or a password; send them with --header 'Authorization: ...'")
	case l.Path == "" && target.RequestURI() != "/":
		l.Path = target.RequestURI()
	}
	p, err := l.plan(target.Scheme + "://" + target.Host)
	if err != nil {
		return nil, err
	}
	// A "not found" may come from an ingress, which would pass whatever the pods lost.
	t := newTraffic(p, false)
	progress.say(fmt.Sprintf("Sending %v to %s, never retried.", t, p.origin))
	defer progress.clear()
	progress.show("checking the service")
	unfit := func(err error) error { return fmt.Errorf("%w\nThe command was not run", p.explain("the service", err)) }
	if err := t.check(ctx, t.network(nil)); err != nil {
		return nil, unfit(err)
	}
	calls, abort := context.WithCancel(ctx)
	sending, stop := t.start(calls, t.network(nil))
	defer func() { abort(); stop() }()
	if err := t.leaveAlone(ctx, sending, liveLeadIn, func() error {
		progress.count("left alone", sending.Events())
		return nil
	}); err != nil {
		return nil, unfit(err)
	}

	progress.done("Nothing failed when it was left alone. Running the command.")
	began := time.Now()
	// What the command starts in the background may be the service's new copy.
	command, err := startProcess(spareLeftovers, []string{"sh", "-c", l.During}, os.Environ())
	if err != nil {
		return nil, err
	}
	defer command.close()
	if err := poll(ctx, func() (bool, error) {
		progress.count("running the command", sending.Events(), command.lastLines(1, p.quote)...)
		return command.hasEnded(), nil
	}); err != nil {
		return nil, err
	}
	if command.exitCode() == 0 {
		progress.done(fmt.Sprintf("The command has ended. Going on for %v, while the old pods leave.", l.Settle))
		_ = poll(ctx, func() (bool, error) {
			left := l.Settle - time.Since(command.endedAt)
			progress.count(fmt.Sprintf("settling for %.0fs more", max(0, left.Seconds())), sending.Events())
			return left <= 0, nil
		})
	}
	if stop(); ctx.Err() != nil {
		return nil, ctx.Err()
	}

	run := newRun(live, p.streams, sending.Events(), began)
	run.CommandSeconds, run.CommandExitCode = new(seconds(command.endedAt.Sub(began))), new(command.exitCode())
	result := &Result{Runs: []Run{run}, Best: live, Notes: t.notes, moment: "command starts", milestone: "ends", milestoneAt: command.endedAt.Sub(began)}
	if command.exitCode() != 0 {
		result.Advice = []Advice{{Text: "The command failed, so this is not the measure of a whole rollout."}}
		return result, command.withOutput(fmt.Errorf("the --during command exited with code %d", command.exitCode()), p.quote)
	}
	result.Advice = liveAdvice(run)
	return result, nil
}

func liveAdvice(run Run) []Advice {
	if run.Lost == 0 {
		return []Advice{{Text: fmt.Sprintf("Nothing was lost, of %d.", run.Sent)}}
	}
	return []Advice{
		{fmt.Sprintf("The service lost %d of %d. If its pods have no drain yet, add one:", run.Lost, run.Sent), captureCommand},
		{Text: "If they have, read their shutdown reports. Where those are clean, routing lags for longer than --min-wait."},
	}
}
