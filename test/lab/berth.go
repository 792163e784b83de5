package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

const berthNamespace = "berth-system"

// Binary is the path of the program that `make build` writes.
func Binary() string { return testenv.Path("bin", "berth") }

// startBerth runs the manager as the ServiceAccount in config/rbac, with no other permission.
func (l *Lab) startBerth(ctx context.Context, server *controlplane.APIServer) (*Manager, error) {
	if _, err := os.Stat(Binary()); err != nil {
		return nil, fmt.Errorf("run `make build` first: %w", err)
	}
	if err := applyShippedRBAC(ctx, server.Client); err != nil {
		return nil, err
	}
	config, err := server.ServiceAccount(ctx, berthNamespace, "berth-manager")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := server.WriteKubeconfig("berth", config)
	if err != nil {
		return nil, err
	}
	manager, err := l.newManager(controlplane.Command{
		Name: "berth",
		Path: Binary(),
		Args: append([]string{"manager"}, l.options.BerthArgs...),
		Env:  []string{"KUBECONFIG=" + kubeconfig},
	})
	if err != nil {
		return nil, err
	}
	if err := manager.Start(ctx); err != nil {
		return nil, err
	}
	return manager, installWebhooks(ctx, server.Client, manager)
}

func installWebhooks(ctx context.Context, c client.Client, manager *Manager) error {
	data, err := os.ReadFile(testenv.Path("config", "webhook", "manifests.yaml"))
	if err != nil {
		return err
	}
	configuration := &admissionv1.ValidatingWebhookConfiguration{}
	if err := yaml.Unmarshal(data, configuration); err != nil {
		return err
	}
	manager.redirect(configuration)
	return create(ctx, c, configuration)
}

func applyShippedRBAC(ctx context.Context, c client.Client) error {
	if err := ensureNamespace(ctx, c, berthNamespace); err != nil {
		return err
	}
	files, err := filepath.Glob(testenv.Path("config", "rbac", "*.yaml"))
	if err != nil {
		return err
	}
	for _, file := range files {
		if filepath.Base(file) == "kustomization.yaml" {
			continue
		}
		manifest, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := Apply(ctx, c, manifest); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}
