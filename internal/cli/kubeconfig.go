package cli

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// clusterFlags choose the cluster of a command that reads one and ends.
type clusterFlags struct{ kubeconfig, context string }

func (f *clusterFlags) register(fs *pflag.FlagSet, cluster string) {
	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "The kubeconfig of the "+cluster+" cluster")
	fs.StringVar(&f.context, "context", "", "The kubeconfig context")
}

var errNoKubeconfig = errors.New("there is no kubeconfig; name one with --kubeconfig")

func (f *clusterFlags) config() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoKubeconfig
	} else if err != nil {
		return nil, err
	}
	config.QPS = -1
	return config, nil
}

// registerKeys and registerPolicy give every command the manager's flags, so that it can judge as the manager does.
func registerKeys(fs *pflag.FlagSet, keys *topology.Keys) {
	fs.StringSliceVar(&keys.Zone, "zone-keys", nil, "More host labels that name a zone")
	fs.StringSliceVar(&keys.Region, "region-keys", nil, "More host labels that name a region")
}

func registerPolicy(fs *pflag.FlagSet, policy *infracluster.Policy) {
	fs.BoolVar(&policy.RemoteOnly, "remote-only", false, "Refuse clusters without an infra credential, and never use the management cluster as infra cluster")
	fs.StringSliceVar(&policy.CredentialNamespaces, "credential-namespaces", nil,
		"The only namespaces whose infra credentials can be shared with others, by their annotation "+infrav1.SharedWithAnnotation+" (default: any)")
	fs.BoolVar(&policy.AllowAnyLocalNamespace, "allow-any-local-namespace", false,
		"Let objects without an infra credential put VMs in other namespaces than their own")
	fs.BoolVar(&policy.AllowUnsafeKubeconfigs, "allow-unsafe-kubeconfigs", false,
		"Let kubeconfigs in Secrets run commands and read files where this program runs")
}

func managerNamespace() string { return cmp.Or(os.Getenv("POD_NAMESPACE"), "berth-system") }
