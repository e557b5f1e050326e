package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/agent"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const flagConventions = `
Each flag is also an environment variable: --min-wait is SHUTDOWNPROXY_MIN_WAIT. Durations are
written 30, 30s or 500ms; signals TERM, SIGTERM or 15; addresses 8080, HOST:8080 or [::1]:8080.`

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run the app as a child, and drain its traffic before it is signalled",
		Long: `Run the app as a child, as the container's first process, and relay its traffic. On a stop signal,
keep serving until the traffic has stopped; only then signal the app, and exit with its code.
` + flagConventions,
		Example: `  # Clients connect to :8080. The app listens on $PORT, which is set to 8081.
  shutdownproxy run --grace 30s -- npm start

  # An app with a fixed port and its own stop signal, behind a balancer that lags by 20 s.
  shutdownproxy run --listen 8080 --upstream 8000 --stop-signal QUIT --min-wait 25s --grace 60s -- nginx -g 'daemon off;'

  # Kill a deadlocked app after 10 s, with its stacks in the log, however long the grace period is.
  shutdownproxy run --grace 300s --liveness /healthz --stall-timeout 10s --dump-signal QUIT -- ./server

  # A queue worker: nothing to relay, but it is told when termination begins.
  shutdownproxy run --listen none --min-wait 10s --notify http://127.0.0.1:9000/stop-consuming -- ./worker`,
		Args: func(cmd *cobra.Command, args []string) error {
			// Otherwise "--watchdog true -- app" would run true, and succeed.
			if len(args) > 1 && cmd.ArgsLenAtDash() < 0 && (args[0] == "true" || args[0] == "false") {
				return fmt.Errorf("%q would be taken for the command; write a switch as --NAME or --NAME=%[1]s", args[0])
			}
			if len(args) == 0 || args[0] == "" {
				return errors.New("no command to run; put it after --, as in: shutdownproxy run -- npm start")
			}
			return nil
		},
	}
	// Whatever follows the command's name is the command's own, with or without --.
	cmd.Flags().SetInterspersed(false)
	return runsAgent(cmd, config.New(false))
}

func newSidecarCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sidecar [flags]",
		Short: "Run beside the app's container, and delay its stop signal until its traffic has drained",
		Long: `Run beside the app's container. The sidecar's own preStop hook calls /prestop, which starts the drain.
Every other container's hook calls /prestop/hold, which returns when the drain is over; the kubelet
then signals that container. "shutdownproxy inject" writes all of this into a manifest.
` + flagConventions,
		Example: `  # What inject writes: the app keeps its port, and the hooks send the token as X-Shutdown-Token.
  shutdownproxy sidecar --capture 8080 --grace 60s --stop-timeout 30s --hook-token "$TOKEN"

  # With no capture rules: clients connect to :8080, and the app has moved to 8081.
  shutdownproxy sidecar --grace 30s --hook-token "$TOKEN"

  # With shareProcessNamespace, also kill the app when it is deadlocked.
  shutdownproxy sidecar --grace 300s --hook-token "$TOKEN" --app-container app --liveness /healthz --stall-timeout 10s

  # Out of the request path: a preStop target that waits 10 s, or one that drains the pod's Envoy.
  shutdownproxy sidecar --hook-token "$TOKEN" --listen none --min-wait 10s
  shutdownproxy sidecar --hook-token "$TOKEN" --envoy-admin http://127.0.0.1:9901`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("sidecar takes only flags, and got %d other words; to start an app, write: shutdownproxy run -- COMMAND", len(args))
			}
			return nil
		},
	}
	return runsAgent(cmd, config.New(true))
}

func runsAgent(cmd *cobra.Command, c *config.Config) *cobra.Command {
	cmd.Flags().SortFlags = false
	c.Bind(cmd.Flags())
	for _, flag := range c.Flags {
		if len(flag.Words) > 0 {
			completeWords(cmd, flag.Name, flag.Words...)
		}
	}
	cmd.RunE = func(cmd *cobra.Command, command []string) error {
		code, err := agent.Run(cmd.Context(), c, command, versionText())
		return exitError{code, err}
	}
	return cmd
}
