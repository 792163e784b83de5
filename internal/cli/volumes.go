package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/cli/volumes"
)

type volumesFlags struct {
	cluster     clusterFlags
	credentials []string
	scope       volumes.Scope
}

// Volumes returns `berth volumes`.
func Volumes() *cobra.Command {
	var (
		f      volumesFlags
		output string
	)
	cmd := &cobra.Command{
		Use:   "volumes",
		Short: "List every bridged volume and snapshot",
		Long: "List every bridged volume and snapshot in the kubeconfig's cluster, and in the infra clusters of its StorageBridges.\n\n" +
			"The kubeconfig may be the management cluster's or an infra cluster's.\n" +
			"The exit status is 2 if a cluster cannot be read. What the others have is still listed.",
		Example: "  berth volumes\n  berth volumes --kubeconfig infra.yaml -n tenants -o json\n  berth volumes delete pvc-0b7f…",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.list(cmd, output) },
	}
	cmd.Flags().StringVarP(&output, "output", "o", "table", "table or json")
	fs := cmd.PersistentFlags()
	f.cluster.register(fs, "management or infra")
	fs.StringVarP(&f.scope.Namespace, "namespace", "n", "", "Read only this namespace of that cluster")
	fs.StringArrayVar(&f.credentials, "credential", nil, "NAMESPACE/NAME of a Secret with an infra credential that no StorageBridge uses any more; may be repeated")
	fs.BoolVar(&f.scope.Policy.AllowUnsafeKubeconfigs, "allow-unsafe-kubeconfigs", false,
		"Let the infra kubeconfigs in Secrets run commands and read files on this computer")
	cmd.AddCommand(f.deleteCommand())
	return cmd
}

func (f *volumesFlags) deleteCommand() *cobra.Command {
	var clusterGone bool
	cmd := &cobra.Command{
		Use:   "delete [INFRA-NAMESPACE/]NAME...",
		Short: "Delete retained or orphaned volumes and snapshots, with their data",
		Long:  "Delete retained or orphaned volumes and snapshots, with their data. If any of them is refused, none is deleted.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			inventory, err := f.read(cmd.Context())
			if err != nil {
				return exitError{2, err}
			}
			for _, unread := range inventory.Unread {
				cmd.PrintErrln("berth: warning: could not read", unread)
			}
			return inventory.Delete(cmd.Context(), cmd.OutOrStdout(), names, clusterGone)
		},
	}
	cmd.Flags().BoolVar(&clusterGone, "cluster-gone", false, "Take a cluster that is not found for deleted, though nobody saw it being deleted")
	return cmd
}

func (f *volumesFlags) list(cmd *cobra.Command, output string) error {
	write, ok := volumes.Formats[output]
	if !ok {
		return exitError{2, fmt.Errorf("unknown output format %q; use table or json", output)}
	}
	inventory, err := f.read(cmd.Context())
	if err != nil {
		return exitError{2, err}
	}
	if err := write(cmd.OutOrStdout(), inventory); err != nil {
		return err
	}
	if len(inventory.Unread) > 0 {
		return exitError{2, errors.New("the list is incomplete; could not read " + strings.Join(inventory.Unread, ", nor "))}
	}
	return nil
}

func (f *volumesFlags) read(ctx context.Context) (_ *volumes.Inventory, err error) {
	for _, credential := range f.credentials {
		namespace, name, _ := strings.Cut(credential, "/")
		if namespace == "" || name == "" {
			return nil, fmt.Errorf("--credential %q is not NAMESPACE/NAME", credential)
		}
		f.scope.Credentials = append(f.scope.Credentials, client.ObjectKey{Namespace: namespace, Name: name})
	}
	if f.scope.Config, err = f.cluster.config(); err != nil {
		return nil, err
	}
	return volumes.Read(ctx, f.scope)
}
