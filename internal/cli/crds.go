package cli

import (
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/cli/crds"
	"github.com/capi-berth/berth/internal/scheme"
)

// UpdateCRDs returns `berth update-crds`. It is for the chart, so the help leaves it out.
func UpdateCRDs() *cobra.Command {
	var cluster clusterFlags
	cmd := &cobra.Command{
		Use:    "update-crds NAME...",
		Short:  "Bring CRDs up to this release, unless another tool manages them",
		Args:   cobra.MinimumNArgs(1),
		Hidden: true,
		RunE: func(cmd *cobra.Command, names []string) error {
			config, err := cluster.config()
			if err != nil {
				return err
			}
			c, err := client.New(config, client.Options{Scheme: scheme.Scheme})
			if err != nil {
				return err
			}
			return crds.Update(cmd.Context(), c, names, cmd.OutOrStdout())
		},
	}
	cluster.register(cmd.Flags(), "management")
	return cmd
}
