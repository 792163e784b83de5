package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/config"
	"github.com/capi-berth/berth/internal/cli/credentials"
	"github.com/capi-berth/berth/internal/scheme"
)

type credentialFlags struct {
	namespace, holder string
	cluster           clusterFlags
	server            string
	secret            client.ObjectKey
}

// Credentials returns `berth credentials`.
func Credentials() *cobra.Command {
	var f credentialFlags
	cmd := &cobra.Command{
		Use:   "credentials",
		Short: "Print the RBAC and the Secret for a namespace of an external infra cluster",
		Example: "  berth credentials rbac -n vms | kubectl --context infra apply -f -\n" +
			"  berth credentials secret -n vms --context infra | kubectl --context management -n team apply -f -",
		Args: noArgs("use rbac or secret"),
		RunE: showHelp,
	}
	cmd.PersistentFlags().StringVarP(&f.namespace, "namespace", "n", "", "The infra namespace that holds the VMs")
	cmd.PersistentFlags().StringVar(&f.holder, "for", "manager", "manager, for a KubevirtCluster; or bridge, for a StorageBridge")

	rbac := &cobra.Command{Use: "rbac", Short: "Print the account, its roles and the namespace guard, for the infra cluster", Args: cobra.NoArgs, RunE: f.printRBAC}
	secret := &cobra.Command{Use: "secret", Short: "Print the kubeconfig Secret, for the management cluster", Args: cobra.NoArgs, RunE: f.printSecret}
	f.cluster.register(secret.Flags(), "infra")
	secret.Flags().StringVar(&f.server, "server", "", "The infra cluster's URL as the management cluster reaches it, if the kubeconfig's is not")
	secret.Flags().StringVar(&f.secret.Name, "secret-name", "infra-credential", "The name of the Secret")
	secret.Flags().StringVar(&f.secret.Namespace, "secret-namespace", "", "The namespace of the Secret")
	cmd.AddCommand(rbac, secret)
	return cmd
}

func (f *credentialFlags) account() (credentials.Account, credentials.Permissions, error) {
	account := credentials.Account{Namespace: f.namespace, Name: "berth-" + f.holder}
	if causes := validation.IsDNS1123Label(f.namespace); len(causes) > 0 {
		return account, credentials.Permissions{}, exitError{2, fmt.Errorf("--namespace %q must name the infra namespace: %s", f.namespace, strings.Join(causes, "; "))}
	}
	switch f.holder {
	case "manager":
		return account, credentials.ForManager(), nil
	case "bridge":
		return account, credentials.ForBridge(), nil
	}
	return account, credentials.Permissions{}, exitError{2, fmt.Errorf("--for %q must be manager or bridge", f.holder)}
}

func (f *credentialFlags) printRBAC(cmd *cobra.Command, _ []string) error {
	account, permissions, err := f.account()
	if err != nil {
		return err
	}
	if err := printYAML(cmd.OutOrStdout(), account.Objects(permissions)...); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "---\n%s", config.NamespaceGuard)
	return err
}

func (f *credentialFlags) printSecret(cmd *cobra.Command, _ []string) error {
	account, _, err := f.account()
	if err != nil {
		return err
	}
	infra, err := f.cluster.config()
	if err != nil {
		return exitError{2, err}
	}
	secret, err := account.Secret(cmd.Context(), infra, f.server, f.secret)
	if err != nil {
		return err
	}
	return printYAML(cmd.OutOrStdout(), secret)
}

func printYAML(out io.Writer, objects ...client.Object) error {
	printer := printers.NewTypeSetter(scheme.Scheme).ToPrinter(&printers.YAMLPrinter{})
	for _, obj := range objects {
		if err := printer.PrintObj(obj, out); err != nil {
			return err
		}
	}
	return nil
}
