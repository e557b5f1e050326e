// Package cli is the command line: each command reads its arguments, calls one function and sets the exit code.
package cli

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// exitUsage is the exit code for a mistake in the command line.
const exitUsage = 2

// Main runs the program and returns its exit code.
func Main(args []string) int {
	root := NewRootCommand()
	root.SetArgs(args)
	if fromHelm() {
		root.SetErr(helmsStderr())
	}
	err := root.Execute()
	if err == nil {
		return 0
	}
	exit := exitError{code: exitUsage, err: err}
	errors.As(err, &exit)
	if exit.err != nil {
		fmt.Fprintln(root.ErrOrStderr(), errorText(exit.err))
	}
	return exit.code
}

// errorText is how every error is shown. One may quote a file's name or another program's output, so it is
// escaped, and its later lines are indented so that none can pass for a message of its own.
func errorText(err error) string {
	return "shutdownproxy: " + strings.ReplaceAll(printable.Lines(err.Error()), "\n", "\n  ")
}

// NewRootCommand returns the whole command line.
func NewRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "shutdownproxy",
		Short: "Stop a pod without losing a request",
		Long: `shutdownproxy runs beside an unmodified app, or as its parent. When the pod is told to stop, it
asks clients to move, waits until their traffic has stopped, and only then has the app signalled.`,
		Example: `  # See what your own app loses when it is replaced, and what would prevent that.
  shutdownproxy rehearse -- npm start

  # As the container's entrypoint. The app listens on $PORT, clients on :8080.
  shutdownproxy run --grace 30s -- gunicorn app:app

  # Add it to a manifest as a sidecar, and check the result.
  shutdownproxy inject -f app.yaml --image IMAGE | shutdownproxy check -f -`,
		Version:       versionText(),
		SilenceUsage:  true,
		SilenceErrors: true,
		Args:          refuseUnknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(newRehearseCommand(), newKeeperCommand(), newRunCommand(), newSidecarCommand(), newCaptureCommand(), newInjectCommand(), newCheckCommand(), newCopyCommand(), newVersionCommand())
	return root
}

func refuseUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	root.SuggestionsMinimumDistance = 2
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q; to wrap an app, write: shutdownproxy run -- COMMAND", args[0])
}

// exitError ends the program with a chosen exit code. A nil err means that the
// command has already said all there is to say.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.err) }

// explainFlagError turns pflag's errors into one line with the cause and the fix.
func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*config.Error](err); ok {
		return invalid
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name, _, _ := strings.Cut(unknown.GetSpecifiedName(), "=")
		if short := unknown.GetSpecifiedShortnames(); short != "" {
			name, _, _ = strings.Cut(short, "=")
		}
		if near := nearestFlag(cmd, name); near != "" {
			return fmt.Errorf("unknown flag %q; did you mean --%s?", name, near)
		}
		return fmt.Errorf("unknown flag %q; %s --help lists the flags", name, cmd.CommandPath())
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

// nearestFlag borrows cobra's suggestions, which it makes only for commands.
func nearestFlag(cmd *cobra.Command, name string) string {
	names := &cobra.Command{SuggestionsMinimumDistance: 2}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		names.AddCommand(&cobra.Command{Use: flag.Name, Run: func(*cobra.Command, []string) {}})
	})
	if near := names.SuggestionsFor(name); len(near) > 0 && len(name) > 2 {
		return near[0]
	}
	return ""
}

// version is set by the linker in builds made with make.
var version string

func versionText() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "shutdownproxy %s (%s, %s/%s)\n", versionText(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
