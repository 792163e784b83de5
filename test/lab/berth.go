package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Binary is the path of the program that `make build` writes.
func Binary() string { return testenv.Path("bin", "berth") }

// startBerth runs the manager as the ServiceAccount in config/rbac, with no other permission.
func (l *Lab) startBerth(ctx context.Context, server *controlplane.APIServer) (*controlplane.Manager, error) {
	if _, err := os.Stat(Binary()); err != nil {
		return nil, fmt.Errorf("run `make build` first: %w", err)
	}
	if err := errors.Join(testenv.ApplyShippedRBAC(ctx, server.Client), testenv.ApplyNamespaceGuard(ctx, server.Client)); err != nil {
		return nil, err
	}
	manager, err := l.NewBerth(ctx, server, server.Address, controlplane.Command{Name: "berth"})
	if err != nil {
		return nil, err
	}
	if err := manager.Start(ctx); err != nil {
		return nil, err
	}
	return manager, installWebhooks(ctx, server.Client, manager)
}

// NewBerth returns a copy of the manager that reaches the server at an address, and does not start it.
func (l *Lab) NewBerth(ctx context.Context, server *controlplane.APIServer, at netip.AddrPort, command controlplane.Command) (*controlplane.Manager, error) {
	config, err := server.ServiceAccount(ctx, testenv.ManagerNamespace, "berth-manager")
	if err != nil {
		return nil, err
	}
	config.Host = "https://" + at.String()
	kubeconfig, err := server.WriteKubeconfig(command.Name, config)
	if err != nil {
		return nil, err
	}
	command.Path, command.Args = Binary(), append([]string{"manager"}, command.Args...)
	// The manager's own pace of garbage collection spends the processor time that a lab lacks.
	command.Env = []string{"KUBECONFIG=" + kubeconfig, "GOGC=300"}
	return l.NewManager(command)
}

func installWebhooks(ctx context.Context, c client.Client, manager *controlplane.Manager) error {
	data, err := os.ReadFile(testenv.Path("config", "webhook", "manifests.yaml"))
	if err != nil {
		return err
	}
	configuration := &admissionv1.ValidatingWebhookConfiguration{}
	if err := yaml.Unmarshal(data, configuration); err != nil {
		return err
	}
	redirect(configuration, manager)
	return Create(ctx, c, configuration)
}
