package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/internal/cli/printable"
)

// Doctor returns `berth doctor`.
func Doctor() *cobra.Command {
	var cluster clusterFlags
	var options doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a live setup, and print a remedy for each finding",
		Long: "Check the management cluster and the infra clusters that it uses. Nothing is changed.\n\n" +
			"The exit status is 1 if something is broken, and 2 if the management cluster cannot be read.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := context.WithCancel(cmd.Context())
			defer stop()
			config, err := cluster.config()
			if err != nil {
				return exitError{2, err}
			}
			findings, err := doctor.Examine(ctx, config, options)
			if err != nil {
				return exitError{2, err}
			}
			return printFindings(cmd, findings)
		},
	}
	fs := cmd.Flags()
	cluster.register(fs, "management")
	fs.StringVarP(&options.Namespace, "namespace", "n", "", "Check only the clusters of this namespace")
	fs.StringVar(&options.Manager, "manager-user", "system:serviceaccount:"+managerNamespace()+":berth-manager", "The user that the manager runs as")
	registerKeys(fs, &options.Keys)
	registerPolicy(fs, &options.Policy)
	return cmd
}

func printFindings(cmd *cobra.Command, findings []doctor.Finding) error {
	broken, subject := 0, ""
	for _, f := range findings {
		if f.Subject != subject {
			subject = f.Subject
			fmt.Fprintln(cmd.OutOrStdout(), printable.Line(subject))
		}
		fmt.Fprintf(cmd.OutOrStdout(), "  %-7s %s\n", f.Severity, printable.Line(f.Text))
		if f.Remedy != "" {
			fmt.Fprintf(cmd.OutOrStdout(), "  %-7s remedy: %s\n", "", printable.Line(f.Remedy))
		}
		if f.Severity == doctor.Broken {
			broken++
		}
	}
	if broken > 0 {
		return fmt.Errorf("%d of %d checks found something broken", broken, len(findings))
	}
	return nil
}
