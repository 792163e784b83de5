package virt

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// DefaultGates returns the feature gates that both labs start with.
func DefaultGates() []string { return []string{HotplugVolumes, ExpandDisks} }

// SetFeatureGates replaces the KubeVirt object's feature gates, and nothing else of it.
func SetFeatureGates(ctx context.Context, c client.Client, gates []string) error {
	list, err := json.Marshal(gates)
	if err != nil {
		return err
	}
	return c.Patch(ctx, &kubevirtv1.KubeVirt{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name}}, client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"spec": {"configuration": {"developerConfiguration": {"featureGates": %s}}}}`, list)))
}
