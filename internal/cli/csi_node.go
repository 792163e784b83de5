package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/capi-berth/berth/csi-bridge/node"
)

// CSINode returns `berth csi node`.
func CSINode() *cobra.Command {
	plugin := node.Plugin{Host: node.Host{Sys: "/sys", Dev: "/dev"}}
	var kubeconfig string
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Mount bridged volumes on a tenant's node",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkNodeFlags(plugin); err != nil {
				return exitError{2, err}
			}
			config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
				&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, nil).ClientConfig()
			if err != nil {
				return fmt.Errorf("outside a pod, --kubeconfig must name the tenant's kubeconfig: %w", err)
			}
			tenant, err := metadata.NewForConfig(config)
			if err != nil {
				return err
			}
			plugin.Nodes = tenant.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
			return plugin.Run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&plugin.NodeName, "node-name", "", "name of this Node in the tenant cluster (required)")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig of the tenant cluster (default: the pod's service account)")
	flags.StringVar(&plugin.KubeletDir, "kubelet-dir", node.DefaultKubeletDir, "kubelet's root folder, mounted at the path that it has on the host")
	flags.StringVar(&plugin.ReadyFile, "ready-file", filepath.Join(os.TempDir(), "registered"), "file that exists while kubelet has accepted the plugin")
	flags.Int64Var(&plugin.Host.MaxVolumes, "max-volumes", node.DefaultMaxVolumes, "most volumes that the scheduler may put on this node, or 0 for no limit")
	// Well within kubelet's two minutes for a call, so that the pod's Event names the missing disk and not a timeout.
	flags.DurationVar(&plugin.Host.DiskWait, "disk-wait", 30*time.Second, "how long one call waits for a disk to appear or to grow")
	return cmd
}

func checkNodeFlags(plugin node.Plugin) error {
	switch {
	case plugin.NodeName == "":
		return errors.New("--node-name is required")
	case !filepath.IsAbs(plugin.KubeletDir):
		return fmt.Errorf("--kubelet-dir %q is not an absolute path", plugin.KubeletDir)
	case plugin.Host.MaxVolumes < 0:
		return errors.New("--max-volumes cannot be negative")
	}
	return nil
}
