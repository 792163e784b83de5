package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/config"
)

// ManagerNamespace holds the manager's ServiceAccount.
const ManagerNamespace = "berth-system"

// Apply applies a stream of YAML documents, as `kubectl apply --server-side` would. An unknown field is an error.
func Apply(ctx context.Context, c client.Client, manifest []byte) error {
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest))
	for {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(&obj.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(obj.Object) == 0 {
			continue
		}
		if err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("lab"), client.ForceOwnership); err != nil {
			return fmt.Errorf("applying %s %s: %w", obj.GetKind(), obj.GetName(), err)
		}
	}
}

// ApplyNamespaceGuard installs what comes with every install that has a local infra cluster.
func ApplyNamespaceGuard(ctx context.Context, c client.Client) error {
	return Apply(ctx, c, config.NamespaceGuard)
}

// ApplyShippedRBAC makes the manager's account, with the permissions in config/rbac and no others.
func ApplyShippedRBAC(ctx context.Context, c client.Client) error {
	if err := c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ManagerNamespace}}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	files, err := filepath.Glob(Path("config", "rbac", "*.yaml"))
	if err != nil {
		return err
	}
	for _, file := range files {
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
