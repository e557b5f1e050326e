package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/capture"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

func newCaptureCommand() *cobra.Command {
	var lists []string
	var remove, inInit bool
	cmd := &cobra.Command{
		Use:   "capture --port PORT[,PORT...]",
		Short: "Install the rules that put the relay in front of ports that have not moved",
		Long: `Install nftables rules in the current network namespace, and exit. They send new connections to
"sidecar --capture" or "run --capture" while it is there, and straight to the app while it is not.
Give both commands the same ports, in the same order. This one needs the capability NET_ADMIN.
Running it again changes nothing.`,
		Example: `  # In an init container, and then in the sidecar.
  shutdownproxy capture --init --port 8080,9000
  shutdownproxy sidecar --capture 8080,9000 --hook-token "$TOKEN"

  # Undo it. Stop the sidecar first, since this breaks the connections that it relays.
  shutdownproxy capture --remove`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if remove {
				return removeRules(cmd)
			}
			var ports []int
			for _, list := range lists {
				if err := config.AddPorts(&ports, list); err != nil {
					return fmt.Errorf("--port %q: %w", list, err)
				}
			}
			if len(ports) == 0 {
				return errors.New("no port to capture; give --port 8080, or --remove")
			}
			if err := layout.Validate(ports); err != nil {
				return fmt.Errorf("--port: %w", err)
			}
			if inInit {
				installInPod(cmd, ports)
				return nil
			}
			if err := installRules(cmd, ports); err != nil {
				return exitError{1, err}
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&lists, "port", nil, "a `PORT` that the app serves; repeatable, also with commas")
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the rules, for all ports")
	cmd.Flags().BoolVar(&inInit, "init", false, "for an init container: exit 0 even if the rules cannot be installed, and never change a node's own network")
	return cmd
}

// installInPod cannot fail, because an init container that did would keep its pod from starting.
func installInPod(cmd *cobra.Command, ports []int) {
	err := errors.New("this pod is on its node's network, which is left as it is; the sidecar drains as a watch")
	if !sockdiag.OnHostNetwork() {
		err = installRules(cmd, ports)
	}
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), errorText(err))
	}
}

func installRules(cmd *cobra.Command, ports []int) error {
	result, err := capture.Install(nil, ports)
	if err != nil {
		return err
	}
	for _, lack := range result.Lacks {
		fmt.Fprintln(cmd.ErrOrStderr(), "shutdownproxy:", lack)
	}
	state := "was captured already"
	if result.Changed {
		state = "is captured"
	}
	for i, port := range ports {
		fmt.Fprintf(cmd.OutOrStdout(), "Port %d %s, for a relay on %d.\n", port, state, layout.RelayPort(i))
	}
	return nil
}

func removeRules(cmd *cobra.Command) error {
	switch removed, err := capture.Remove(nil); {
	case err != nil:
		return exitError{1, err}
	case removed:
		fmt.Fprintln(cmd.OutOrStdout(), "The rules are removed.")
	default:
		fmt.Fprintln(cmd.OutOrStdout(), "There were no rules to remove.")
	}
	return nil
}
