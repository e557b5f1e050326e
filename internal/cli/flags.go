package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func completeWords(cmd *cobra.Command, flag string, words ...string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// addOutputFlag adds --output, which chooses between text and JSON.
func addOutputFlag(cmd *cobra.Command, asJSON *bool, usage string) {
	cmd.Flags().FuncP("output", "o", usage+": text (the default) or json", func(format string) error {
		if *asJSON = format == "json"; !*asJSON && format != "text" {
			return &config.Error{Err: fmt.Errorf("--output %q is not a format; give text or json", format)}
		}
		return nil
	})
	completeWords(cmd, "output", "text", "json")
}
