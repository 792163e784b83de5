package cli

import (
	"github.com/spf13/cobra"

	"github.com/capi-berth/berth/csi-bridge/controller"
)

// CSIController returns `berth csi controller`.
func CSIController() *cobra.Command {
	var options controller.Options
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Make and attach one tenant cluster's volumes in the infra cluster",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := options.Validate(); err != nil {
				return exitError{2, err}
			}
			return controller.Run(cmd.Context(), options)
		},
	}
	options.AddFlags(cmd.Flags())
	return cmd
}
