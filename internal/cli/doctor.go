package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/capi-berth/berth/internal/cli/doctor"
)

// Doctor returns `berth doctor`.
func Doctor() *cobra.Command {
	var cluster clusterFlags
	var options doctor.Options
	var output string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a live setup, and print a remedy for each finding",
		Long: "Check the management cluster and the infra clusters that it uses. Nothing is changed.\n\n" +
			"The exit status is 1 if something is broken, and 2 if the management cluster cannot be read.",
		Args: noArgs("to check the clusters of one namespace, name it with -n"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			write, ok := doctor.Formats[output]
			if !ok {
				return exitError{2, fmt.Errorf("unknown output format %q; use text or json", output)}
			}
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
			if err := write(cmd.OutOrStdout(), findings); err != nil {
				return exitError{2, err}
			}
			if broken := doctor.Count(findings, doctor.Broken); broken > 0 {
				return fmt.Errorf("%d of %d checks found something broken", broken, len(findings))
			}
			return nil
		},
	}
	fs := cmd.Flags()
	cluster.register(fs, "management")
	fs.StringVarP(&options.Namespace, "namespace", "n", "", "Check only the clusters of this namespace")
	fs.StringVarP(&output, "output", "o", "text", "text or json")
	fs.BoolVar(&options.Switch, "switch", false, "Say what would change or stop if Berth took over from CAPK and kubevirt-csi; this also reads the tenants")
	fs.StringVar(&options.Manager, "manager-user", "system:serviceaccount:"+managerNamespace()+":berth-manager", "The user that the manager runs as")
	registerKeys(fs, &options.Keys)
	registerPolicy(fs, &options.Policy)
	return cmd
}
