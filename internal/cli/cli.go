// Package cli holds the subcommands of the berth binary.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
)

// exitError is a failure with an exit status that the command's contract fixes.
type exitError struct {
	status int
	error
}

func (e exitError) Unwrap() error { return e.error }

// noArgs gives a stray argument the exit status of an unknown flag, as 1 is a verdict on what the command has examined.
func noArgs(remedy string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return exitError{2, fmt.Errorf("unexpected argument %q; %s", args[0], remedy)}
		}
		return nil
	}
}

// showHelp is the RunE of a command that only groups others. Without one, cobra answers a misspelt subcommand with help and success.
func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// Run executes the subcommand that the process was started with and returns its exit status.
func Run(ctx context.Context, commands ...*cobra.Command) int {
	root := &cobra.Command{
		Use:           "berth",
		Short:         "A Cluster API provider for KubeVirt that knows where disks live",
		SilenceUsage:  true,
		SilenceErrors: true,
		// Whatever the libraries would log is in a command's output. The manager and the CSI services override this hook.
		PersistentPreRun: func(*cobra.Command, []string) {
			klog.SetLogger(logr.Discard())
			ctrl.SetLogger(logr.Discard())
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{2, fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())}
	})
	root.AddCommand(commands...)

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "berth:", err)
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status
	}
	return 1
}
