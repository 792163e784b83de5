package cli

import (
	"flag"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/csi-bridge/controller"
)

// CSI returns `berth csi`, the parent of the bridge's services. They log through klog.FromContext.
func CSI(services ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:              "csi",
		Short:            "Run a service of the CSI bridge",
		Long:             "Run a service of the CSI bridge. A StorageBridge deploys these; they are seldom run by hand.",
		Args:             cobra.NoArgs,
		RunE:             showHelp,
		PersistentPreRun: func(*cobra.Command, []string) { ctrl.SetLogger(klog.Background()) },
	}
	logFlags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	cmd.PersistentFlags().AddGoFlag(logFlags.Lookup("v"))
	cmd.AddCommand(services...)
	return cmd
}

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
