package cli

import (
	"github.com/spf13/cobra"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/check"
)

func newCheckCommand() *cobra.Command {
	var paths []string
	var request check.Request
	cmd := &cobra.Command{
		Use:   "check [-f FILE]...",
		Short: "Find mistakes in how manifests shut their pods down",
		Long: `Find the mistakes that the kubelet hides: a Service that bypasses the relay, a pod in which
only some containers wait, tokens or grace periods that differ, a pod with no drain at all.

Each is printed with its file, line, cause and remedy. Give a workload together with
its Services, which may be in other files. Nothing is sent to a cluster.

Exit code: 0 if there is no mistake, 1 if there is any, 2 if the input cannot be read.`,
		Example: `  # A file, or all the manifests below a directory
  shutdownproxy check -f app.yaml
  shutdownproxy check -f deploy/

  # What a chart renders, or what is running
  helm template ./chart | shutdownproxy check
  kubectl get deployments,services,ingresses -o yaml | shutdownproxy check

  # For a script, and only where shutdownproxy is in use
  shutdownproxy check -f deploy/ --output json --ignore no-drain`,
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := request.Run(cmd.InOrStdin(), cmd.OutOrStdout(), append(paths, args...))
			if err != nil || len(result.Findings) == 0 {
				return err
			}
			return exitError{code: 1}
		},
	}
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "a YAML or JSON `file`, a directory, or - for standard input (the default); repeatable")
	addOutputFlag(cmd, &request.JSON, "the `format`")
	cmd.Flags().StringSliceVar(&request.Ignored, "ignore", nil, "a `rule` to leave out, as named in brackets in the output; repeatable")
	completeWords(cmd, "ignore", check.Rules...)
	return cmd
}
