package node_test

import (
	"context"
	"os"

	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

func (c *cluster) controllerSocket() string { return c.supervisor.Path(c.name + ".sock") }

// startBridge runs the controller and its sidecars. The e2e specs cover their rendered arguments and credentials.
func (c *cluster) startBridge() error {
	config, err := c.supervisor.WriteFile(c.name+".json", []byte("{}"))
	if err != nil {
		return err
	}
	options := controller.Options{
		Endpoint: c.controllerSocket(), ConfigFile: config,
		ClusterID: c.id(), ClusterName: c.name, ClusterNamespace: infraNamespace,
		InfraKubeconfig: c.infra.Kubeconfig, InfraNamespace: infraNamespace, TenantKubeconfig: c.tenant.Kubeconfig,
	}
	process, err := c.supervisor.Start(controlplane.Command{
		Name: c.name + "-csi-controller", Path: lab.Binary(), Args: append([]string{"csi", "controller", "-v=4"}, options.Args()...),
	})
	if err != nil {
		return err
	}
	if err := process.Await(c.life, func(context.Context) error { _, err := os.Stat(c.controllerSocket()); return err }); err != nil {
		return err
	}
	for name, args := range map[string][]string{
		"csi-provisioner": {"--default-fstype=ext4", "--extra-create-metadata"},
		"csi-attacher":    nil,
		"csi-resizer":     {"--handle-volume-inuse-error=false"},
	} {
		args = append(args, "--csi-address="+c.controllerSocket(), "--kubeconfig="+c.tenant.Kubeconfig, "--timeout=3m")
		if _, err := c.supervisor.Start(controlplane.Command{Name: c.name + "-" + name, Path: controlplane.Tool(name), Args: args}); err != nil {
			return err
		}
	}
	return nil
}
