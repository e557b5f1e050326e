package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse"
)

const exitInterrupted = 130

type rehearseFlags struct {
	load                                   rehearse.Load
	json                                   bool
	target, during                         string
	lag, settle, timeout, stopSignal, port string
}

type rehearsal interface {
	Run(context.Context, *rehearse.Progress) (*rehearse.Result, error)
}

func newRehearseCommand() *cobra.Command {
	var f rehearseFlags
	cmd := &cobra.Command{
		Use:   "rehearse [flags] (-- COMMAND... | --target URL --during COMMAND)",
		Short: "See what your app loses when it is replaced, and which form it needs",
		Long: `Replace your app under load on this machine, behind routing that lags: bare, with a sleep, watched
and relayed. Print what each lost, and what to use. The relay's result holds for capture too.
The app may listen on $PORT, take {port} in its arguments, or have a fixed port. Clients never retry.

With --target, send the same load to a live service while a shell command rolls it out.

Exit code: 0 if the best form, or the live service, lost nothing; 1 if it lost anything;
2 if the app or the command failed by itself, or a flag is wrong.`,
		Example: `  shutdownproxy rehearse -- npm start
  shutdownproxy rehearse -- python3 -m http.server {port}
  shutdownproxy rehearse --port 8080 --stop-signal QUIT -- nginx -g 'daemon off;'

  # Real work, more kinds of client, and a balancer that lags by 20 s
  shutdownproxy rehearse --method POST --path /orders --body @order.json -H 'Content-Type: application/json' \
    --clients keep-alive,websocket=/ws --lag 20s -- ./server

  # A gate in a pipeline
  shutdownproxy rehearse --target https://staging.example.com/ \
    --during 'kubectl rollout restart deploy/web && kubectl rollout status deploy/web'`,
		RunE: func(cmd *cobra.Command, command []string) error {
			r, err := f.rehearsal(cmd, command)
			if err != nil {
				return err
			}
			return f.run(cmd, r)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.StringVar(&f.load.Path, "path", "", "the `path` to ask for, with any query (default: /, or that of --target)")
	flags.StringVarP(&f.load.Method, "method", "X", "", "the `method` (default GET)")
	flags.StringVar(&f.load.Body, "body", "", "the body's `text`, or @FILE")
	flags.StringArrayVarP(&f.load.Headers, "header", "H", nil, "a `header`, as 'Name: value'; repeatable")
	flags.StringSliceVar(&f.load.Clients, "clients", []string{"new", "keep-alive"}, "the `kinds` of client: new, keep-alive, http2, grpc, websocket; KIND=PATH gives one its own path")
	flags.IntVar(&f.load.Rate, "rate", 40, "the `number` of requests a second, shared among all clients")
	flags.StringVar(&f.timeout, "timeout", "10s", "the `duration` that a request may take; the app has three times that to start")
	flags.StringVar(&f.port, "port", "", "the app's fixed `port` (default: it is given one as $PORT; on Linux, its only other port is found)")
	flags.StringVar(&f.lag, "lag", "3s", "the `duration` for which routing still leads to the old app")
	flags.StringVar(&f.stopSignal, "stop-signal", "TERM", "the `signal` that stops the app: its image's STOPSIGNAL")
	flags.StringVar(&f.target, "target", "", "the `URL` of a live service")
	flags.StringVar(&f.during, "during", "", "the shell `command` that rolls the live service out")
	// Old pods may stay for their whole grace period after a rollout is said to be done.
	flags.StringVar(&f.settle, "settle", "30s", "the `duration` for which to go on after that command")
	addOutputFlag(cmd, &f.json, "the `format`")
	completeWords(cmd, "clients", rehearse.Clients()...)
	return cmd
}

func (f *rehearseFlags) rehearsal(cmd *cobra.Command, command []string) (rehearsal, error) {
	var problems []error
	duration := func(name, text string) time.Duration {
		d, err := config.Duration(text)
		if err != nil {
			problems = append(problems, fmt.Errorf("--%s %q: %w", name, text, err))
		}
		return d
	}
	f.load.Timeout = duration("timeout", f.timeout)
	lag, settle := duration("lag", f.lag), duration("settle", f.settle)
	stopSignal, err := config.StopSignal(f.stopSignal)
	port, portErr := strconv.ParseUint(cmp.Or(f.port, "0"), 10, 16)
	given := func(names ...string) bool { return slices.ContainsFunc(names, cmd.Flags().Changed) }
	switch live := given("target", "during", "settle"); {
	case len(problems) > 0:
		return nil, problems[0]
	case err != nil:
		return nil, fmt.Errorf("--stop-signal %q: %w", f.stopSignal, err)
	case portErr != nil || port == 0 && given("port"):
		return nil, fmt.Errorf("--port %q is not a port; give a number from 1 to 65535", f.port)
	case live && (len(command) > 0 || given("port", "lag", "stop-signal")):
		return nil, errors.New("--target, --during and --settle are for a live service, and a COMMAND, --port, --lag and --stop-signal for an app on this machine; give one set, and quote --during's command")
	case live && (f.target == "" || strings.TrimSpace(f.during) == ""):
		return nil, errors.New("a live rehearsal needs both --target URL and --during 'COMMAND'")
	case live:
		return rehearse.Live{Load: f.load, Target: f.target, During: f.during, Settle: settle}, nil
	case len(command) == 0 || command[0] == "":
		return nil, errors.New("no app to rehearse; put its command after --, as in: shutdownproxy rehearse -- npm start")
	default:
		return rehearse.Local{Load: f.load, Command: command, Port: int(port), Lag: lag, StopSignal: stopSignal}, nil
	}
}

func (f *rehearseFlags) run(cmd *cobra.Command, r rehearsal) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	result, err := r.Run(ctx, rehearse.NewProgress(cmd.ErrOrStderr()))
	if ctx.Err() != nil {
		return exitError{exitInterrupted, errors.New("interrupted")}
	}
	if result == nil {
		return err
	}
	write := result.WriteText
	if f.json {
		write = func(w io.Writer) error { return printable.WriteJSON(w, result) }
	}
	if err = errors.Join(err, write(cmd.OutOrStdout())); err != nil || result.Lossless() {
		return err
	}
	return exitError{code: 1}
}

func newKeeperCommand() *cobra.Command {
	return &cobra.Command{
		Use: rehearse.KeeperCommand, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			code, err := rehearse.Keep(args)
			return exitError{code, err}
		},
	}
}
